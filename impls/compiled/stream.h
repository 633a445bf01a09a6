// The layers on the rows of one residual stream, for use inside a guarded kernel.
#pragma once

#include "layers.h"
#include "matmul.h"

// A norm's gain and then the three matrices of the SwiGLU behind it.
struct MlpWeights {
  const Real *norm, *gate, *up, *down;
};

struct Stream {
  const Index threads, rows, width;
  const double epsilon;
  const Index mlp_width = 0, spare = 0;
  const Buffer normed{rows * width};
  // The SwiGLU's hidden layer. Between its calls, the owner may use `spare` numbers of it.
  const Buffer wide{std::max(2 * round_up(rows * mlp_width, LANES), spare)};

  void normalise(const Real* x, const Real* gain) const {
    for_each(threads, rows, 2 * width, [&](Index row) {
      rms_norm(x + row * width, gain, normed + row * width, width, epsilon);
    });
  }

  void project(const Real* x, const Real* weight, Real* out, Index outputs,
               const Real* bias = nullptr) const {
    linear(threads, x, weight, out, rows, width, outputs, bias);
  }

  void add_projection(const Real* x, const Real* weight, Real* out) const {
    linear(threads, x, weight, out, rows, width, width, nullptr, out);
  }

  // x += swiglu(norm(x))
  void add_mlp(const MlpWeights& weights, Real* x) const {
    Real *gate = wide, *up = wide + round_up(rows * mlp_width, LANES);
    normalise(x, weights.norm);
    project(normed, weights.gate, gate, mlp_width);
    project(normed, weights.up, up, mlp_width);
    for_each(threads, rows, 8 * mlp_width, [&](Index row) {
      silu_gate(gate + row * mlp_width, up + row * mlp_width, up + row * mlp_width, mlp_width);
    });
    linear(threads, up, weights.down, x, rows, mlp_width, width, nullptr, x);
  }
};
