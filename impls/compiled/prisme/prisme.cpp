// PRISME without gradients. A struct of weights is a table of addresses, in the order of
// spec.prisme.weights.weight_layout.
#include "workspace.h"

// Positions deliberate in groups of at most this many, which bounds the memory of their slots.
constexpr Index GROUP = 256;

// `layers` skips the embedding. See `decode` for the rest.
KERNEL layers(Index threads, Real* hidden, const Config* config, const LayerWeights* layers,
              const Real* cos, const Real* sin, Real* store, Index capacity, Index batch,
              Index length, Index start) {
  return guarded(threads, [&] {
    decode(threads, *config, layers, {batch, length, start}, cos, sin, store, capacity, hidden);
  });
}

Cache bank_cache(const Config& config, const Real* keys, const Real* values, Index capacity) {
  const Index heads = config.workspace_heads;
  return {keys, values, capacity, heads, config.workspace_width / heads};
}

// Writes `slots` in place. `editor_rows` receives the number of rows that the editor processed.
KERNEL edit(Index threads, Real* slots, const Config* config, const EditorWeights* weights,
            const Real* keys, const Real* values, const Index* actions, Index* editor_rows,
            Index step, Index batch, Index length, Index start) {
  return guarded(threads, [&] {
    const Tokens tokens{batch, length, start};
    std::vector<Edit> edits;
    for (Index row = 0; row < tokens.count(); ++row, slots += SLOTS * config->workspace_width)
      if (size_of(actions[row])) edits.push_back({tokens.place(row), actions[row], slots});
    Editor editor{threads, *config, *weights, edits};
    *editor_rows = editor.apply(bank_cache(*config, keys, values, start + length), step);
  });
}

KERNEL controller(Index threads, const Real* summaries, const Config* config,
                  const ControllerWeights* weights, const Real* slots, const Real* costs,
                  Real* heads, Real* values, Index* actions, Index step, Index rows, Index length) {
  return guarded(threads, [&] {
    const Index w = config->workspace_width;
    const Controller controller{threads, *config, *weights};
    Buffer states(rows * w), projected(rows * SLOTS * w);
    controller.project_slots(slots, rows * SLOTS, projected);
    controller.project_summaries(summaries, rows, states);
    controller.state_features(step, rows, states);
    for_each(threads, rows, controller.cost_of_deciding(), [&](Index row) {
      const Decision decision = controller.decide(states + row * w, projected + row * SLOTS * w,
                                                  costs + row % length * 2);
      std::memcpy(heads + row * EDITS * HEADS, decision.heads, sizeof decision.heads);
      std::memcpy(values + row * (EDITS + 1), decision.values, sizeof decision.values);
      actions[row] = decision.action;
    });
  });
}

KERNEL readout(Index threads, const Real* summaries, const Config* config,
               const ReadoutWeights* weights, const Real* initial, const Real* final,
               Real* corrections, Index rows) {
  return guarded(threads, [&] {
    const Index all_slots = SLOTS * config->workspace_width;
    read_out(
        threads, *config, *weights, summaries, rows,
        [&](Index row, Real*) { return initial + row * all_slots; },
        [&](Index row) { return final + row * all_slots; }, corrections);
  });
}

// Corrects `hidden` in place, and fills in the trace and the tokens' rows of the bank's store
// [keys, values][batch][capacity][w].
KERNEL workspace(Index threads, Real* hidden, const Config* config, const WorkspaceWeights* weights,
                 const Real* costs, Index* actions, Real* values, Index* editor_rows, Real* store,
                 Index capacity, Index batch, Index length, Index start) {
  return guarded(threads, [&] {
    const Tokens tokens{batch, length, start};
    const Index rows = tokens.count(), w = config->workspace_width, plane = batch * capacity * w;
    Buffer k(rows * w), v(rows * w), summaries(rows * w);
    const Stream stream{threads, rows, config->d_model, config->rms_epsilon};
    stream.normalise(hidden, weights->bank.norm);
    stream.project(stream.normed, weights->bank.k, k, w);
    stream.project(stream.normed, weights->bank.v, v, w);
    stream.project(stream.normed, weights->bank.z, summaries, w);
    for (Index request = 0; request < batch; ++request) {
      Real* to = store + (request * capacity + start) * w;
      std::copy_n(k + request * length * w, length * w, to);
      std::copy_n(v + request * length * w, length * w, to + plane);
    }
    std::fill_n(actions, rows * BUDGET_CAP, STOP);
    std::fill_n(values, rows * BUDGET_CAP, 0);
    const Cache bank = bank_cache(*config, store, store + plane, capacity);
    const Deliberation call{tokens, bank, summaries, costs, hidden, actions, values};
    *editor_rows = 0;
    for (Index first = 0; first < rows; first += GROUP)
      *editor_rows +=
          deliberate(threads, *config, *weights, call, first, std::min(GROUP, rows - first));
  });
}
