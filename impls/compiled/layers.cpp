// The kernels of layers.py.
#include "layers.h"

#include "matmul.h"

KERNEL linear_forward(Index threads, const Real* x, const Real* weight, const Real* bias,
                      Real* out, Index rows, Index inputs, Index outputs) {
  return linear(threads, x, weight, out, rows, inputs, outputs, bias);
}

KERNEL linear_backward(Index threads, const Real* d_out, const Real* x, const Real* weight,
                       Real* d_x, Real* d_weight, Index rows, Index inputs, Index outputs) {
  return guarded(threads, [&] {
    const Matrix d{d_out, outputs, 1};
    matmul(threads, d, {weight, inputs, 1}, {d_x, inputs}, rows, outputs, inputs);
    matmul(threads, d.transposed(), {x, inputs, 1}, {d_weight, inputs}, outputs, rows, inputs);
  });
}

KERNEL rms_norm_forward(Index threads, const Real* x, const Real* gain, Real* out, Index rows,
                        Index width, double eps) {
  return for_each(threads, rows, 2 * width, [&](Index row) {
    rms_norm(x + row * width, gain, out + row * width, width, eps);
  });
}

// d_gain [groups, width] starts at zero, and gets the sum over each `group` rows.
KERNEL rms_norm_backward(Index threads, const Real* d_out, const Real* x, const Real* gain,
                         Real* d_x, Real* d_gain, Index rows, Index width, Index group,
                         double eps) {
  return parallel_for(
      threads, ceil_div(rows, group), 4 * group * width, [&](Index first, Index last) {
        for (Index row = first * group; row < std::min(last * group, rows); ++row) {
          const Index at = row * width;
          const Real scale = inverse_rms(x + at, width, eps);
          Real* total = d_gain + row / group * width;
          Vec along = {};
          for (Index i = 0; i < width; i += LANES) {
            const Index left = width - i;
            const Vec d = load(d_out + at + i, left), normed = load(x + at + i, left) * scale;
            const Vec d_normed = gain ? d * load(gain + i, left) : d;
            store(total + i, load(total + i, left) + d * normed, left);
            store(d_x + at + i, d_normed * scale, left);
            along += d_normed * normed;
          }
          add_scaled(d_x + at, -sum(along) / width * scale * scale, x + at, width);
        }
      });
}

KERNEL silu_gate_forward(Index threads, const Real* gate, const Real* x, Real* out, Index size) {
  return parallel_for(threads, ceil_div(size, LANES), 8 * LANES, [&](Index first, Index last) {
    const Index at = first * LANES;
    silu_gate(gate + at, x + at, out + at, std::min(last * LANES, size) - at);
  });
}

KERNEL silu_gate_backward(Index threads, const Real* d_out, const Real* gate, const Real* x,
                          Real* d_gate, Real* d_x, Index size) {
  return parallel_for(threads, ceil_div(size, LANES), 8 * LANES, [&](Index first, Index last) {
    for (Index i = first * LANES; i < last * LANES; i += LANES) {
      const Index left = size - i;
      const Vec d = load(d_out + i, left), opening = load(gate + i, left);
      store(d_gate + i, d * load(x + i, left) * silu_slope(opening), left);
      store(d_x + i, d * silu(opening), left);
    }
  });
}
