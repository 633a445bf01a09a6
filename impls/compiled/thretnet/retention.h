// One head's retention, a tile at a time: scores within the tile, and a state [K, V] for the past.
#pragma once

#include <limits>

#include "lanes.h"

// The lanes [first, last) of a tile, which are consecutive tokens of one row.
struct Lanes {
  Index first, last;

  Index size() const { return last - first; }

  INLINE Vec choose(Vec inside, Vec outside) const {
    Vec lane;
    UNROLLED for (int i = 0; i < LANES; ++i)
      lane[i] = i;
    return (lane >= Real(first)) & (lane < Real(last)) ? inside : outside;
  }
};

struct Decay {
  double power[LANES + 1], count[LANES + 1];  // γ^n, and the decayed count of n tokens
  Real rising[2 * LANES + 1] = {}, counts[2 * LANES + 1] = {}, falling[2 * LANES] = {};

  Decay(int head) {
    const double decay = 1 - std::ldexp(1.0, -5 - head);
    for (int n = 0; n <= LANES; ++n) {
      rising[LANES + n] = power[n] = std::pow(decay, n);
      counts[LANES + n] = count[n] = n ? decay * count[n - 1] + 1 : 0;
      if (n < LANES) falling[LANES - 1 - n] = power[n];
    }
  }

  // In lane i, what is left of a token in `lane`, which may be -1: γ^(i - lane), or 0 before it.
  Vec since(Index lane) const { return load(rising + LANES - lane); }
  Vec count_since(Index lane) const { return load(counts + LANES - lane); }
  // In lane i, what is left of that lane's token at the last of `lanes`.
  Vec until_end(Lanes lanes) const { return load(falling + LANES - lanes.last); }
};
static const Decay DECAYS[HEADS] = {0, 1, 2, 3, 4, 5, 6, 7};

// each(j, q · the key in lane j), for every lane j.
template <int K, typename Each>
INLINE void scores(const Vec* q, const Vec* k, Each each) {
  constexpr int ROWS = std::min<int>(LANES, REGISTERS / 2);
  for (int j = 0; j < LANES; j += ROWS)
    multiply<ROWS>({lane_of(k, j), 1, LANES}, q, K, [&](int r, int, Vec s) { each(j + r, s); });
}

// read = factor · qᵀ state
template <int K, int V>
void read_state(const Vec* q, const Real* state, Vec factor, Vec* read) {
  constexpr int ROWS = REGISTERS / 2;
  for (int d = 0; d < V; d += ROWS)
    multiply<ROWS>({state + d, 1, V}, q, K, [&](int r, int, Vec x) { read[d + r] = x * factor; });
}

// Adds the decayed sum over the tile's own tokens to `read`, and returns the mass of their scores.
template <int K, int V>
Vec read_tile(const Decay& decay, Lanes lanes, const Vec* q, const Vec* k, const Vec* v,
              Vec* read) {
  constexpr int ROWS = REGISTERS / 2;
  Vec faded[LANES], mass = {};
  scores<K>(q, k,
            [&](int j, Vec s) { faded[j] = decay.since(j) > 0 ? s * decay.since(j) : Vec{}; });
  for (Index j = lanes.first; j < lanes.last; ++j) mass += magnitude(faded[j]);
  for (int d = 0; d < V; d += ROWS)
    multiply<ROWS>({lane_of(v + d, lanes.first), LANES, 1}, faded + lanes.first, lanes.size(),
                   [&](int r, int, Vec x) { read[d + r] += x; });
  return mass;
}

// after = keep · before + gain · the decayed sum of k vᵀ. `after` may be `before`.
template <int K, int V>
void write_tile(const Decay& decay, Lanes lanes, const Vec* k, const Vec* v, Real keep,
                const Real* before, Real gain, Real* after) {
  constexpr int VECTORS = V / LANES, ACROSS = VECTORS % 3 ? 2 : 3, ROWS = REGISTERS / 4;
  Vec values[LANES][VECTORS], keys[K];
  from_tiles(v, V, lane_of(values[0], 0), V, LANES);
  for (int c = 0; c < K; ++c) keys[c] = k[c] * (gain * decay.until_end(lanes));
  for (int c = 0; c < K; c += ROWS)
    for (int d = 0; d < VECTORS; d += ACROSS) {
      const auto finish = [&](int r, int t, Vec x) {
        const Index at = (c + r) * V + (d + t) * LANES;
        store(after + at, keep * load(before + at) + x);
      };
      multiply<ROWS, ACROSS>({lane_of(keys + c, lanes.first), LANES, 1},
                             values[lanes.first] + d, lanes.size(), finish, 1, VECTORS);
    }
}

// The score mass takes the absolute value of each score, so no state can sum it up: a query has to
// meet the earlier keys themselves. It stops where all that remain are too faded to change the sum.
class EarlierKeys {
 public:
  void clear() { tiles.clear(); }

  // `k` must outlive this object's use.
  void add(const Decay& decay, Lanes lanes, const Vec* k) {
    const Vec left = decay.until_end(lanes);
    const Real own = sum(lanes.choose(root(sum_of_squares<KEY_WIDTH>(k)) * left, Vec{}));
    const Real older = tiles.empty() ? 0 : tiles.back().bound * decay.power[lanes.size()];
    tiles.push_back({k, lanes, own + older});
  }

  // Σ_j |q · k_j|, each faded to the last key that was added.
  Vec mass(const Decay& decay, Lanes lanes, const Vec* q) const {
    constexpr Real NEGLIGIBLE = std::numeric_limits<Real>::epsilon() / 4;
    const Vec length = lanes.choose(root(sum_of_squares<KEY_WIDTH>(q)), Vec{});
    Vec mass = {};
    double fade = 1;
    for (auto tile = tiles.rbegin(); tile != tiles.rend(); ++tile) {
      const Vec most = length * Real(fade * tile->bound);
      if (sum(most > NEGLIGIBLE * mass ? splat(1) : Vec{}) == 0) break;
      const Real* left = decay.falling + LANES - tile->lanes.last;
      const Lanes keys = tile->lanes;
      Vec part[2] = {};
      scores<KEY_WIDTH>(q, tile->k, [&](int j, Vec s) {
        if (j >= keys.first && j < keys.last) part[j % 2] += left[j] * magnitude(s);
      });
      mass += Real(fade) * (part[0] + part[1]);
      fade *= decay.power[keys.size()];
    }
    return mass;
  }

 private:
  struct Tile {
    const Vec* k;
    Lanes lanes;
    Real bound;  // the decayed sum of the lengths of these keys and all before them
  };
  std::vector<Tile> tiles;
};
