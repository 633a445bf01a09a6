// The shared layers on one row, for use inside a larger kernel. `out` may be an input.
#pragma once

#include "kernel.h"

inline Real inverse_rms(const Real* x, Index width, Real eps) {
  return 1 / std::sqrt(dot(x, x, width) / width + eps);
}

// `gain` may be null.
inline void rms_norm(const Real* x, const Real* gain, Real* out, Index width, Real eps) {
  const Real scale = inverse_rms(x, width, eps);
  for (Index i = 0; i < width; i += LANES) {
    const Vec normed = load(x + i, width - i) * scale;
    store(out + i, gain ? normed * load(gain + i, width - i) : normed, width - i);
  }
}

INLINE Vec silu(Vec x) { return x / (1 + exp(-x)); }

INLINE Vec silu_slope(Vec x) {
  const Vec open = sigmoid(x);
  return open * (1 + x * (1 - open));
}

// out = silu(gate) * x
inline void silu_gate(const Real* gate, const Real* x, Real* out, Index size) {
  for (Index i = 0; i < size; i += LANES)
    store(out + i, silu(load(gate + i, size - i)) * load(x + i, size - i), size - i);
}
