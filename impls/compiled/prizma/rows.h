// Operations on rows of numbers that the scan, the window and the block share.
#pragma once

#include "layers.h"
#include "tile.h"

inline void scale(const Real* x, Real factor, Real* out, Index size) {
  for (Index i = 0; i < size; i += LANES) store(out + i, factor * load(x + i, size - i), size - i);
}

// to += a * b
inline void add_product(Real* to, const Real* a, const Real* b, Index size) {
  for (Index i = 0, left = size; left > 0; i += LANES, left -= LANES)
    store(to + i, load(to + i, left) + load(a + i, left) * load(b + i, left), left);
}

inline void unit(const Real* x, Real* out, Index size, Real eps) {
  scale(x, 1 / (std::sqrt(dot(x, x, size)) + eps), out, size);
}

// d_x is the gradient of unit's input x.
inline void unit_gradient(const Real* d_out, const Real* x, Real* d_x, Index size, Real eps) {
  const Real length = std::sqrt(dot(x, x, size)), factor = 1 / (length + eps);
  const Real along = length > 0 ? dot(d_out, x, size) / length : 0;
  scale(d_out, factor, d_x, size);
  add_scaled(d_x, -along * factor * factor, x, size);
}

// out = [x; factors[first] * factors[second]]
inline void append_products(const Real* x, const Real* factors, const Index* first,
                            const Index* second, Real* out, Index size, Index pairs) {
  std::copy_n(x, size, out);
  for (Index i = 0; i < pairs; ++i) out[size + i] = factors[first[i]] * factors[second[i]];
}

// The convolution before its activation, for the channels from `i` on. inputs, taps: [count, size].
INLINE Vec convolve(const Real* inputs, const Real* taps, const Real* bias, Index count, Index size,
                    Index i) {
  Vec total = load(bias + i, size - i);
  for (Index at = i; at < count * size; at += size)
    total += load(inputs + at, size - i) * load(taps + at, size - i);
  return total;
}

inline void convolve_row(const Real* inputs, const Real* taps, const Real* bias, Real* out,
                         Index count, Index size) {
  for (Index i = 0; i < size; i += LANES)
    store(out + i, silu(convolve(inputs, taps, bias, count, size, i)), size - i);
}
