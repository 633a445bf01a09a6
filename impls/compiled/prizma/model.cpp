// Every block and the head in one call without gradients, for prefill and decoding alike.
#include "heads.h"

namespace {

class Model {
 public:
  Model(Index threads, const Options& options, const Call& call)
      : threads(threads),
        o(options),
        call(call),
        batch(call.batch),
        length(call.length),
        rows(batch * length),
        d(o.heads * o.head_width),
        history(std::max<Index>(o.taps - 1, 0)),
        stream(round_up(rows * d, LANES)),
        hidden(round_up(rows * o.mlp_width, LANES)),
        scratch(4 * stream + std::max((1 + 2 * o.writes) * stream + (2 + o.writes) * rows * o.heads,
                                      2 * hidden)),
        h(scratch),
        normed(h + stream),
        convolved(normed + stream),
        mixed(convolved + stream),
        wide(mixed + stream) {}

  void begin(const Real* embedded) {
    for (Index b = 0; b < batch; ++b)
      std::copy_n(embedded + place(b) * d, length * d, h + b * length * d);
  }

  void block(const Weights& w, const State& state) {
    normalise(w.norm1);
    if (o.taps) convolve(w, state.history, state.new_history);
    const Projections projections = project(w, o.taps ? convolved : normed);
    const Index cost = length * o.head_width * (3 * o.writes * o.key_width + 2 * o.window);
    share(batch * o.heads, cost, [&](Index first, Index last) {
      Head head(o, w, state, call, projections);
      for (Index i = first; i < last; ++i) head.run(i, mixed);
    });
    if (w.gate) gate_output(w);
    apply(mixed, w.out, h, d, d, nullptr, h);
    normalise(w.norm2);
    mlp(w);
  }

  void finish(const Ending& w, Real* logits) {
    normalise(w.norm);
    if (length == call.total) return apply(normed, w.head, logits, d, o.vocab);
    for (Index b = 0; b < batch; ++b)
      require(linear(threads, normed + b * length * d, w.head, logits + place(b) * o.vocab, length,
                     d, o.vocab));
  }

 private:
  const Index threads;
  const Options& o;
  const Call& call;
  const Index batch, length, rows, d, history, stream, hidden;
  const Buffer scratch;
  // `wide` holds the projections and gates, and later the MLP's hidden layer.
  Real *const h, *const normed, *const convolved, *const mixed, *const wide;

  // Where this piece of row `b` starts among all the tokens of the request.
  Index place(Index b) const { return b * call.total + call.start; }

  template <typename Body>
  void share(Index items, Index cost, Body body) const {
    require(parallel_for(threads, items, cost, body));
  }

  void apply(const Real* x, const Real* weight, Real* out, Index inputs, Index outputs,
             const Real* bias = nullptr, const Real* residual = nullptr) const {
    require(linear(threads, x, weight, out, rows, inputs, outputs, bias, residual));
  }

  void normalise(const Real* gain) {
    share(rows, 2 * d, [&](Index first, Index last) {
      for (Index at = first * d; at < last * d; at += d)
        rms_norm(h + at, gain, normed + at, d, o.rms_epsilon);
    });
  }

  void convolve(const Weights& w, const Real* old_history, Real* new_history) {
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

  Projections project(const Weights& w, const Real* x) {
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

  void gate_output(const Weights& w) {
    apply(normed, w.gate, wide, d, d, w.gate_bias);
    share(stream / LANES, 8 * LANES, [&](Index first, Index last) {
      for (Index i = first * LANES; i < last * LANES; i += LANES)
        store(mixed + i, load(mixed + i) * sigmoid(load(wide + i)));
    });
  }

  void mlp(const Weights& w) {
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

// embedded [batch, total, d]   logits [batch, total, vocab]. `weights` is each block's Weights with
// its extra writes, and then the Ending.
KERNEL model_forward(Index threads, const Real* embedded, Real* logits, const Options& options,
                     const Call& call, const char* weights, const State* states) {
  try {
    Model model(threads, options, call);
    model.begin(embedded);
    for (Index layer = 0; layer < options.layers; ++layer) {
      model.block(*reinterpret_cast<const Weights*>(weights), states[layer]);
      weights += sizeof(Weights) + (options.writes - 1) * sizeof(ExtraWrite);
    }
    model.finish(*reinterpret_cast<const Ending*>(weights), logits);
    return 0;
  } catch (const std::bad_alloc&) {
    return 1;
  }
}
