// One head of a normalised bank, read and written by a run of tokens in a tile.
#pragma once

#include "retention.h"

constexpr int HEAD_STATE = KEY_WIDTH * VALUE_WIDTH;
constexpr Real LEAST_MASS = 1, MOST_MASS = 5e4;
constexpr Index FEW_LANES = 2;  // up to here, token by token is faster than a tile's products

// A bank before and after a write. They may be the same memory.
struct Write {
  const Real* state;
  double count;
  Real* new_state;

  double new_count(const Decay& decay, Index tokens) const {
    return decay.power[tokens] * count + decay.count[tokens];
  }
  // The factors of the old state and of the new tokens.
  Real keep(const Decay& decay, Index tokens) const {
    return decay.power[tokens] * std::sqrt(count / new_count(decay, tokens));
  }
  Real gain(const Decay& decay, Index tokens) const {
    return 1 / std::sqrt(new_count(decay, tokens));
  }
};

template <typename T>
void read_token(const T* q, Index lane, const Real* state, T* read) {
  constexpr int VECTORS = VALUE_WIDTH / LANES;
  Vec sums[VECTORS] = {};
  for (int c = 0; c < KEY_WIDTH; ++c) UNROLLED
    for (int d = 0; d < VECTORS; ++d)
      sums[d] += *lane_of(q + c, lane) * load(state + c * VALUE_WIDTH + d * LANES);
  for (int d = 0; d < VALUE_WIDTH; ++d) *lane_of(read + d, lane) = *lane_of(sums, d);
}

template <typename T>
void write_token(const Decay& decay, const T* k, const T* v, Index lane, Write bank) {
  const Real keep = bank.keep(decay, 1), gain = bank.gain(decay, 1);
  Real value[VALUE_WIDTH];
  for (int d = 0; d < VALUE_WIDTH; ++d) value[d] = gain * *lane_of(v + d, lane);
  for (int c = 0, at = 0; c < KEY_WIDTH; ++c) {
    const Real key = *lane_of(k + c, lane);
    UNROLLED for (int d = 0; d < VALUE_WIDTH; d += LANES, at += LANES)
      store(bank.new_state + at, keep * load(bank.state + at) + key * load(value + d));
  }
}

// These two change only the given lanes of `read`: the others belong to other rows.
template <typename T>
void read_frozen(Lanes lanes, const T* q, const Real* state, T* read) {
  if constexpr (TOKENS<T> > 1)
    if (lanes.size() > FEW_LANES) {
      Vec all[VALUE_WIDTH];
      read_state<KEY_WIDTH, VALUE_WIDTH>(q, state, splat(1), all);
      for (int d = 0; d < VALUE_WIDTH; ++d) read[d] = lanes.choose(all[d], read[d]);
      return;
    }
  for (Index lane = lanes.first; lane < lanes.last; ++lane) read_token(q, lane, state, read);
}

// `earlier` is null for the recurrent form. The parallel form needs T = Vec.
template <typename T>
void retain(const Decay& decay, Lanes lanes, const T* q, const T* k, const T* v, Write bank,
            EarlierKeys* earlier, T* read) {
  if constexpr (TOKENS<T> > 1)
    if (earlier || lanes.size() > FEW_LANES) {
      const Vec past = decay.since(lanes.first - 1);
      Vec all[VALUE_WIDTH];
      read_state<KEY_WIDTH, VALUE_WIDTH>(q, bank.state, past * Real(std::sqrt(bank.count)), all);
      Vec mass = read_tile<KEY_WIDTH, VALUE_WIDTH>(decay, lanes, q, k, v, all);
      Vec factor = 1 / root(past * Real(bank.count) + decay.count_since(lanes.first - 1));
      if (earlier) {
        mass = (mass + past * earlier->mass(decay, lanes, q)) * factor;
        factor /= mass < LEAST_MASS  ? splat(LEAST_MASS)
                  : mass > MOST_MASS ? splat(MOST_MASS)
                                     : mass;
        earlier->add(decay, lanes, k);
      }
      for (int d = 0; d < VALUE_WIDTH; ++d) read[d] = lanes.choose(all[d] * factor, read[d]);
      write_tile<KEY_WIDTH, VALUE_WIDTH>(decay, lanes, k, v, bank.keep(decay, lanes.size()),
                                         bank.state, bank.gain(decay, lanes.size()),
                                         bank.new_state);
      return;
    }
  for (Index lane = lanes.first; lane < lanes.last; ++lane) {
    write_token(decay, k, v, lane, bank);
    read_token(q, lane, bank.new_state, read);
    bank = {bank.new_state, bank.new_count(decay, 1), bank.new_state};
  }
}
