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

  INLINE void put(Index row, Index column, Real x) const {
    const Index at = row * row_step + column;
    if (bias) x += bias[column];
    data[at] = residual ? x + residual[at] : x;
  }
};

namespace matmul_detail {

// A block of the packed factor, DEPTH x BLOCK, is 768 KiB and stays in the cache.
constexpr Index PANEL = SPAN * LANES, DEPTH = 768, BLOCK = 1024 / sizeof(Real);
constexpr Index STRIP = 8 * BLOCK_ROWS, FEW_ROWS = 3;

// Copies b [depth, columns] to tiles [columns / LANES, depth].
inline void pack_tiles(Matrix b, Index depth, Index columns, Vec* tiles) {
  if (b.column_step != 1) return to_tiles(b.data, b.column_step, columns, depth, tiles);
  for (Index k = 0; k < depth; ++k)
    for (Index j = 0; j < columns; j += LANES)
      tiles[j / LANES * depth + k] = load(b.from(k, j).data, columns - j);
}

// Up to STRIP rows of a against up to PANEL packed columns.
template <bool FLIPPED>
void panel(Matrix a, const Vec* tiles, Destination out, Index rows, Index depth, Index columns) {
  Vec sums[SPAN * STRIP];
  const Index count = ceil_div(columns, LANES);
  const auto put = [&](Index i, Index j, Vec x) {
    out.put(i, j, x, (FLIPPED ? rows : columns) - j);
  };
  for (Index i = 0; i < rows && !FLIPPED; ++i)
    for (Index j = 0; j < columns; j += LANES) __builtin_prefetch(out.from(i, j).data, 1);
  multiply_tiles<FLIPPED>(a, tiles, sums, rows, rows, depth, count);
  if (FLIPPED) return from_tiles(sums, rows, columns, put);
  for (Index i = 0; i < rows; ++i)
    for (Index t = 0; t < count; ++t) put(i, t * LANES, sums[t * rows + i]);
}

// Packs b. If FLIPPED, `out` takes the product's transpose, and a is a weight that passes by once.
// It is static, or the loader would give all libraries one buffer.
template <bool FLIPPED>
static void packed(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index columns) {
  constexpr Index STEP = FLIPPED ? STRIP : BLOCK_ROWS;
  static thread_local const Buffer tiles(DEPTH * BLOCK);
  const Index even_depth = round_up(ceil_div(inner, ceil_div(inner, DEPTH)), LANES);
  for (Index first = 0; first < columns; first += BLOCK)
    for (Index k = 0; k < inner; k += even_depth) {
      const Index last = std::min(first + BLOCK, columns), depth = std::min(even_depth, inner - k);
      const Destination to = k ? Destination{out.data, out.row_step, nullptr, out.data} : out;
      pack_tiles(b.from(k, first), depth, last - first, tiles.vectors());
      for (Index i = 0; i < rows; i += STEP)
        for (Index j = first; j < last; j += PANEL)
          panel<FLIPPED>(a.from(i, k), tiles.vectors() + (j - first) / LANES * depth,
                         FLIPPED ? to.from(j, i) : to.from(i, j), std::min(STEP, rows - i), depth,
                         std::min(PANEL, last - j));
    }
}

// For a few rows of a against a column-major b, which is read once, as RUNS long runs side by side.
// Memory serves those faster than it serves one run, or neighbouring columns.
inline void streamed(Matrix a, Matrix b, Destination out, Index rows, Index inner, Index columns) {
  constexpr int RUNS = 4;
  const Index run = ceil_div(columns, RUNS);
  for (Index j = 0, count = RUNS; j < run; ++j) {
    while (j + (count - 1) * run >= columns) --count;
    for (Index i = 0; i < rows; ++i) {
      Vec totals[RUNS];
      lanewise_dots<RUNS>(a.from(i, 0).data, b.from(0, j).data, run * b.column_step, count, inner,
                          totals);
      UNROLLED for (int n = 0; n < RUNS; ++n)
        if (n < count) out.put(i, j + n * run, sum(totals[n]));
    }
  }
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
