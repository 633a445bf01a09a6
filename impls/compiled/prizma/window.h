// Sliding-window attention for one head. k and v have `past` rows before the first query's own.
#pragma once

#include "grid.h"

class Window {
 public:
  Window(Index length, Index past, Index width, Index reach)
      : length(length),
        past(past),
        width(width),
        reach(std::min(reach, past + length)),
        score_scale(1 / std::sqrt(double(width))),
        weights(length > FEW_QUERIES ? most_keys() * LANES : this->reach) {}

  // For a shorter row. Neither number may be above the constructor's.
  void resize(Index queries, Index earlier) { length = queries, past = earlier; }

  // ADDS adds the reads to out.
  template <bool ADDS = false>
  void forward(const Real* q, const Real* k, const Real* v, Real* out) {
    if (length <= FEW_QUERIES) {
      for (Index t = 0; t < length; ++t) {
        const auto [at, count] = visible(t);
        softmax(q + t * width, k + at * width, count);
        mix<ADDS>(weights, v + at * width, count, width, out + t * width);
      }
      return;
    }
    const Buffer tile(width * LANES);
    for (Index t = 0; t < length; t += LANES) {
      const Group group = group_at(t);
      softmax(group, q, k, tile.vectors(), weights.vectors());
      mix_by_query<ADDS>(group, weights, v, out);
    }
  }

  // Adds to the three gradients.
  void backward(const Real* d_out, const Real* q, const Real* k, const Real* v, Real* d_q,
                Real* d_k, Real* d_v) const {
    const Buffer tile(width * LANES), shares(most_keys() * LANES), d_scores(most_keys() * LANES);
    Vec *const share = shares.vectors(), *const d = d_scores.vectors();
    for (Index t = 0; t < length; t += LANES) {
      const Group group = group_at(t);
      softmax(group, q, k, tile.vectors(), share);
      all_dots(group, d_out, v, tile.vectors(), d);
      Vec mean = {};
      for (Index j = 0; j < group.keys; ++j) mean += where_seen(group, j, share[j] * d[j], 0);
      for (Index j = 0; j < group.keys; ++j) d[j] = share[j] * (d[j] - mean) * score_scale;
      mix_by_query<true>(group, d_scores, k, d_q);
      add_by_key(group, d_scores, q, d_k);
      add_by_key(group, shares, d_out, d_v);
    }
  }

 private:
  static constexpr Index FEW_QUERIES = LANES / 4;  // up to here, a tile is mostly padding
  Index length, past;
  const Index width, reach;
  const Real score_scale;
  const Buffer weights;

  // Up to LANES queries side by side, and all the keys that any of them sees. An array for a group
  // has a vector for each key. No sum takes a pair that is out of sight, so a NaN stays in reach.
  struct Group {
    Index first, queries, oldest, keys;
  };

  Index most_keys() const { return reach + LANES; }

  // The first row that query t sees, and how many it sees.
  std::pair<Index, Index> visible(Index t) const {
    const Index count = std::min(reach, past + t + 1);
    return {past + t + 1 - count, count};
  }

  Group group_at(Index t) const {
    const Index queries = std::min(LANES, length - t), oldest = visible(t).first;
    return {t, queries, oldest, past + t + queries - oldest};
  }

  // The lanes [first, last) whose queries see the group's key j.
  INLINE std::pair<Index, Index> seeing(Group group, Index j) const {
    const Index own = group.oldest + j - past - group.first;
    return {std::max<Index>(own, 0), std::min(own + reach, group.queries)};
  }

  INLINE Vec where_seen(Group group, Index j, Vec x, Real otherwise) const {
    const auto [first, last] = seeing(group, j);
    const Vec lane = lane_numbers();
    return (lane >= Real(first)) & (lane < Real(last)) ? x : splat(otherwise);
  }

  // out[j] = row j of the keys' side, times each of the group's rows of the queries' side.
  void all_dots(Group group, const Real* by_query, const Real* by_key, Vec* tile, Vec* out) const {
    constexpr int ROWS = 8;
    to_tiles(by_query + group.first * width, width, group.queries, width, tile);
    for (Index j = 0; j < group.keys; j += ROWS) {
      const auto finish = [&](int r, int, Vec x) {
        if (j + r < group.keys) out[j + r] = x;
      };
      const Matrix rows{by_key + (group.oldest + j) * width, width, 1};
      multiply<ROWS>(rows, tile, width, finish, 0, 1, NoFetch(), group.keys - j);
    }
  }

  void softmax(Group group, const Real* q, const Real* k, Vec* tile, Vec* out) const {
    all_dots(group, q, k, tile, out);
    Vec top = splat(-INFINITY), total = {};
    for (Index j = 0; j < group.keys; ++j)
      top = larger(top, where_seen(group, j, out[j], -INFINITY));
    for (Index j = 0; j < group.keys; ++j)
      total += out[j] = where_seen(group, j, exp((out[j] - top) * score_scale), 0);
    const Vec share = 1 / total;
    for (Index j = 0; j < group.keys; ++j) out[j] *= share;
  }

  // Each query's row of out is the sum, by its `factors`, of the rows that it sees.
  template <bool ADDS>
  void mix_by_query(Group group, const Real* factors, const Real* rows, Real* out) const {
    for (Index lane = 0, t = group.first; lane < group.queries; ++lane, ++t) {
      const auto [at, count] = visible(t);
      mix<ADDS>(factors + (at - group.oldest) * LANES + lane, rows + at * width, count, width,
                out + t * width, LANES);
    }
  }

  // Each key's row of out gains the sum, by its `factors`, of the rows whose queries see it.
  void add_by_key(Group group, const Real* factors, const Real* rows, Real* out) const {
    for (Index j = 0; j < group.keys; ++j) {
      const auto [first, last] = seeing(group, j);
      mix<true>(factors + j * LANES + first, rows + (group.first + first) * width, last - first,
                width, out + (group.oldest + j) * width);
    }
  }

  // One query alone, with its keys side by side.
  void softmax(const Real* query, const Real* keys, Index count) {
    dots(query, keys, width, count, width, weights);  // spare lanes repeat the last score
    Vec tops = load(weights), total = {};
    for (Index i = LANES; i < count; i += LANES) tops = larger(tops, load(weights + i));
    const Real top = largest(tops);
    for (Index i = 0; i < count; i += LANES) {
      const Vec power = exp((load(weights + i) - top) * score_scale);
      store(weights + i, power);
      total += lane_numbers() < Real(count - i) ? power : Vec{};
    }
    const Real share = 1 / sum(total);
    for (Index i = 0; i < count; i += LANES) store(weights + i, load(weights + i) * share);
  }

  static INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

  template <int STEP = LANES / 2>
  static INLINE Real largest(Vec x) {
    Vec other = x;
    exchange<STEP>(x, other, std::make_index_sequence<LANES>());
    if constexpr (STEP > 1) return largest<STEP / 2>(larger(x, other));
    return larger(x, other)[0];
  }
};
