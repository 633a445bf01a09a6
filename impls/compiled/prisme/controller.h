// The controller. W_s is linear, so a pair's features are the mean of its slots' projections, and
// after an edit only the written slots are projected again.
#pragma once

#include "config.h"

constexpr Index HEADS = 4;  // gain, predicted cost, log sigma, harm

struct ControllerWeights {
  const Real *in, *in_bias;
  MlpWeights mlp;
  const Real *slot, *size_embed, *heads, *heads_bias;
};

struct Decision {
  Index action = STOP;
  Real value = 0;
};

struct Controller {
  const Index threads;
  const Config& config;
  const ControllerWeights& weights;
  const Index w = config.workspace_width;

  void project_slots(const Real* slots, Index count, Real* out) const {
    linear(threads, slots, weights.slot, out, count, w, w);
  }

  // The part of in_proj that reads z, which is the same at every step.
  void project_summaries(const Real* summaries, Index rows, Real* out) const {
    matmul(threads, {summaries, w, 1}, {weights.in, 1, w + 2}, {out, w}, rows, w, w);
  }

  // Turns projected summaries into u, in place.
  void state_features(Index step, Index rows, Real* x) const {
    Buffer context(w);
    for (Index i = 0; i < w; ++i) {
      const Real* tail = weights.in + i * (w + 2) + w;
      context[i] =
          tail[0] * config.elapsed(step) + tail[1] * config.remaining(step) + weights.in_bias[i];
    }
    for (Index row = 0; row < rows; ++row) add_scaled(x + row * w, 1, context, w);
    Stream{threads, rows, w, config.rms_epsilon, config.workspace_ff}.add_mlp(weights.mlp, x);
  }

  // One position, from its u, its projected slots, and the costs of a single and of a pair.
  Decision decide(const Real* state, const Real* projected, const Real* costs) const {
    Decision decision;
    for (Index action = 0; action < EDITS; ++action) {
      Real heads[HEADS];
      score(state, projected, action, heads);
      Real value = heads[0] - Real(config.cost_weight) * costs[size_of(action) - 1];
      if (config.risk_weight) value -= Real(config.risk_weight) * std::exp(heads[2]);
      if (value > decision.value) decision = {action, value};
    }
    return decision;
  }

  Index cost_of_deciding() const { return EDITS * w * 16; }

 private:
  void score(const Real* state, const Real* projected, Index action, Real* heads) const {
    const Real *first = projected + first_slot(action) * w,
               *last = first + (size_of(action) - 1) * w;
    const Real* size = weights.size_embed + (size_of(action) - 1) * w;
    Vec totals[HEADS] = {};
    for (Index i = 0; i < w; i += LANES) {
      const Index left = w - i;
      const Vec mean = (load(first + i, left) + load(last + i, left)) * Real(0.5);
      const Vec feature = silu(load(state + i, left) + mean + load(size + i, left));
      UNROLLED for (int head = 0; head < HEADS; ++head)
        totals[head] += feature * load(weights.heads + head * w + i, left);
    }
    UNROLLED for (int head = 0; head < HEADS; ++head)
      heads[head] = sum(totals[head]) + weights.heads_bias[head];
  }
};
