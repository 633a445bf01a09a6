// Causal attention over a cache, and attention over one position's slots.
#pragma once

#include "config.h"
#include "tile.h"

// Keys and values [batch][capacity][heads * head_width].
struct Cache {
  const Real *keys, *values;
  Index capacity, heads, head_width;
};

// A token: its request in the batch, and its index in that request's whole row.
struct Place {
  Index request, position;
};

// Turns scores [key][query] into softmax weights over the first visible[query] keys.
inline void softmax_panel(Real* scores, Index keys, Index width, const Index* visible, Real scale) {
  for (Index lane = 0; lane < width; lane += LANES) {
    for (Index query = lane; query < lane + LANES; ++query)
      for (Index key = visible[query]; key < keys; ++key) scores[key * width + query] = -INFINITY;
    Vec top = splat(-INFINITY), total = {};
    for (Index key = 0; key < keys; ++key) {
      const Vec score = load(scores + key * width + lane);
      top = score > top ? score : top;
    }
    for (Index key = 0; key < keys; ++key) {
      Real* at = scores + key * width + lane;
      const Vec weight = exp((load(at) - top) * scale);
      store(at, weight);
      total += weight;
    }
    const Vec inverse = 1 / total;
    for (Index key = 0; key < keys; ++key)
      store(scores + key * width + lane, load(scores + key * width + lane) * inverse);
  }
}

// Replaces each row of queries [place][heads * group][head_width] by what it reads at its own
// position and before. `places` is in order. The `group` queries of a cache head share its panels.
inline void attend_cache(Index threads, const Cache& cache, const std::vector<Place>& places,
                         Index group, Real* queries) {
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

  in_ranges(threads, cache.heads * count, longest * depth * LANES, [&](Index first, Index last) {
    Buffer scores((longest + TILE_ROWS) * PANEL), panel((depth + TILE_ROWS) * PANEL);
    for (Index item = first; item < last; ++item) {
      // Early and late runs alternate, so that equal ranges of items are equal work.
      const Index head = item / count, turn = item % count;
      const Run run = runs[turn % 2 ? count - 1 - turn / 2 : turn / 2];
      const Index width = round_up(run.count, LANES);
      Real* query[PANEL];
      Index visible[PANEL];
      for (Index lane = 0; lane < width; ++lane) {
        const Index i = run.first + std::min(lane, run.count - 1);
        query[lane] = queries + ((i / group * cache.heads + head) * group + i % group) * depth;
        visible[lane] = places[i / group].position + 1;
      }
      const Index seen = visible[width - 1];
      const Index at = places[run.first / group].request * cache.capacity * stride + head * depth;
      to_panel([&](Index lane) { return query[lane]; }, run.count, depth, panel);
      multiply({cache.keys + at, seen, depth, stride, 1}, panel, width, scores);
      softmax_panel(scores, seen, width, visible, scale);
      multiply({cache.values + at, depth, seen, 1, stride}, scores, width, panel);
      from_panel(panel, run.count, depth, [&](Index lane, Index channel, Vec read) {
        store(query[lane] + channel, read, depth - channel);
      });
    }
  });
}

// out = sum over j of softmax_j(scale * query . slots[j]) slots[j]. `out` may be `query`.
inline void attend_slots(const Real* query, const Real* slots, Index width, Real scale, Real* out) {
  Vec scores[SLOTS / LANES], total = {};
  Real top = -INFINITY;
  for (Index part = 0; part < SLOTS / LANES; ++part) {
    Vec products[LANES] = {};
    for (Index i = 0; i < width; i += LANES) {
      const Vec x = load(query + i, width - i);
      UNROLLED for (int j = 0; j < LANES; ++j)
        products[j] += x * load(slots + (part * LANES + j) * width + i, width - i);
    }
    scores[part] = sums(products);
    for (Index j = 0; j < LANES; ++j) top = std::max(top, scores[part][j]);
  }
  for (Vec& score : scores) total += score = exp((score - top) * scale);
  Real weights[SLOTS];
  for (Index part = 0; part < SLOTS / LANES; ++part)
    store(weights + part * LANES, scores[part] / sum(total));
  for (Index i = 0; i < width; i += LANES) {
    Vec read = {};
    UNROLLED for (int j = 0; j < SLOTS; ++j)
      read += weights[j] * load(slots + j * width + i, width - i);
    store(out + i, read, width - i);
  }
}
