// The innermost loops of every product. A tile holds LANES tokens, or columns, side by side: one
// Vec per channel. The other factor is read where it lies, one broadcast number at a time.
#pragma once

#include "kernel.h"

// A block of sums, BLOCK_ROWS x SPAN vectors, fills the registers.
constexpr int BLOCK_ROWS = 6, SPAN = REGISTERS / 8;

struct Matrix {
  const Real* data;
  Index row_step, column_step;  // one of the two is 1

  Matrix from(Index row, Index column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
  Matrix transposed() const { return {data, column_step, row_step}; }
};

struct NoFetch {
  void operator()(Index) const {}
};

// finish(r, t, Σ_k a[r, k] x[t * tile_step + k * x_step]) for r < ROWS and t < TILES, with the sums
// in registers. Beyond `rows`, a repeats its last row. fetch(k) may ask for memory that is needed
// later: here, unlike in a loop of its own, the wait for it is hidden.
template <int ROWS, int TILES = 1, typename Finish, typename Fetch = NoFetch>
INLINE void multiply(Matrix a, const Vec* x, Index depth, Finish finish, Index tile_step = 0,
                     Index x_step = 1, Fetch fetch = {}, Index rows = ROWS) {
  Vec sums[ROWS][TILES] = {};
  for (Index k = 0; k < depth; ++k) {
    fetch(k);
    Vec column[TILES];
    UNROLLED for (int t = 0; t < TILES; ++t)
      column[t] = load_once(reinterpret_cast<const Real*>(x + t * tile_step + k * x_step));
    UNROLLED for (int r = 0; r < ROWS; ++r) {
      const Real weight = *a.from(std::min<Index>(r, rows - 1), k).data;
      UNROLLED for (int t = 0; t < TILES; ++t)
        sums[r][t] += weight * column[t];
    }
  }
  UNROLLED for (int r = 0; r < ROWS; ++r) UNROLLED
    for (int t = 0; t < TILES; ++t) finish(r, t, sums[r][t]);
}

// out [tiles, rows] = a [rows, depth] x [tiles, depth], for up to SPAN tiles that are `out_step`
// apart in out. FETCHES is for an a that is not in the cache.
template <bool FETCHES, int TILES = SPAN>
void multiply_tiles(Matrix a, const Vec* x, Vec* out, Index out_step, Index rows, Index depth,
                    Index tiles) {
  if constexpr (TILES > 1)
    if (tiles < TILES)
      return multiply_tiles<FETCHES, TILES - 1>(a, x, out, out_step, rows, depth, tiles);
  for (Index i = 0; i < rows; i += BLOCK_ROWS) {
    const auto finish = [&](int r, int t, Vec sum) {
      if (i + r < rows) out[t * out_step + i + r] = sum;
    };
    // Not at k itself: with a step of 4 KiB, that would evict the rows in use from their cache set.
    const auto fetch = [=](Index k) __attribute__((always_inline)) {
      const Real* ahead = a.data + (i + BLOCK_ROWS + (k & 7)) * a.row_step;
      if (FETCHES) __builtin_prefetch(ahead + (k ^ 64), 0, 2);
    };
    multiply<BLOCK_ROWS, TILES>(a.from(i, 0), x, depth, finish, depth, 1, fetch, rows - i);
  }
}

// Transposes `rows` x `columns` numbers. read(i, j) is row i from column j on, and write(j, i, x)
// gets column j from row i on, with zeros beyond the last row.
template <typename Read, typename Write>
INLINE void transpose(Index rows, Index columns, Read read, Write write) {
  for (Index i = 0; i < rows; i += LANES)
    for (Index j = 0; j < columns; j += LANES) {
      Vec square[LANES];
      UNROLLED for (int n = 0; n < LANES; ++n)
        square[n] = i + n < rows ? read(i + n, j) : Vec{};
      transpose(square);
      UNROLLED for (int n = 0; n < LANES; ++n)
        if (j + n < columns) write(j + n, i, square[n]);
    }
}

// Fills tiles [count / LANES, channels] from `count` rows that start `step` apart.
inline void to_tiles(const Real* rows, Index step, Index count, Index channels, Vec* tiles) {
  const auto read = [=](Index i, Index c) {
    __builtin_prefetch(rows + (i + LANES) * step + c, 0, 2);
    return load(rows + i * step + c, channels - c);
  };
  transpose(count, channels, read,
            [=](Index c, Index i, Vec x) { tiles[i / LANES * channels + c] = x; });
}

// The way back: write(i, c, x) gets row i from channel c on.
template <typename Write>
INLINE void from_tiles(const Vec* tiles, Index channels, Index count, Write write) {
  const auto read = [=](Index c, Index i) { return tiles[i / LANES * channels + c]; };
  transpose(channels, count, read, write);
}

inline void from_tiles(const Vec* tiles, Index channels, Real* rows, Index step, Index count) {
  from_tiles(tiles, channels, count,
             [=](Index i, Index c, Vec x) { store(rows + i * step + c, x, channels - c); });
}

// The lanes of totals[i] sum to x · rows[i], for ROWS rows that are `step` apart. Beyond `count`,
// the last row repeats.
template <int ROWS>
INLINE void lanewise_dots(const Real* x, const Real* rows, Index step, Index count, Index size,
                          Vec* totals) {
  const auto row = [=](Index i) { return rows + std::min(i, count - 1) * step; };
  Vec total[ROWS] = {};
  Index k = 0;
  for (; k + LANES <= size; k += LANES) {
    const Vec piece = load_once(x + k);
    UNROLLED for (int i = 0; i < ROWS; ++i)
      total[i] += piece * load(row(i) + k);
  }
  UNROLLED for (int i = 0; i < ROWS; ++i)
    totals[i] = k < size ? total[i] + load(x + k, size - k) * load(row(i) + k, size - k) : total[i];
}

// out[i] = x · rows[i]. `out` has room for whole vectors, and spare lanes repeat the last result.
inline void dots(const Real* x, const Real* rows, Index step, Index count, Index size, Real* out) {
  constexpr int GROUP = std::min<int>(LANES, 4);
  for (Index i = 0; i < count; i += LANES) {
    Vec totals[LANES];
    for (Index n = 0; n < LANES; n += GROUP) {
      const Index first = std::min(i + n, count - 1);
      lanewise_dots<GROUP>(x, rows + first * step, step, count - first, size, totals + n);
    }
    store(out + i, sums(totals));
  }
}

// Calls body(start, span) for spans that cover [0, size). `span` is a constant count of vectors.
template <int VECTORS = SPAN, typename Body>
INLINE void for_spans(Index size, Body body, Index start = 0) {
  for (; size - start > (VECTORS - 1) * LANES; start += VECTORS * LANES)
    body(start, std::integral_constant<int, VECTORS>());
  if constexpr (VECTORS > 1) for_spans<VECTORS / 2>(size, body, start);
}

// out = the sum of weights[i * step] rows[i], for rows [count, size]. ADDS adds it to out instead.
template <bool ADDS = false>
inline void mix(const Real* weights, const Real* rows, Index count, Index size, Real* out,
                Index step = 1) {
  for_spans(size, [&](Index start, auto span) __attribute__((always_inline)) {
    constexpr int VECTORS = span;
    const auto span_of = [&](Index left) __attribute__((always_inline)) {
      Vec total[VECTORS] = {};
      for (Index i = 0; i < count; ++i) {
        const Real* row = rows + i * size + start;
        UNROLLED for (int j = 0; j < VECTORS; ++j)
          total[j] += weights[i * step] * load(row + j * LANES, left - j * LANES);
      }
      UNROLLED for (int j = 0; j < VECTORS; ++j) {
        Real* to = out + start + j * LANES;
        store(to, ADDS ? total[j] + load(to, left - j * LANES) : total[j], left - j * LANES);
      }
    };
    // With a constant, the loads need no test.
    if (size - start >= VECTORS * LANES) span_of(VECTORS * LANES);
    else span_of(size - start);
  });
}
