// A tile holds LANES tokens side by side: one Vec per channel. Butterflies, lifts and norms then
// need no shuffles, and a dense weight is read as it lies, one broadcast number at a time.
// Code that is a template on T takes a tile (T = Vec) or a single token (T = Real).
#pragma once

#include <type_traits>

#include "matmul.h"

// spec/thretnet/geometry.py
constexpr int WIDTH = 256, HEADS = 8, KEY_WIDTH = 32, VALUE_WIDTH = 48, MLP_WIDTH = 512;
constexpr int READ_WIDTH = HEADS * VALUE_WIDTH, META_WIDTH = 32, GROUPS = 64, STAGES = 7;

template <typename T>
constexpr Index TOKENS = sizeof(T) / sizeof(Real);

// Token `lane` of a tile: its channels are TOKENS<T> apart.
template <typename T>
INLINE auto* lane_of(T* tile, Index lane) {
  return reinterpret_cast<std::conditional_t<std::is_const_v<T>, const Real, Real>*>(tile) + lane;
}

INLINE Real root(Real x) { return std::sqrt(x); }

INLINE Vec root(Vec x) {
  Real lanes[LANES];
  store(lanes, x);
#pragma omp simd simdlen(LANES)
  for (Index i = 0; i < LANES; ++i) lanes[i] = std::sqrt(lanes[i]);
  return load(lanes);
}

INLINE Real exponential(Real x) { return std::exp(x); }

INLINE Vec exponential(Vec x) { return exp(x); }

INLINE Vec magnitude(Vec x) {
  using Bits = decltype(x < x);
  return (Vec)((Bits)x & ~(Bits)splat(Real(-0.0)));
}

// Σ term(i) for i < SIZE, in four chains.
template <int SIZE, typename Term>
INLINE auto total(Term term) {
  decltype(term(0)) part[4] = {};
  for (int i = 0; i < SIZE; i += 4) UNROLLED
    for (int j = 0; j < 4; ++j) part[j] += term(i + j);
  return (part[0] + part[1]) + (part[2] + part[3]);
}

template <int SIZE, typename T>
INLINE T sum_of_squares(const T* x) {
  return total<SIZE>([&](int i) { return x[i] * x[i]; });
}

// From `count` rows that start `step` apart. A tile's other lanes become zero.
inline void to_tile(const Real* rows, Index step, Index count, int channels, Vec* tile) {
  for (int c = 0; c < channels; c += LANES) {
    Vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; ++i)
      square[i] = i < count ? load(rows + i * step + c) : Vec{};
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; ++i)
      tile[c + i] = square[i];
  }
}

inline void from_tile(const Vec* tile, int channels, Real* rows, Index step, Index count) {
  for (int c = 0; c < channels; c += LANES) {
    Vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; ++i)
      square[i] = tile[c + i];
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; ++i)
      if (i < count) store(rows + i * step + c, square[i]);
  }
}

inline void to_tile(const Real* row, Index, Index, int channels, Real* token) {
  std::copy_n(row, channels, token);
}

inline void from_tile(const Real* token, int channels, Real* row, Index, Index) {
  std::copy_n(token, channels, row);
}

// The shape of the largest block of sums that the registers hold.
constexpr int BLOCK_ROWS = REGISTERS / 4, BLOCK_TILES = 3;

template <int INPUTS, int TILES = BLOCK_TILES>
void dense_block(const Real* weight, const Real* bias, const Vec* x, Vec* out, Index outputs,
                 Index tiles) {
  if constexpr (TILES > 1)
    if (tiles < TILES) return dense_block<INPUTS, TILES - 1>(weight, bias, x, out, outputs, tiles);
  const auto finish = [&](int r, int t, Vec sum) {
    out[t * outputs + r] = bias ? sum + bias[r] : sum;
  };
  multiply<BLOCK_ROWS, TILES>({weight, INPUTS, 1}, x, INPUTS, finish, INPUTS, 1,
                              weight + BLOCK_ROWS * INPUTS);
}

// out [tiles, outputs] = weight [outputs, INPUTS] x [tiles, INPUTS] + bias, which may be null.
template <int INPUTS>
void dense(Index threads, const Real* weight, const Real* bias, const Vec* x, Vec* out,
           Index outputs, Index tiles) {
  const Index cost = BLOCK_ROWS * INPUTS * tiles * LANES;
  parallel_for(threads, outputs / BLOCK_ROWS, cost, [&](Index first, Index last) {
    for (Index t = 0; t < tiles; t += BLOCK_TILES)
      for (Index row = first * BLOCK_ROWS; row < last * BLOCK_ROWS; row += BLOCK_ROWS)
        dense_block<INPUTS>(weight + row * INPUTS, bias ? bias + row : bias, x + t * INPUTS,
                            out + t * outputs + row, outputs, tiles - t);
  });
}

template <int INPUTS>
void dense(Index threads, const Real* weight, const Real* bias, const Real* x, Real* out,
           Index outputs, Index tokens) {
  for (Index t = 0; t < tokens; t += matmul_detail::FEW_ROWS)  // more rows would allocate
    linear(threads, x + t * INPUTS, weight, out + t * outputs,
           std::min(matmul_detail::FEW_ROWS, tokens - t), INPUTS, outputs, bias);
}
