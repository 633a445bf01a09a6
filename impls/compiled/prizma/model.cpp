// Every block and the head in one call without gradients, for prefill and decoding alike.
#include "heads.h"

namespace {

std::vector<Run> runs_of(const Call& call) {
  std::vector<Run> runs;
  for (Index b = 0, first = 0, offset = 0; b < call.batch; ++b) {
    const Index count = call.counts ? call.counts[b] : call.total;
    const Index done = std::min(call.start, count), length = std::min(count - done, call.length);
    const Index past = call.before ? std::min(call.before[b] + done, call.past) : call.past;
    runs.push_back({first, length, offset + done, call.counts ? offset + done : done, past});
    first += length, offset += count;
  }
  return runs;
}

struct Model : Stream {
  const Options& o;
  const Call& call;
  const std::vector<Run>& runs;
  const Index batch = call.batch, d = width;
  const Index history = std::max<Index>(o.taps - 1, 0), stream = round_up(rows * d, LANES);
  const Buffer h{stream};
  Real *const convolved = wide, *const mixed = wide + stream, *const projected = mixed + stream;

  void block(const Weights& w, const State& state, const State& next) {
    normalise(h, w.norm1);
    if (o.taps) convolve(w, state.history, next.history);
    const Projections projections = project_all(w, o.taps ? convolved : normed);
    const Index cost =
        ceil_div(rows, batch) * o.head_width * (3 * o.writes * o.key_width + 2 * o.window);
    parallel_for(threads, batch * o.heads, cost, [&](Index first, Index last) {
      Head head{o, w, state, next, call, projections};
      for (Index i = first; i < last; ++i) head.run(i, runs[i / o.heads], mixed);
    });
    if (w.gate) gate_output(w);
    add_projection(mixed, w.out, h);
    add_mlp(w.mlp, h);
  }

  void convolve(const Weights& w, const Real* old_history, Real* new_history) {
    // Row `b`'s input at time t, which is negative within its history.
    const auto input = [&](Index b, Index t) {
      return t < 0 ? old_history + ((b + 1) * history + t) * d : normed + (runs[b].first + t) * d;
    };
    const auto gather = [&](Index b, Index first, Index count, Real* to) {
      for (Index i = 0; i < count; ++i) std::copy_n(input(b, first + i), d, to + i * d);
      return to;
    };
    const Buffer taps(o.taps * d);
    transpose_scaled(w.conv, o.taps, taps, d, d, o.taps, 1);
    parallel_for(threads, rows, (o.taps + 8) * d, [&](Index first, Index last) {
      const Buffer seam(o.taps * d);
      for (Index row = first, b = 0; row < last; ++row) {
        while (row >= runs[b].first + runs[b].length) ++b;
        const Index oldest = row - runs[b].first - history;
        const Real* inputs = oldest < 0 ? gather(b, oldest, o.taps, seam) : input(b, oldest);
        convolve_row(inputs, taps, w.conv_bias, convolved + row * d, o.taps, d);
      }
    });
    for (Index b = 0; b < batch; ++b)
      gather(b, runs[b].length - history, history, new_history + b * history * d);
  }

  Projections project_all(const Weights& w, const Real* x) {
    Real *pairs = projected + 3 * stream, *logits = projected + (1 + 2 * o.writes) * stream;
    const Index gate = rows * o.heads;
    const Projections to{projected, pairs, logits, logits + gate, logits + 2 * gate, rows};
    project(x, w.qkv, projected, 3 * d);
    if (!o.use_workspace) return to;
    if (w.decay) project(x, w.decay, to.decay, o.heads, w.decay_bias);
    if (w.erase) project(x, w.erase, to.erase, o.heads, w.erase_bias);
    if (w.write) project(x, w.write, to.write, o.heads, w.write_bias);
    else
      for (Index at = 0; at < gate; at += o.heads)
        std::copy_n(w.write_bias, o.heads, to.write + at);
    for (Index n = 1; n < o.writes; ++n) {
      const ExtraWrite& extra = w.extra[n - 1];
      project(x, extra.pair, pairs + (n - 1) * rows * 2 * d, 2 * d);
      project(x, extra.write, to.write + n * gate, o.heads, extra.write_bias);
    }
    return to;
  }

  void gate_output(const Weights& w) {
    project(normed, w.gate, projected, d, w.gate_bias);
    for_each(threads, stream / LANES, 8 * LANES, [&](Index i) {
      store(mixed + i * LANES, load(mixed + i * LANES) * sigmoid(load(projected + i * LANES)));
    });
  }
};

}  // namespace

// embedded [tokens, d] and logits [tokens, vocab] hold the request's rows end to end. `weights` is
// each block's Weights with its extra writes, and then the last norm's gain and the head.
KERNEL model_forward(Index threads, const Real* embedded, Real* logits, const Options& o,
                     const Call& call, const Real* const* weights, const State* before,
                     const State* after) {
  return guarded(threads, [&] {
    const std::vector<Run> runs = runs_of(call);
    const Index rows = runs.back().first + runs.back().length, d = o.heads * o.head_width;
    const Index spare =
        (3 + 2 * o.writes) * round_up(rows * d, LANES) + (2 + o.writes) * rows * o.heads;
    Model model{{threads, rows, d, o.rms_epsilon, o.mlp_width, spare}, o, call, runs};
    for (const Run& run : runs)
      std::copy_n(embedded + run.token * d, run.length * d, model.h + run.first * d);
    for (Index layer = 0; layer < o.layers; ++layer) {
      model.block(*reinterpret_cast<const Weights*>(weights), before[layer], after[layer]);
      weights += (sizeof(Weights) + (o.writes - 1) * sizeof(ExtraWrite)) / sizeof *weights;
    }
    model.normalise(model.h, weights[0]);
    const auto head = [&](const Run& run, Index count) {
      linear(threads, model.normed + run.first * d, weights[1], logits + run.token * o.vocab, count,
             d, o.vocab);
    };
    if (call.length == call.total) return head(runs[0], rows);  // they are adjacent in the logits
    for (const Run& run : runs)
      if (run.length) head(run, run.length);
  });
}
