// PRISME without gradients. A struct of weights is a table of addresses, in the order of
// seqconform.spec.prisme.weights.weight_layout.
#include "workspace.h"

// Positions deliberate in groups of at most this many, which bounds the memory of their slots.
constexpr Index GROUP = 256;

// `layers` skips the embedding. See `decode` for the rest.
KERNEL layers(Index threads, Real* hidden, const Config* config, const LayerWeights* layers,
              const Real* cos, const Real* sin, Real* store, Index capacity, Index batch,
              Index length, Index start, const Place* packed) {
  return guarded(threads, [&] {
    const Tokens tokens{batch, length, start, packed};
    decode(threads, *config, layers, tokens, cos, sin, store, capacity, hidden);
  });
}

// Corrects `hidden` in place, and fills in the trace and the tokens' rows of the bank's store
// [keys, values][batch][capacity][w].
KERNEL workspace(Index threads, Real* hidden, const Config* config, const WorkspaceWeights* weights,
                 const Real* costs, Index* actions, Real* values, Index* editor_rows, Real* store,
                 Index capacity, Index batch, Index length, Index start, const Place* packed) {
  return guarded(threads, [&] {
    const Tokens tokens{batch, length, start, packed};
    const Index rows = tokens.count(), w = config->workspace_width, plane = batch * capacity * w;
    Buffer k(rows * w), v(rows * w), summaries(rows * w);
    const Stream stream{threads, rows, config->d_model, config->rms_epsilon};
    stream.normalise(hidden, weights->bank.norm);
    stream.project(stream.normed, weights->bank.k, k, w);
    stream.project(stream.normed, weights->bank.v, v, w);
    stream.project(stream.normed, weights->bank.z, summaries, w);
    for (Index row = 0; row < rows; ++row) {
      const Place place = tokens.place(row);
      Real* to = store + (place.request * capacity + place.position) * w;
      std::copy_n(k + row * w, w, to);
      std::copy_n(v + row * w, w, to + plane);
    }
    std::fill_n(actions, rows * BUDGET_CAP, STOP);
    std::fill_n(values, rows * BUDGET_CAP, 0);
    const Index heads = config->workspace_heads;
    const Cache bank{store, store + plane, capacity, heads, w / heads};
    const Deliberation call{tokens, bank, summaries, costs, hidden, actions, values};
    *editor_rows = 0;
    for (Index first = 0; first < rows; first += GROUP)
      *editor_rows +=
          deliberate(threads, *config, *weights, call, first, std::min(GROUP, rows - first));
  });
}
