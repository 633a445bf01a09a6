// With the tokens side by side in tiles, butterflies, lifts and norms need no shuffles.
// Code that is a template on T takes a tile (T = Vec) or a single token (T = Real).
#pragma once

#include <type_traits>

#include "matmul.h"

// spec/thretnet/geometry.py
constexpr int WIDTH = 256, HEADS = 8, KEY_WIDTH = 32, VALUE_WIDTH = 48, MLP_WIDTH = 512;
constexpr int READ_WIDTH = HEADS * VALUE_WIDTH, META_WIDTH = 32, GROUPS = 64, STAGES = 7;

// Goes before a loop over independent channels, which for a single token becomes one over vectors.
#define BY_CHANNEL _Pragma("omp simd")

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

// Σ term(i) for i < SIZE, in four chains, or for a single token in one for each lane.
template <int SIZE, typename Term>
INLINE auto total(Term term) {
  if constexpr (TOKENS<decltype(term(0))> == 1 && SIZE % LANES == 0) {
    Real lanes[LANES] = {};
    for (int i = 0; i < SIZE; i += LANES) BY_CHANNEL
      for (int j = 0; j < LANES; ++j) lanes[j] += term(i + j);
    return sum(load(lanes));
  }
  decltype(term(0)) part[4] = {};
  for (int i = 0; i < SIZE; i += 4) UNROLLED
    for (int j = 0; j < 4; ++j) part[j] += term(i + j);
  return (part[0] + part[1]) + (part[2] + part[3]);
}

template <int SIZE, typename T>
INLINE T sum_of_squares(const T* x) {
  return total<SIZE>([&](int i) { return x[i] * x[i]; });
}

// out [count, outputs] = weight [outputs, inputs] x [count, inputs] + bias, which may be null.
inline void dense(Index threads, const Real* weight, const Real* bias, const Vec* x, Vec* out,
                  Index inputs, Index outputs, Index count) {
  parallel_for(threads, outputs, inputs * count * LANES, [&](Index first, Index last) {
    for (Index t = 0; t < count; t += SPAN)
      multiply_tiles<true>({weight + first * inputs, inputs, 1}, x + t * inputs,
                           out + t * outputs + first, outputs, last - first, inputs, count - t);
    for (Index t = 0; t < count && bias; ++t)
      for (Index i = first; i < last; ++i) out[t * outputs + i] += bias[i];
  });
}

inline void dense(Index threads, const Real* weight, const Real* bias, const Real* x, Real* out,
                  Index inputs, Index outputs, Index count) {
  linear(threads, x, weight, out, count, inputs, outputs, bias);
}
