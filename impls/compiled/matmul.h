// Matrix products. One factor is packed into tiles anew in each call, so there is no copy of a
// weight that could go stale. A row's result depends on neither the other rows' values nor the
// number of threads.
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

// A block of the packed factor, DEPTH x BLOCK, is 768 KiB and stays in the cache.
constexpr Index PANEL = SPAN * LANES, DEPTH = 768, BLOCK = 1024 / sizeof(Real);
constexpr Index STRIP = 8 * BLOCK_ROWS, FEW_ROWS = 3;

// Copies b [depth, columns] to tiles [columns / LANES, depth].
inline void pack_tiles(Matrix b, Index depth, Index columns, Vec* tiles) {
  if (b.column_step != 1) return to_tiles(b.data, b.column_step, columns, depth, tiles);
  // A few rows at a time: one place in every tile can be more than its cache set holds.
  for (Index first = 0; first < depth; first += 8)
    for (Index j = 0; j < columns; j += LANES)
      for (Index k = first; k < std::min(first + 8, depth); ++k) {
        __builtin_prefetch(b.from(k + 8, j).data, 0, 2);
        tiles[j / LANES * depth + k] = load(b.from(k, j).data, columns - j);
      }
}

// Up to BLOCK_ROWS rows of a against up to PANEL packed columns. Meanwhile it fetches from `ahead`,
// at a pace that brings 8 rows of a during a BLOCK of columns.
template <int TILES = SPAN>
void panel(Matrix a, const Vec* tiles, Destination out, Index rows, Index depth, Index columns,
           const Real* ahead) {
  if constexpr (TILES > 1)
    if (columns <= (TILES - 1) * LANES)
      return panel<TILES - 1>(a, tiles, out, rows, depth, columns, ahead);
  for (Index i = 0; i < rows; ++i)
    for (Index j = 0; j < columns; j += LANES) __builtin_prefetch(out.from(i, j).data, 1);
  Vec sums[BLOCK_ROWS][TILES];
  const auto keep = [&](int r, int t, Vec x) { sums[r][t] = x; };
  const auto fetch = [=](Index k) __attribute__((always_inline)) {
    __builtin_prefetch((const char*)ahead + k * (8 * sizeof(Real) * PANEL / BLOCK), 0, 2);
  };
  multiply<BLOCK_ROWS, TILES>(a, tiles, depth, keep, depth, 1, fetch, rows);
  for (Index i = 0; i < rows; ++i) UNROLLED
    for (int t = 0; t < TILES; ++t) out.put(i, t * LANES, sums[i][t], columns - t * LANES);
}

// A copy of up to STRIP rows of a column-major a, whose columns may all fall in a few cache sets.
static Matrix gathered(Matrix a, Index rows, Index depth) {
  static thread_local const Buffer strip(DEPTH * STRIP);
  Real* const to = strip;
  for (Index k = 0; k < depth; ++k) UNROLLED
    for (Index i = 0; i < STRIP; i += LANES)
      store(to + k * STRIP + i, load(a.from(i, k).data, rows - i));
  return {to, 1, STRIP};
}

// Every row of a against the packed columns.
static void sweep(Matrix a, const Vec* tiles, Destination out, Index rows, Index depth,
                  Index columns) {
  for (Index first = 0; first < rows; first += STRIP) {
    const Index count = std::min(STRIP, rows - first);
    Matrix strip = a.from(first, 0);
    if (a.column_step != 1) strip = gathered(strip, count, depth);
    for (Index i = 0; i < count; i += BLOCK_ROWS)
      for (Index j = 0; j < columns; j += PANEL)
        panel(strip.from(i, 0), tiles + j / LANES * depth, out.from(first + i, j),
              std::min<Index>(BLOCK_ROWS, count - i), depth, std::min(PANEL, columns - j),
              strip.from(i + BLOCK_ROWS, 0).data + 8 * depth * j / BLOCK);
  }
}

