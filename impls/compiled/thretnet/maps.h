// The maps that act on each position alone. docs/reference/thretnet.md has their equations.
#pragma once

#include "lanes.h"

constexpr Real NORM_EPSILON = 1e-5, LIFT_EPSILON = 1e-12;
constexpr int STRIDES[STAGES] = {1, 4, 16, 64, 16, 4, 1}, STAGE_SIZE = GROUPS * 16;
constexpr int PAIRS = KEY_WIDTH / 2;

struct Affine {
  const Real *weight, *bias;
};

struct Shock {
  const Real *offset, *scale;

  template <typename T>
  INLINE T operator()(T x, int channel) const {
    return (x + offset[channel]) * (1 + scale[channel]);
  }
};

template <typename T>
void shocked_norm(const T* x, Affine norm, Shock shock, T* out) {
  const T mean = total<WIDTH>([&](int c) { return x[c]; }) / WIDTH;
  const T variance = total<WIDTH>([&](int c) { return (x[c] - mean) * (x[c] - mean); }) / WIDTH;
  const T factor = 1 / root(variance + NORM_EPSILON);
  BY_CHANNEL for (int c = 0; c < WIDTH; ++c)
    out[c] = shock((x[c] - mean) * factor * norm.weight[c] + norm.bias[c], c);
}

template <typename T>
void add_shocked(T* x, const T* change, Shock shock) {
  BY_CHANNEL for (int c = 0; c < WIDTH; ++c) x[c] += shock(change[c], c);
}

// The first of a group's four channels.
INLINE int first_member(int group, int stride) { return group + 3 * (group & -stride); }

// out may be x. TRANSPOSED applies each group's matrix transposed, for the backward pass.
template <bool TRANSPOSED = false, typename T>
void stage(const T* x, const Real* delta, int stride, T* out) {
  for (int group = 0; group < GROUPS; ++group, delta += 16) {
    const int at = first_member(group, stride);
    T four[4];
    UNROLLED for (int b = 0; b < 4; ++b)
      four[b] = x[at + b * stride];
    UNROLLED for (int a = 0; a < 4; ++a) {
      T mixed = four[a];
      UNROLLED for (int b = 0; b < 4; ++b)
        mixed += delta[TRANSPOSED ? 4 * b + a : 4 * a + b] * four[b];
      out[at + a * stride] = mixed;
    }
  }
}

typedef Real Quad __attribute__((vector_size(4 * sizeof(Real))));

INLINE void transpose_quads(Quad* x) {
  constexpr auto FOUR = std::make_index_sequence<4>();
  exchange<2>(x[0], x[2], FOUR), exchange<2>(x[1], x[3], FOUR);
  exchange<1>(x[0], x[1], FOUR), exchange<1>(x[2], x[3], FOUR);
}

// A single token has no neighbours to fill a vector with, so it takes four groups side by side.
inline void stage(const Real* x, const Real* delta, int stride, Real* out) {
  const int step = std::max(stride, 4);
  for (int group = 0; group < GROUPS; group += 4, delta += 64) {
    const int at = first_member(group, stride);
    Quad four[4], mixed[4];
    UNROLLED for (int b = 0; b < 4; ++b)
      std::memcpy(four + b, x + at + b * step, sizeof(Quad));
    if (stride == 1) transpose_quads(four);
    UNROLLED for (int a = 0; a < 4; ++a) {
      Quad row[4];
      UNROLLED for (int n = 0; n < 4; ++n)
        std::memcpy(row + n, delta + 16 * n + 4 * a, sizeof(Quad));
      __builtin_prefetch(delta + 16 * a + STAGE_SIZE);
      transpose_quads(row);
      mixed[a] = four[a];
      UNROLLED for (int b = 0; b < 4; ++b)
        mixed[a] += row[b] * four[b];
    }
    if (stride == 1) transpose_quads(mixed);
    UNROLLED for (int a = 0; a < 4; ++a)
      std::memcpy(out + at + a * step, mixed + a, sizeof(Quad));
  }
}

template <typename T>
void butterfly(const T* x, const Real* delta, T* out) {
  for (int n = 0; n < STAGES; ++n) stage(n ? out : x, delta + n * STAGE_SIZE, STRIDES[n], out);
}

struct Tables {
  Real lift[6][4];
  double frequency[PAIRS];

  Tables() {
    for (int p = 0; p < 6; ++p)
      for (int f = 0; f < 4; ++f)
        lift[p][f] = std::sqrt((f ? 2.0 : 1.0) / 6) * std::cos(M_PI * (p + 0.5) * f / 6);
    for (int i = 0; i < PAIRS; ++i) frequency[i] = std::pow(10000.0, -double(i) / PAIRS);
  }
};
static const Tables TABLES;

template <typename T>
void lift(const T* x, const Real* delta, bool rescaled, T* out) {
  for (int group = 0; group < GROUPS; ++group, x += 4, delta += 24, out += 6) {
    T six[6] = {}, found = {};
    UNROLLED for (int p = 0; p < 6; ++p) {
      UNROLLED for (int f = 0; f < 4; ++f)
        six[p] += (TABLES.lift[p][f] + delta[4 * p + f]) * x[f];
      found += six[p] * six[p];
    }
    const T factor =
        rescaled ? root((sum_of_squares<4>(x) + LIFT_EPSILON) / (found + LIFT_EPSILON)) : T{} + 1;
    UNROLLED for (int p = 0; p < 6; ++p)
      out[p] = six[p] * factor;
  }
}

template <typename T>
void reduce(const T* x, const Real* delta, T* out) {
  for (int group = 0; group < GROUPS; ++group, x += 6, delta += 24, out += 4) UNROLLED
    for (int f = 0; f < 4; ++f) {
      T sum = {};
      UNROLLED for (int p = 0; p < 6; ++p)
        sum += (TABLES.lift[p][f] + delta[6 * f + p]) * x[p];
      out[f] = sum;
    }
}

template <typename T>
struct Turn {
  T cos[PAIRS] = {}, sin[PAIRS] = {};

  void set(Index lane, Index position) {
    for (int i = 0; i < PAIRS; ++i) {
      *lane_of(cos + i, lane) = std::cos(position * TABLES.frequency[i]);
      *lane_of(sin + i, lane) = std::sin(position * TABLES.frequency[i]);
    }
  }

  void rotate(T* x, Real factor = 1) const {
    for (int head = 0; head < HEADS; ++head)
      for (int i = 0; i < PAIRS; ++i, x += 2) {
        const T even = x[0] * factor, odd = x[1] * factor;
        x[0] = even * cos[i] - odd * sin[i];
        x[1] = even * sin[i] + odd * cos[i];
      }
  }
};

template <typename T>
void head_norm(T* read) {
  for (int head = 0; head < HEADS; ++head, read += VALUE_WIDTH) {
    const T factor = 1 / root(sum_of_squares<VALUE_WIDTH>(read) / VALUE_WIDTH + NORM_EPSILON);
    for (int c = 0; c < VALUE_WIDTH; ++c) read[c] *= factor;
  }
}

// ½ a (1 + tanh y) is a sigmoid(2 y). `size` is a multiple of LANES.
inline void gelu(Real* x, Index size) {
  constexpr double SLOPE = 1.5957691216057308;  // 2 sqrt(2 / π)
  for (Index i = 0; i < size; i += LANES) {
    const Vec a = load(x + i);
    store(x + i, a / (1 + exp(a * (Real(-SLOPE) + Real(-SLOPE * 0.044715) * a * a))));
  }
}
