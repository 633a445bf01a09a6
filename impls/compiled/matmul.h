// Matrix products. Weights are read where they lie and packed anew in each call, which costs a few
// percent from a hundred rows on. So there is no copy that could go stale when they change.
#pragma once

#include "tile.h"

// Where a product goes: data = product + bias + residual. The residual has the layout of data, and
// may be data itself. Either term may be null.
struct Destination {
  Real* data;
  Index row_step;
  const Real* bias = nullptr;
  const Real* residual = nullptr;

  Destination from(Index row, Index column) const {
    const Index at = row * row_step + column;
    return {data + at, row_step, bias ? bias + column : bias, residual ? residual + at : residual};
  }

  INLINE void put(Index row, Index column, Vec x, Index left) const {
    const Index at = row * row_step + column;
    if (bias) x += load(bias + column, left);
    if (residual) x += load(residual + at, left);
    store(data + at, x, left);
  }
};

namespace matmul_detail {

// A tile of the result fills the registers; a block of b, DEPTH x BLOCK, stays in the L2 cache.
constexpr int TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8;
constexpr Index PANEL = TILE_VECTORS * LANES, DEPTH = 384, BLOCK = 1024 / sizeof(Real);
constexpr Index STRIP = 8 * TILE_ROWS, FEW_ROWS = 3;

// Copies b [depth, columns] to [depth, PANEL], with zeros up to the end of the last vector.
inline void pack_panel(Matrix b, Index depth, Index columns, Real* panel) {
  if (b.column_step == 1) {
    for (Index k = 0; k < depth; ++k)
      for (Index j = 0; j < columns; j += LANES)
        store(panel + k * PANEL + j, load(b.from(k, j).data, columns - j));
    return;
  }
  for (Index j = 0; j < columns; j += LANES)
    for (Index k = 0; k < depth; k += LANES) {
      Vec square[LANES];
      UNROLLED for (int i = 0; i < LANES; ++i) {
        const Real* from = b.data + (j + i) * b.column_step + k;
        __builtin_prefetch(from + LANES * b.column_step, 0, 2);
        square[i] = j + i < columns ? load(from, depth - k) : Vec{};
      }
      transpose(square);
      UNROLLED for (int i = 0; i < LANES; ++i)
        store(panel + (k + i) * PANEL + j, square[i]);
    }
}

// Copies a column-major a [rows, depth] to tiles [depth, TILE_ROWS].
inline void pack_strip(Matrix a, Index rows, Index depth, Real* tiles) {
  for (Index k = 0; k < depth; ++k) {
    const Real* from = a.from(0, k).data;
    for (Index i = 0; i < rows; i += 16) __builtin_prefetch(from + STRIP + i, 0, 2);
    for (Index i = 0; i < rows; i += TILE_ROWS) {
      Real* to = tiles + i * depth + k * TILE_ROWS;
      if (i + TILE_ROWS <= rows) std::memcpy(to, from + i, TILE_ROWS * sizeof(Real));
      else std::copy(from + i, from + rows, to);
    }
  }
}

template <int VECTORS = TILE_VECTORS>
void tile(Matrix a, const Real* panel, Destination out, Index rows, Index depth, Index columns) {
  if constexpr (VECTORS > 1)
    if (columns <= (VECTORS - 1) * LANES)
      return tile<VECTORS - 1>(a, panel, out, rows, depth, columns);
  const Real* row[TILE_ROWS];
  UNROLLED for (int i = 0; i < TILE_ROWS; ++i) {
    const Index real_row = std::min<Index>(i, rows - 1);
    row[i] = a.from(real_row, 0).data;
    UNROLLED for (int j = 0; j < VECTORS; ++j)
      __builtin_prefetch(out.data + real_row * out.row_step + j * LANES, 1);
  }
  Vec total[TILE_ROWS][VECTORS] = {};
  for (Index k = 0, at = 0; k < depth; ++k, at += a.column_step, panel += PANEL) {
    Vec b[VECTORS];
    UNROLLED for (int j = 0; j < VECTORS; ++j)
      b[j] = load(panel + j * LANES);
    UNROLLED for (int i = 0; i < TILE_ROWS; ++i) {
      UNROLLED for (int j = 0; j < VECTORS; ++j)
        total[i][j] += row[i][at] * b[j];
    }
  }
  Vec finished[TILE_ROWS][VECTORS];  // indexing `total` by a variable would move it to memory
  UNROLLED for (int i = 0; i < TILE_ROWS; ++i) {
    UNROLLED for (int j = 0; j < VECTORS; ++j)
      finished[i][j] = total[i][j];
  }
  for (Index i = 0; i < rows; ++i) {
    UNROLLED for (int j = 0; j < VECTORS; ++j)
      out.put(i, j * LANES, finished[i][j], columns - j * LANES);
  }
}

inline void packed(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index columns) {
  static thread_local const Buffer panels(DEPTH * BLOCK), tiles(DEPTH * STRIP);
  const Index even_depth = round_up(ceil_div(inner, ceil_div(inner, DEPTH)), LANES);
  for (Index first = 0; first < columns; first += BLOCK) {
    const Index last = std::min(first + BLOCK, columns);
    for (Index k = 0; k < inner; k += even_depth) {
      const Index depth = std::min(even_depth, inner - k);
      const Destination to = k ? Destination{out.data, out.row_step, nullptr, out.data} : out;
      for (Index j = first; j < last; j += PANEL)
        pack_panel(b.from(k, j), depth, std::min(PANEL, last - j),
                   panels + (j - first) * even_depth);
      for (Index i = 0; i < rows; i += TILE_ROWS) {
        Matrix left = a.from(i, k);
        if (a.column_step != 1) {
          if (i % STRIP == 0) pack_strip(left, std::min(STRIP, rows - i), depth, tiles);
          left = {tiles + i % STRIP * depth, 1, TILE_ROWS};
        }
        for (Index j = first; j < last; j += PANEL)
          tile(left, panels + (j - first) * even_depth, to.from(i, j),
               std::min<Index>(TILE_ROWS, rows - i), depth, std::min(PANEL, last - j));
      }
    }
  }
}

// For a few rows of a against a column-major b: dot products, reading b once and in order.
inline void streamed(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index columns) {
  constexpr int GROUP = LANES < 4 ? LANES : 4;
  for (Index j = 0; j < columns; j += LANES)
    for (Index i = 0; i < rows; ++i) {
      const Real* x = a.from(i, 0).data;
      Vec totals[LANES];
      for (Index group = 0; group < LANES; group += GROUP) {
        const Real* column[GROUP];
        UNROLLED for (int c = 0; c < GROUP; ++c)
          column[c] = b.from(0, std::min(j + group + c, columns - 1)).data;
        const Real* ahead = column[0] + 2 * GROUP * b.column_step;
        Vec total[GROUP] = {};
        Index k = 0;
        for (; k + LANES <= inner; k += LANES) {
          const Vec piece = load_once(x + k);
          UNROLLED for (int c = 0; c < GROUP; ++c) {
            __builtin_prefetch(ahead + k * GROUP + c * LANES);
            total[c] += piece * load(column[c] + k);
          }
        }
        if (k < inner) {
          UNROLLED for (int c = 0; c < GROUP; ++c)
            total[c] += load(x + k, inner - k) * load(column[c] + k, inner - k);
        }
        UNROLLED for (int c = 0; c < GROUP; ++c)
          totals[group + c] = total[c];
      }
      out.put(i, j, sums(totals), columns - j);
    }
}

}  // namespace matmul_detail

