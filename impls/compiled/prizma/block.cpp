// One whole block without gradients, for prefill and decoding alike. fused.py calls it.
#include "heads.h"
#include "matmul.h"

namespace {

class Block {
 public:
  Block(Index threads, const Options& options, const Weights& weights, Index batch, Index length)
      : threads(threads),
        o(options),
        w(weights),
        batch(batch),
        length(length),
        rows(batch * length),
        d(o.heads * o.head_width),
        history(std::max<Index>(o.taps - 1, 0)),
        stream(round_up(rows * d, LANES)),
        hidden(round_up(rows * o.mlp_width, LANES)),
        // The MLP reuses the memory of the projections and gates.
        scratch(3 * stream + std::max((1 + 2 * o.writes) * stream + (2 + o.writes) * rows * o.heads,
                                      2 * hidden)),
        normed(scratch),
        convolved(normed + stream),
        mixed(convolved + stream),
        wide(mixed + stream) {}

  void run(const Real* h, Real* out, const Call& call, const Real* old_history, Real* new_history) {
    normalise(h, w.norm1);
    if (o.taps) convolve(old_history, new_history);
    const Projections projections = project(o.taps ? convolved : normed);
    const Index cost = length * o.head_width * (3 * o.writes * o.key_width + 2 * o.window);
    share(batch * o.heads, cost, [&](Index first, Index last) {
      Head head(o, w, call, projections, length);
      for (Index i = first; i < last; ++i) head.run(i, mixed);
    });
    if (w.gate) gate_output();
    apply(mixed, w.out, out, d, d, nullptr, h);
    normalise(out, w.norm2);
    mlp(out);
  }

 private:
  const Index threads;
  const Options& o;
  const Weights& w;
  const Index batch, length, rows, d, history, stream, hidden;
  const Buffer scratch;
  Real *const normed, *const convolved, *const mixed, *const wide;

  template <typename Body>
  void share(Index items, Index cost, Body body) const {
    if (parallel_for(threads, items, cost, body)) throw std::bad_alloc();
  }

  void apply(const Real* x, const Real* weight, Real* out, Index inputs, Index outputs,
             const Real* bias = nullptr, const Real* residual = nullptr) const {
    if (linear(threads, x, weight, out, rows, inputs, outputs, bias, residual))
      throw std::bad_alloc();
  }

  void normalise(const Real* x, const Real* gain) {
    share(rows, 2 * d, [&](Index first, Index last) {
      for (Index at = first * d; at < last * d; at += d)
        rms_norm(x + at, gain, normed + at, d, o.rms_epsilon);
    });
  }

  void convolve(const Real* old_history, Real* new_history) {
    // Row `b`'s input at time t, which is negative within its history.
    const auto input = [&](Index b, Index t) {
      return t < 0 ? old_history + ((b + 1) * history + t) * d : normed + (b * length + t) * d;
    };
    const auto gather = [&](Index b, Index first, Index count, Real* to) {
      for (Index i = 0; i < count; ++i) std::copy_n(input(b, first + i), d, to + i * d);
      return to;
    };
    const Buffer taps(o.taps * d);
    transpose_scaled(w.conv, o.taps, taps, d, d, o.taps, 1);
    share(rows, (o.taps + 8) * d, [&](Index first, Index last) {
      const Buffer seam(o.taps * d);
      for (Index row = first; row < last; ++row) {
        const Index b = row / length, oldest = row % length - history;
        const Real* inputs = oldest < 0 ? gather(b, oldest, o.taps, seam) : input(b, oldest);
        convolve_row(inputs, taps, w.conv_bias, convolved + row * d, o.taps, d);
      }
    });
    for (Index b = 0; b < batch; ++b)
      gather(b, length - history, history, new_history + b * history * d);
  }

  Projections project(const Real* x) {
    Real *pairs = wide + 3 * stream, *logits = wide + (1 + 2 * o.writes) * stream;
    const Index gate = rows * o.heads;
    const Projections to{wide, pairs, logits, logits + gate, logits + 2 * gate, rows};
    apply(x, w.qkv, wide, d, 3 * d);
    if (!o.use_workspace) return to;
    if (w.decay) apply(x, w.decay, to.decay, d, o.heads, w.decay_bias);
    if (w.erase) apply(x, w.erase, to.erase, d, o.heads, w.erase_bias);
    if (w.write) apply(x, w.write, to.write, d, o.heads, w.write_bias);
    else
      for (Index at = 0; at < gate; at += o.heads)
        std::copy_n(w.write_bias, o.heads, to.write + at);
    for (Index n = 1; n < o.writes; ++n) {
      const ExtraWrite& extra = w.extra[n - 1];
      apply(x, extra.pair, pairs + (n - 1) * rows * 2 * d, d, 2 * d);
      apply(x, extra.write, to.write + n * gate, d, o.heads, extra.write_bias);
    }
    return to;
  }

  void gate_output() {
    apply(normed, w.gate, wide, d, d, w.gate_bias);
    share(stream / LANES, 8 * LANES, [&](Index first, Index last) {
      for (Index i = first * LANES; i < last * LANES; i += LANES)
        store(mixed + i, load(mixed + i) * sigmoid(load(wide + i)));
    });
  }

  void mlp(Real* h) {
    Real *gate = wide, *up = wide + hidden;
    apply(normed, w.mlp_gate, gate, d, o.mlp_width);
    apply(normed, w.mlp_up, up, d, o.mlp_width);
    share(rows, 8 * o.mlp_width, [&](Index first, Index last) {
      const Index at = first * o.mlp_width;
      silu_gate(gate + at, up + at, up + at, (last - first) * o.mlp_width);
    });
    apply(up, w.mlp_down, h, o.mlp_width, d, nullptr, h);
  }
};

}  // namespace

KERNEL block_forward(Index threads, const Real* h, const Options& options, const Weights& weights,
                     const Real* cosines, const Real* sines, const Real* memory, const Real* keys,
                     const Real* values, const Real* history, Real* out, Real* new_memory,
                     Real* new_keys, Real* new_values, Real* new_history, Index batch, Index length,
                     Index past, Index kept) {
  const Call call{cosines,    sines,    memory,     keys, values,
                  new_memory, new_keys, new_values, past, kept};
  try {
    Block(threads, options, weights, batch, length).run(h, out, call, history, new_history);
    return 0;
  } catch (const std::bad_alloc&) {
    return 1;
  }
}