// The same, where `out` takes the product's transpose, and a is a weight that passes by once.
inline void sweep_flipped(Matrix a, const Vec* tiles, Destination out, Index rows, Index depth,
                          Index columns) {
  Vec sums[SPAN * STRIP];
  for (Index i = 0; i < rows; i += STRIP)
    for (Index j = 0; j < columns; j += PANEL) {
      const Index height = std::min(STRIP, rows - i), width = std::min(PANEL, columns - j);
      const Destination to = out.from(j, i);
      multiply_tiles<true>(a.from(i, 0), tiles + j / LANES * depth, sums, height, height, depth,
                           ceil_div(width, LANES));
      from_tiles(sums, height, width,
                 [&](Index r, Index c, Vec x) { to.put(r, c, x, height - c); });
    }
}

// Packs b, and sweeps a over it. It is static, or the loader would give all libraries one buffer.
template <bool FLIPPED>
static void packed(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index columns) {
  static thread_local const Buffer tiles(DEPTH * BLOCK);
  const Index deepest = a.column_step == 1 ? DEPTH : DEPTH / 2;  // to leave room for `gathered`
  const Index even_depth = round_up(ceil_div(inner, ceil_div(inner, deepest)), LANES);
  for (Index first = 0; first < columns; first += BLOCK)
    for (Index k = 0; k < inner; k += even_depth) {
      const Index width = std::min(BLOCK, columns - first), depth = std::min(even_depth, inner - k);
      const Destination to = k ? Destination{out.data, out.row_step, nullptr, out.data} : out;
      pack_tiles(b.from(k, first), depth, width, tiles.vectors());
      const Matrix part = a.from(0, k);
      if (FLIPPED) sweep_flipped(part, tiles.vectors(), to.from(first, 0), rows, depth, width);
      else sweep(part, tiles.vectors(), to.from(0, first), rows, depth, width);
    }
}

// The lanes of totals[j][n] sum to x · column j of run n, for `count` columns that are `step`
// apart. Inlined, it would lack registers for its pointers.
template <int RUNS>
__attribute__((noinline)) void run_dots(const Real* x, const Real* column, Index step, Index run,
                                        Index count, Index size, Vec (*totals)[RUNS]) {
  for (Index j = 0; j < count; ++j, column += step)
    lanewise_dots<RUNS>(x, column, run * step, RUNS, size, totals[j]);
}

// The product's columns from `first` on, as RUNS runs of `run` columns.
template <int RUNS>
void in_runs(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index first, Index run) {
  Vec totals[LANES][RUNS], same_run[LANES];
  for (Index j = first; j < first + run; j += LANES)
    for (Index i = 0, count = std::min(LANES, first + run - j); i < rows; ++i) {
      run_dots(a.from(i, 0).data, b.from(0, j).data, b.column_step, run, count, inner, totals);
      for (int n = 0; n < RUNS; ++n) {
        UNROLLED for (int lane = 0; lane < LANES; ++lane)
          same_run[lane] = lane < count ? totals[lane][n] : Vec{};
        out.put(i, j + n * run, sums(same_run), count);
      }
    }
}

// For a few rows of a against a column-major b, which is read once, as four long runs side by side.
// Memory serves those faster than it serves one run, or neighbouring columns.
inline void streamed(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index columns) {
  in_runs<4>(a, b, out, rows, inner, 0, columns / 4);
  in_runs<1>(a, b, out, rows, inner, columns / 4 * 4, columns % 4);
}

// For up to some hundred rows, packing them costs less than packing a column-major b.
inline void flipped(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index columns) {
  packed<true>(b.transposed(), a.transposed(), out, columns, inner, rows);
}

}  // namespace matmul_detail

// out [rows, columns] = a [rows, inner] b [inner, columns]. Returns what parallel_for does.
inline int matmul(Index threads, Matrix a, Matrix b, Destination out, Index rows, Index inner,
                  Index columns) {
  using namespace matmul_detail;
  const bool flips = rows <= std::min(BLOCK, columns) && a.column_step == 1 && b.row_step == 1;
  const bool few = rows <= FEW_ROWS && a.column_step == 1 && b.row_step == 1;
  const auto product = few || inner == 0 ? streamed : flips ? flipped : packed<false>;
  const bool by_rows = !few && !flips && rows >= columns;
  const Index size = by_rows ? rows : columns, step = by_rows ? BLOCK_ROWS : LANES;
  const Index cost = step * inner * (by_rows ? columns : rows);
  return parallel_for(threads, ceil_div(size, step), cost, [=](Index first, Index last) {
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
