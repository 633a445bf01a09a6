// The innermost loop of a matrix product: a tile of sums that stays in the registers.
#pragma once

#include "kernel.h"

struct Matrix {
  const Real* data;
  Index row_step, column_step;  // one of the two is 1

  Matrix from(Index row, Index column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
};

// finish(r, t, Σ_k a[r, k] x[t * tile_step + k * x_step]) for r < ROWS and t < TILES, with the sums
// in registers. `ahead`, if not null, is ROWS * depth numbers to fetch meanwhile.
template <int ROWS, int TILES = 1, typename Finish>
INLINE void multiply(Matrix a, const Vec* x, Index depth, Finish finish, Index tile_step = 0,
                     Index x_step = 1, const Real* ahead = nullptr) {
  Vec sums[ROWS][TILES] = {};
  for (Index k = 0; k < depth; ++k) {
    if (ahead) __builtin_prefetch(ahead + k * ROWS, 0, 2);
    Vec column[TILES];
    UNROLLED for (int t = 0; t < TILES; ++t)
      column[t] = x[t * tile_step + k * x_step];
    UNROLLED for (int r = 0; r < ROWS; ++r) {
      const Real weight = *a.from(r, k).data;
      UNROLLED for (int t = 0; t < TILES; ++t)
        sums[r][t] += weight * column[t];
    }
  }
  UNROLLED for (int r = 0; r < ROWS; ++r) UNROLLED
    for (int t = 0; t < TILES; ++t) finish(r, t, sums[r][t]);
}
