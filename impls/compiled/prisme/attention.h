// Causal attention over a cache, and attention over one position's slots.
#pragma once

#include "config.h"

// Keys and values [batch][capacity][heads * head_width].
struct Cache {
  const Real *keys, *values;
  Index capacity, heads, head_width;
};

// A token: its request in the batch, and its index in that request's whole row.
struct Place {
  Index request, position;
};

// Turns a tile of scores into softmax weights over the first visible[lane] keys.
inline void softmax_tile(Vec* scores, Index keys, const Index* visible, Real scale) {
  for (Index lane = 0; lane < LANES; ++lane)
    for (Index key = visible[lane]; key < keys; ++key) scores[key][lane] = -INFINITY;
  Vec top = splat(-INFINITY), total = {};
  for (Index key = 0; key < keys; ++key) top = scores[key] > top ? scores[key] : top;
  for (Index key = 0; key < keys; ++key) total += scores[key] = exp((scores[key] - top) * scale);
  const Vec inverse = 1 / total;
  for (Index key = 0; key < keys; ++key) scores[key] *= inverse;
}

// Replaces each row of queries [place][heads * group][head_width] by what it reads at its own
// position and before. `places` is in order. The `group` queries of a cache head share its tiles.
inline void attend_cache(Index threads, const Cache& cache, const std::vector<Place>& places,
                         Index group, Real* queries) {
  constexpr Index PANEL = SPAN * LANES;
  struct Run {
    Index first, count;  // among the pairs (place, member of the group), all in one request
  };
  std::vector<Run> runs;
  Index longest = 0;
  for (Index i = 0; i < Index(places.size()) * group; ++i) {
    const Place& place = places[i / group];
    if (!i || runs.back().count == PANEL || places[(i - 1) / group].request != place.request)
      runs.push_back({i, 0});
    ++runs.back().count;
    longest = std::max(longest, place.position + 1);
  }
  const Index count = runs.size(), depth = cache.head_width, stride = cache.heads * depth;
  const Real scale = 1 / std::sqrt(Real(depth));

  const Index cost = longest * depth * LANES;
  parallel_for(threads, cache.heads * count, cost, [&](Index first, Index last) {
    const Buffer room((longest + depth) * PANEL);
    Vec *x = room.vectors(), *scores = x + depth * SPAN;
    for (Index item = first; item < last; ++item) {
      // Early and late runs alternate, so that equal ranges of items are equal work.
      const Index head = item / count, turn = item % count;
      const Run run = runs[turn % 2 ? count - 1 - turn / 2 : turn / 2];
      const Index tiles = ceil_div(run.count, LANES);
      Real* query[PANEL];
      Index visible[PANEL];
      for (Index lane = 0; lane < tiles * LANES; ++lane) {
        const Index i = run.first + std::min(lane, run.count - 1);
        query[lane] = queries + ((i / group * cache.heads + head) * group + i % group) * depth;
        visible[lane] = places[i / group].position + 1;
      }
      const Index seen = visible[run.count - 1];
      const Index at = places[run.first / group].request * cache.capacity * stride + head * depth;
      transpose(
          run.count, depth, [&](Index lane, Index c) { return load(query[lane] + c, depth - c); },
          [&](Index c, Index lane, Vec column) { x[lane / LANES * depth + c] = column; });
      multiply_tiles<true>({cache.keys + at, stride, 1}, x, scores, seen, seen, depth, tiles);
      for (Index t = 0; t < tiles; ++t)
        softmax_tile(scores + t * seen, seen, visible + t * LANES, scale);
      multiply_tiles<false>({cache.values + at, 1, stride}, scores, x, depth, depth, seen, tiles);
      from_tiles(x, depth, run.count, [&](Index lane, Index channel, Vec read) {
        store(query[lane] + channel, read, depth - channel);
      });
    }
  });
}

// out = sum over j of softmax_j(scale * query . slots[j]) slots[j]. `out` may be `query`.
inline void attend_slots(const Real* query, const Real* slots, Index width, Real scale, Real* out) {
  Real weights[SLOTS];
  dots(query, slots, width, SLOTS, width, weights);
  const Real top = *std::max_element(weights, weights + SLOTS);
  Vec powers[SLOTS / LANES], total = {};
  for (Index i = 0; i < SLOTS / LANES; ++i)
    total += powers[i] = exp((load(weights + i * LANES) - top) * scale);
  for (Index i = 0; i < SLOTS / LANES; ++i) store(weights + i * LANES, powers[i] / sum(total));
  mix(weights, slots, SLOTS, width, out);
}
