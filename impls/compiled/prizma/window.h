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
        weights(this->reach),
        d_scores(this->reach) {}

  // For a shorter row. Neither number may be above the constructor's.
  void resize(Index queries, Index earlier) { length = queries, past = earlier; }

  void forward(const Real* q, const Real* k, const Real* v, Real* out) {
    for (Index t = 0; t < length; ++t) {
      const auto [at, count] = visible(t);
      softmax(q + t * width, k + at, count);
      mix(weights, v + at, count, width, out + t * width);
    }
  }

  void backward(const Real* d_out, const Real* q, const Real* k, const Real* v, Real* d_q,
                Real* d_k, Real* d_v) {
    std::fill_n(d_k, (past + length) * width, 0);
    std::fill_n(d_v, (past + length) * width, 0);
    for (Index t = 0; t < length; ++t, q += width, d_out += width) {
      const auto [at, count] = visible(t);
      softmax(q, k + at, count);
      dots(d_out, v + at, width, count, width, d_scores);
      const Real mean = dot(weights, d_scores, count);
      for (Index i = 0; i < count; i += LANES)
        store(d_scores + i, load(weights + i) * (load(d_scores + i) - mean) * score_scale);
      mix(d_scores, k + at, count, width, d_q + t * width);
      for (Index i = 0; i < count; ++i) {
        add_scaled(d_k + at + i * width, d_scores[i], q, width);
        add_scaled(d_v + at + i * width, weights[i], d_out, width);
      }
    }
  }

 private:
  Index length, past;
  const Index width, reach;
  const Real score_scale;
  const Buffer weights, d_scores;

  // Where the rows that query t sees begin, and how many they are.
  std::pair<Index, Index> visible(Index t) const {
    const Index count = std::min(reach, past + t + 1);
    return {(past + t + 1 - count) * width, count};
  }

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
