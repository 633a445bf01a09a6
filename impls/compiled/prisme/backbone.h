// The decoder's layers.
#pragma once

#include "attention.h"

struct LayerWeights {
  const Real *norm, *q, *k, *v, *o;
  MlpWeights mlp;
};

// Turns the channel pairs (i, i + half) of each head.
inline void rotate(const Real* x, Index heads, Index half, const Real* cos, const Real* sin,
                   Real* out) {
  for (Index head = 0; head < heads; ++head, x += 2 * half, out += 2 * half)
    for (Index i = 0; i < half; i += LANES) {
      const Index left = half - i;
      const Vec a = load(x + i, left), b = load(x + half + i, left);
      const Vec c = load(cos + i, left), s = load(sin + i, left);
      store(out + i, a * c - b * s, left);
      store(out + half + i, a * s + b * c, left);
    }
}

// The `length` tokens that follow `start` earlier ones in each of `batch` requests. Packed tokens
// are `length` in all, and each has its own place.
struct Tokens {
  Index batch, length, start;
  const Place* packed;  // or null

  Index count() const { return packed ? length : batch * length; }
  Place place(Index row) const {
    return packed ? packed[row] : Place{row / length, start + row % length};
  }
};

// Runs every layer on h in place, and fills in the tokens' rows of the store
// [layer][keys, values][batch][capacity][width]. cos and sin are [length][head_dim / 2].
inline void decode(Index threads, const Config& config, const LayerWeights* layers, Tokens tokens,
                   const Real* cos, const Real* sin, Real* store, Index capacity, Real* h) {
  const Index rows = tokens.count(), d = config.d_model, half = config.head_dim / 2;
  const Index kv_width = config.n_kv_heads * config.head_dim;
  const Index plane = tokens.batch * capacity * kv_width;
  const Stream stream{threads, rows, d, config.rms_epsilon, config.d_ff};
  Buffer q(rows * d), k(rows * kv_width), v(rows * kv_width);
  std::vector<Place> places;
  for (Index row = 0; row < rows; ++row) places.push_back(tokens.place(row));

  for (Index layer = 0; layer < config.n_layers; ++layer) {
    const LayerWeights& weights = layers[layer];
    Real *keys = store + 2 * layer * plane, *values = keys + plane;
    stream.normalise(h, weights.norm);
    stream.project(stream.normed, weights.q, q, d);
    stream.project(stream.normed, weights.k, k, kv_width);
    stream.project(stream.normed, weights.v, v, kv_width);
    for_each(threads, rows, 4 * d, [&](Index row) {
      const Index at = (places[row].request * capacity + places[row].position) * kv_width;
      const Index turn = row % tokens.length * half;
      rotate(q + row * d, config.n_heads, half, cos + turn, sin + turn, q + row * d);
      rotate(k + row * kv_width, config.n_kv_heads, half, cos + turn, sin + turn, keys + at);
      std::copy_n(v + row * kv_width, kv_width, values + at);
    });
    const Cache cache{keys, values, capacity, config.n_kv_heads, config.head_dim};
    attend_cache(threads, cache, places, config.n_heads / config.n_kv_heads, q);
    stream.add_projection(q, weights.o, h);
    stream.add_mlp(weights.mlp, h);
  }
}
