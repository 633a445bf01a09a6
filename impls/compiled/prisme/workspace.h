// The bank, the readout, and the loop that joins them to the controller and the editor.
#pragma once

#include <numeric>

#include "backbone.h"
#include "controller.h"
#include "editor.h"

struct BankWeights {
  const Real *norm, *k, *v, *z, *slot_embed;
};

struct ReadoutWeights {
  const Real *q, *k, *out;
};

struct WorkspaceWeights {
  BankWeights bank;
  EditorWeights editor;
  ControllerWeights controller;
  ReadoutWeights readout;
};

// out[j] = embed[j] + summary
inline void first_slots(const Real* embed, const Real* summary, Index w, Real* out) {
  for (Index at = 0; at < SLOTS * w; at += w)
    for (Index i = 0; i < w; i += LANES)
      store(out + at + i, load(embed + at + i, w - i) + load(summary + i, w - i), w - i);
}

// corrections[row] = U (r(final) - r(initial)). Since (W_q z).(W_k S) = (W_k^T W_q z).S, no slot is
// projected. Row i's final slots are those of position edited[i].
inline void read_out(Index threads, const Config& config, const WorkspaceWeights& all,
                     const Real* summaries, const Real* slots, const std::vector<Index>& edited,
                     Real* corrections) {
  const ReadoutWeights& weights = all.readout;
  const Index w = config.workspace_width, rows = edited.size();
  const Real scale = 1 / std::sqrt(Real(w));
  Buffer queries(rows * w), changes(rows * w);
  linear(threads, summaries, weights.q, changes, rows, w, w);
  matmul(threads, {changes, w, 1}, {weights.k, w, 1}, {queries, w}, rows, w, w);
  parallel_for(threads, rows, 4 * SLOTS * w, [&](Index first, Index last) {
    Buffer initial(SLOTS * w);
    for (Index row = first; row < last; ++row) {
      Real *query = queries + row * w, *change = changes + row * w;
      first_slots(all.bank.slot_embed, summaries + row * w, w, initial);
      attend_slots(query, slots + edited[row] * SLOTS * w, w, scale, change);
      attend_slots(query, initial, w, scale, query);
      add_scaled(change, -1, query, w);
    }
  });
  linear(threads, changes, weights.out, corrections, rows, w, config.d_model);
}

// Rows `picked` of x, side by side.
inline void gather(const Real* x, const std::vector<Index>& picked, Index width, Real* out) {
  for (size_t i = 0; i < picked.size(); ++i)
    std::copy_n(x + picked[i] * width, width, out + i * width);
}

// What one call's positions read and write. Each array has a row per token, except `costs`.
struct Deliberation {
  Tokens tokens;
  Cache bank;
  const Real *summaries, *costs;  // costs: [length][single, pair]
  Real* hidden;
  Index* actions;  // [BUDGET_CAP], filled with STOP
  Real* values;    // [BUDGET_CAP], filled with 0
};

// Takes `count` tokens from `first` on through all their edits, and corrects their hidden states.
// A position leaves the list when it stops. Returns the number of rows that the editor processed.
inline Index deliberate(Index threads, const Config& config, const WorkspaceWeights& weights,
                        const Deliberation& call, Index first, Index count) {
  const Index w = config.workspace_width, d = config.d_model, all_slots = SLOTS * w;
  const Controller controller{threads, config, weights.controller};
  const Real* summaries = call.summaries + first * w;
  Buffer slots(count * all_slots), projected(count * all_slots), inputs(count * w);
  Buffer scratch(count * std::max(2 * w, d)), fresh(std::max(2 * count, count + SLOTS) * w);

  // W_s (e + z) = W_s e + W_s z
  controller.project_slots(weights.bank.slot_embed, SLOTS, fresh);
  controller.project_slots(summaries, count, fresh + all_slots);
  controller.project_summaries(summaries, count, inputs);
  for_each(threads, count, 8 * all_slots, [&](Index row) {
    first_slots(weights.bank.slot_embed, summaries + row * w, w, slots + row * all_slots);
    first_slots(fresh, fresh + all_slots + row * w, w, projected + row * all_slots);
  });

  std::vector<Index> active(count), edited;
  std::iota(active.begin(), active.end(), 0);
  Index editor_rows = 0;
  for (Index step = 0; step < config.max_budget; ++step) {
    gather(inputs, active, w, scratch);
    controller.state_features(step, active.size(), scratch);
    for_each(threads, active.size(), controller.cost_of_deciding(), [&](Index i) {
      const Index token = first + active[i];
      const Decision decision =
          controller.decide(scratch + i * w, projected + active[i] * all_slots,
                            call.costs + token % call.tokens.length * 2);
      call.actions[token * BUDGET_CAP + step] = decision.action;
      call.values[token * BUDGET_CAP + step] = decision.value;
    });
    std::vector<Edit> edits;
    for (const Index row : std::exchange(active, {}))
      if (const Index action = call.actions[(first + row) * BUDGET_CAP + step]; action != STOP) {
        active.push_back(row);
        edits.push_back({call.tokens.place(first + row), action, slots + row * all_slots});
      }
    if (active.empty()) break;
    if (step == 0) edited = active;

    Editor editor{threads, config, weights.editor, edits};
    const Index rows = editor.apply(call.bank, step);
    editor_rows += rows;
    if (step + 1 == config.max_budget) break;
    for (Index i = 0; i < rows; ++i) std::copy_n(editor.targets[i], w, scratch + i * w);
    controller.project_slots(scratch, rows, fresh);
    for (Index i = 0; i < rows; ++i)
      std::copy_n(fresh + i * w, w, projected + (editor.targets[i] - slots));
  }
  if (edited.empty()) return 0;

  gather(summaries, edited, w, inputs);
  read_out(threads, config, weights, inputs, slots, edited, scratch);
  for (size_t i = 0; i < edited.size(); ++i)
    add_scaled(call.hidden + (first + edited[i]) * d, 1, scratch + i * d, d);
  return editor_rows;
}
