// The parts of a cell one at a time, for training and for grading each alone.

#include "maps.h"
#include "retention.h"

KERNEL butterfly_forward(Index threads, const Real* x, const Real* delta, Real* out, Index rows) {
  const Index cost = STAGES * STAGE_SIZE * LANES;
  return parallel_for(threads, ceil_div(rows, LANES), cost, [&](Index first, Index last) {
    Vec tile[WIDTH];
    for (Index row = first * LANES; row < last * LANES; row += LANES) {
      const Index count = std::min(LANES, rows - row);
      to_tiles(x + row * WIDTH, WIDTH, count, WIDTH, tile);
      butterfly(tile, delta, tile);
      from_tiles(tile, WIDTH, out + row * WIDTH, WIDTH, count);
    }
  });
}

// Adds the gradient of one stage's delta, given the stage's input and its output's gradient.
static void add_stage_gradient(const Vec* x, const Vec* d_out, int stride, Real* d_delta) {
  for (int group = 0; group < GROUPS; ++group, d_delta += 16) {
    const int at = first_member(group, stride);
    Vec products[16];
    UNROLLED for (int i = 0; i < 16; ++i)
      products[i] = d_out[at + i / 4 * stride] * x[at + i % 4 * stride];
    UNROLLED for (int i = 0; i < 16; i += LANES)
      store(d_delta + i, load(d_delta + i) + sums(products + i));
  }
}

// d_delta starts at zero, and has one partial sum for each `rows_per_sum` rows.
KERNEL butterfly_backward(Index threads, const Real* d_out, const Real* x, const Real* delta,
                          Real* d_x, Real* d_delta, Index rows, Index rows_per_sum) {
  const Index cost = 3 * STAGES * STAGE_SIZE * rows_per_sum;
  return parallel_for(threads, ceil_div(rows, rows_per_sum), cost, [&](Index first, Index last) {
    std::vector<Vec> inputs(STAGES * WIDTH), gradient(WIDTH);
    for (Index row = first * rows_per_sum; row < std::min(last * rows_per_sum, rows);
         row += LANES) {
      const Index count = std::min(LANES, rows - row);
      to_tiles(x + row * WIDTH, WIDTH, count, WIDTH, inputs.data());
      for (int n = 0; n + 1 < STAGES; ++n)
        stage(&inputs[n * WIDTH], delta + n * STAGE_SIZE, STRIDES[n], &inputs[(n + 1) * WIDTH]);
      to_tiles(d_out + row * WIDTH, WIDTH, count, WIDTH, gradient.data());
      for (int n = STAGES - 1; n >= 0; --n) {
        add_stage_gradient(&inputs[n * WIDTH], gradient.data(), STRIDES[n],
                           d_delta + (row / rows_per_sum * STAGES + n) * STAGE_SIZE);
        stage<true>(gradient.data(), delta + n * STAGE_SIZE, STRIDES[n], gradient.data());
      }
      from_tiles(gradient.data(), WIDTH, d_x + row * WIDTH, WIDTH, count);
    }
  });
}

// The decayed sum of each [length, K or V] head. `way` is 1, or -1 to run from the last token back.
// `mass` [heads, length] gets the sum of the absolute decayed scores; it may be null.
template <int K, int V>
static int scan(Index threads, const Real* q, const Real* k, const Real* v, Real* out, Real* mass,
                Index heads, Index length, Index way) {
  return parallel_for(threads, heads, 3 * length * K * V, [&](Index first, Index last) {
    std::vector<Vec> kept_keys((mass ? ceil_div(length, LANES) : 1) * K);
    for (Index head = first; head < last; ++head) {
      const Decay& decay = DECAYS[head % HEADS];
      EarlierKeys earlier;
      Real state[K * V] = {};
      for (Index t = 0; t < length; t += LANES) {
        const Lanes lanes = {0, std::min(LANES, length - t)};
        const Index at = head * length + (way > 0 ? t : length - 1 - t);
        Vec queries[K], *keys = &kept_keys[mass ? t / LANES * K : 0], values[V], read[V];
        to_tiles(q + at * K, way * K, lanes.last, K, queries);
        to_tiles(k + at * K, way * K, lanes.last, K, keys);
        to_tiles(v + at * V, way * V, lanes.last, V, values);
        read_state<K, V>(queries, state, decay.since(-1), read);
        const Vec near = read_tile<K, V>(decay, lanes, queries, keys, values, read);
        write_tile<K, V>(decay, lanes, keys, values, decay.power[lanes.last], state, 1, state);
        from_tiles(read, V, out + at * V, way * V, lanes.last);
        if (!mass) continue;
        store(mass + at, near + decay.since(-1) * earlier.mass(decay, lanes, queries), lanes.last);
        earlier.add(decay, lanes, keys);
      }
    }
  });
}

KERNEL decayed_sum_forward(Index threads, const Real* q, const Real* k, const Real* v, Real* out,
                           Real* mass, Index heads, Index length) {
  return scan<KEY_WIDTH, VALUE_WIDTH>(threads, q, k, v, out, mass, heads, length, 1);
}

// Each gradient is itself a decayed sum, of the other three tensors.
KERNEL decayed_sum_backward(Index threads, const Real* d_out, const Real* q, const Real* k,
                            const Real* v, Real* d_q, Real* d_k, Real* d_v, Index heads,
                            Index length) {
  return scan<VALUE_WIDTH, KEY_WIDTH>(threads, d_out, v, k, d_q, nullptr, heads, length, 1) |
         scan<VALUE_WIDTH, KEY_WIDTH>(threads, v, d_out, q, d_k, nullptr, heads, length, -1) |
         scan<KEY_WIDTH, VALUE_WIDTH>(threads, k, q, d_out, d_v, nullptr, heads, length, -1);
}
