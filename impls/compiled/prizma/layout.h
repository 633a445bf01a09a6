// The arguments of model.cpp. fused.py packs them field by field, so the two change together.
#pragma once

#include "stream.h"

static_assert(sizeof(void*) == 8, "fused.py leaves eight bytes for an absent weight");

struct Options {
  Index vocab, layers, heads, head_width, key_width, rank, mlp_width, taps, window, writes;
  Index use_workspace, use_window, additive, error_gated;
  double beta_cap, gain, rms_epsilon, l2_epsilon;  // `gain` scales every write
};

// A call takes `length` of the request's `total` tokens, from `start` on. The state holds `past`
// keys before it and `kept` after it.
struct Call {
  const Real *cosines, *sines;  // [total, D / 2], or null
  Index batch, total, start, length, past, kept;
};

struct ExtraWrite {
  const Real *pair, *write, *write_bias;
};

// One block's. Null for what the config leaves out; a write gate without a matrix is its bias.
struct Weights {
  const Real *norm1, *conv, *conv_bias, *qkv, *fixed_query;
  const Real *write, *write_bias, *erase, *erase_bias, *decay, *decay_bias;
  const Real* projection;
  const Index *first, *second;
  const Real *read_norm, *gate, *gate_bias, *out;
  MlpWeights mlp;
  ExtraWrite extra[];
};

// One block's.
struct State {
  Real *memory, *keys, *values, *history;
};
