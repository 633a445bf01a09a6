// The config as kernels.py packs it, and the action catalog.
#pragma once

#include "stream.h"

constexpr Index SLOTS = 16, EDITS = 24, STOP = 24, BUDGET_CAP = 8, EDITOR_BLOCKS = 2;

struct Config {
  Index d_model, n_layers, n_heads, n_kv_heads, head_dim, d_ff;
  Index workspace_width, workspace_heads, workspace_ff, max_budget;
  double eta_max, clip, cost_weight, risk_weight, rms_epsilon, clip_epsilon;

  // The two context features at `step`.
  Real elapsed(Index step) const { return Real(step) / BUDGET_CAP; }
  Real remaining(Index step) const { return Real(max_budget - step) / BUDGET_CAP; }
};

// An edit writes `size_of` adjacent slots, from `first_slot` on.
inline Index size_of(Index action) { return action < SLOTS ? 1 : action < EDITS ? 2 : 0; }
inline Index first_slot(Index action) { return action < SLOTS ? action : 2 * (action - SLOTS); }