// out [rows, columns] = a [rows, inner] b [inner, columns]. Returns what parallel_for does.
inline int matmul(Index threads, Matrix a, Matrix b, Destination out, Index rows, Index inner,
                  Index columns) {
  using namespace matmul_detail;
  const bool few = rows <= FEW_ROWS && a.column_step == 1 && b.row_step == 1;
  const auto product = few || inner == 0 ? streamed : packed;
  const bool by_rows = !few && rows >= columns;
  const Index size = by_rows ? rows : columns, step = by_rows ? TILE_ROWS : LANES;
  const Index cost = step * inner * (by_rows ? columns : rows);
  return parallel_for(threads, ceil_div(size, step), cost, [&](Index first, Index last) {
    const Index at = first * step, count = std::min(last * step, size) - at;
    if (by_rows) product(a.from(at, 0), b, out.from(at, 0), count, inner, columns);
    else product(a, b.from(0, at), out.from(0, at), rows, inner, count);
  });
}

// out [rows, outputs] = x [rows, inputs] weight^T + bias + residual, with the weight as nn.Linear
// holds it. `residual` may be `out`. Inside a parallel_for, pass threads = 1.
inline int linear(Index threads, const Real* x, const Real* weight, Real* out, Index rows,
                  Index inputs, Index outputs, const Real* bias = nullptr,
                  const Real* residual = nullptr) {
  return matmul(threads, {x, inputs, 1}, {weight, 1, inputs}, {out, outputs, bias, residual}, rows,
                inputs, outputs);
}
