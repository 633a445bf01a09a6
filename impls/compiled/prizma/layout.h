// The arguments of model.cpp. fused.py packs them field by field, so the two change together.
#pragma once

#include "stream.h"

static_assert(sizeof(void*) == 8, "fused.py leaves eight bytes for an absent weight");

struct Options {
  Index vocab, layers, heads, head_width, key_width, rank, mlp_width, taps, window, writes;
  Index use_workspace, use_window, additive, error_gated;
  double beta_cap, gain, rms_epsilon, l2_epsilon;  // `gain` scales every write
};

// A call takes up to `length` of each row's tokens, from `start` on. The state has places for `past`
// keys before it and `kept` after it, of which a row with fewer keys fills the last.
struct Call {
  const Real *cosines, *sines;  // [total, D / 2], or for packed rows [all tokens, D / 2]; or null
  // [batch]: for packed rows, how many tokens each had before the request, and has in it. If they
  // are null, the rows are level and each has `total`.
  const Index *before, *counts;
  Index batch, total, start, length, past, kept;
};

// One row's part of a call.
struct Run {
  Index first, length;  // among the call's tokens, which lie end to end
  Index token;          // its first, among the request's
  Index turn;           // that token's row of the cosines
  Index past;           // the keys that the state has for it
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
