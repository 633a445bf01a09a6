// One branch through any number of layers in one call, for when no gradient is needed.
//
// The tokens of all rows are packed end to end into tiles. A layer takes them in waves that fit the
// cache, each in three stages: prepare (by tile), remember (by head) and finish (by tile).

#include "bank.h"
#include "maps.h"

namespace {

constexpr int MOST_READS = 3;
constexpr Index FEW_TOKENS = 4;  // up to here, single tokens beat a tile that is mostly padding

// In the order of `weight_names` in cells.py.
struct Weights {
  Affine memory_norm, mlp_norm, mlp_up, mlp_down;
  Shock memory_in, memory_out, mlp_in, mlp_out;
  const Real *key, *value, *lift, *meta_query, *meta_key, *reduction, *output, *read[MOST_READS];
};

struct Call {
  Index threads, batch, tokens, reads;
  bool parallel, rescaled;
  const Real *state[MOST_READS], *count[MOST_READS];  // [layers, batch, 8, ...], the active first
  Real *new_state, *new_count;
};

// The tokens of one row in one tile.
struct Run {
  Index row;
  Lanes lanes;
  bool opens_row;
};

template <typename T, int CHANNELS>
struct Tiles {
  std::vector<T> data;

  explicit Tiles(Index count) : data(count * CHANNELS) {}
  T* operator[](Index tile) { return data.data() + tile * CHANNELS; }
};

template <typename T>
struct Branch : Call {
  const Index tiles = ceil_div(tokens, TOKENS<T>);
  const Index waves = TOKENS<T> > 1 ? ceil_div(tiles, SPAN * threads) : 1;
  const Index slots = ceil_div(tiles, waves);
  // By tile:
  std::vector<std::vector<Run>> runs{size_t(tiles)};
  std::vector<Turn<T>> turns{size_t(tiles)};
  Tiles<T, WIDTH> x{tiles}, k{tiles};
  // By slot, a tile's place in its wave. q and read hold the slots of one bank after another.
  Tiles<T, WIDTH> u{slots}, q{reads * slots};
  Tiles<T, READ_WIDTH> v{slots}, read{reads * slots};
  Tiles<T, META_WIDTH> query{slots}, meta_keys{reads * slots};
  Tiles<T, MLP_WIDTH> hidden{slots};
  EarlierKeys earlier[HEADS];

  Index layer = 0, start = 0;  // `start` is the wave's first tile

  Branch(const Call& call, const Index* lengths, const Index* positions) : Call(call) {
    for (Index row = 0, token = 0; row < batch; ++row)
      for (Index done = 0; done < lengths[row]; ++done, ++token) {
        const Index tile = token / TOKENS<T>, lane = token % TOKENS<T>;
        if (done == 0 || lane == 0) runs[tile].push_back({row, {lane, lane}, done == 0});
        ++runs[tile].back().lanes.last;
        turns[tile].set(lane, positions[token]);
      }
  }

  Index head_of(Index row, int head) const { return (layer * batch + row) * HEADS + head; }

  void prepare(const Weights& w, Index team, Index first, Index last) {
    for (Index slot = first; slot < last; ++slot) {
      const Index tile = start + slot;
      shocked_norm(x[tile], w.memory_norm, w.memory_in, u[slot]);
      butterfly(u[slot], w.key, k[tile]);
      turns[tile].rotate(k[tile], Real(1 / std::sqrt(double(KEY_WIDTH))));
      butterfly(u[slot], w.value, q[slot]);
      lift(q[slot], w.lift, rescaled, v[slot]);
    }
    for (Index bank = 0; bank < reads; ++bank) {
      dense(team, w.read[bank], nullptr, u[first], q[bank * slots + first], WIDTH, WIDTH,
            last - first);
      for (Index slot = first; slot < last; ++slot)
        turns[start + slot].rotate(q[bank * slots + slot]);
    }
    if (reads > 1)
      dense(team, w.meta_query, nullptr, u[first], query[first], WIDTH, META_WIDTH, last - first);
  }

  void remember(int head, Index slot, const Run& run) {
    const Index at = head_of(run.row, head), key = head * KEY_WIDTH, value = head * VALUE_WIDTH;
    const Write bank = {(run.opens_row ? state[0] : new_state) + at * HEAD_STATE,
                        (run.opens_row ? count[0] : new_count)[at], new_state + at * HEAD_STATE};
    if (run.opens_row) earlier[head].clear();
    retain(DECAYS[head], run.lanes, q[slot] + key, k[start + slot] + key, v[slot] + value, bank,
           parallel ? earlier + head : nullptr, read[slot] + value);
    new_count[at] = bank.new_count(DECAYS[head], run.lanes.size());
    for (Index frozen = 1; frozen < reads; ++frozen)
      read_frozen(run.lanes, q[frozen * slots + slot] + key, state[frozen] + at * HEAD_STATE,
                  read[frozen * slots + slot] + value);
  }

  // Leaves the mixture in place of the active bank's read.
  void select(Index slot) {
    T share[MOST_READS], best = {}, whole = {};
    for (Index bank = 0; bank < reads; ++bank) {
      const T *key = meta_keys[bank * slots + slot], *wanted = query[slot];
      share[bank] = total<META_WIDTH>([&](int c) { return wanted[c] * key[c]; }) /
                    Real(std::sqrt(double(META_WIDTH)));
      for (const Run& run : runs[start + slot])
        if (bank && count[bank][head_of(run.row, 0)] == 0)
          std::fill_n(lane_of(share + bank, run.lanes.first), run.lanes.size(), -INFINITY);
      best = bank ? (share[bank] > best ? share[bank] : best) : share[0];
    }
    for (Index bank = 0; bank < reads; ++bank)
      whole += share[bank] = exponential(share[bank] - best);
    for (Index bank = 0; bank < reads; ++bank) {
      T *mixture = read[slot], *normed = read[bank * slots + slot], part = share[bank] / whole;
      for (int c = 0; c < READ_WIDTH; ++c)
        mixture[c] = (bank ? mixture[c] : T{}) + part * normed[c];
    }
  }

  void finish(const Weights& w, Index team, Index first, Index last) {
    const Index size = last - first;
    for (Index at = first; at < reads * slots; at += slots) {
      for (Index i = 0; i < size; ++i) head_norm(read[at + i]);
      if (reads > 1)
        dense(team, w.meta_key, nullptr, read[at], meta_keys[at], READ_WIDTH, META_WIDTH, size);
    }
    for (Index slot = first; slot < last; ++slot) {
      if (reads > 1) select(slot);
      reduce(read[slot], w.reduction, u[slot]);
      butterfly(u[slot], w.output, u[slot]);
      add_shocked(x[start + slot], u[slot], w.memory_out);
      shocked_norm(x[start + slot], w.mlp_norm, w.mlp_in, u[slot]);
    }
    dense(team, w.mlp_up.weight, w.mlp_up.bias, u[first], hidden[first], WIDTH, MLP_WIDTH, size);
    gelu(lane_of(hidden[first], 0), size * MLP_WIDTH * TOKENS<T>);
    dense(team, w.mlp_down.weight, w.mlp_down.bias, hidden[first], u[first], MLP_WIDTH, WIDTH,
          size);
    for (Index slot = first; slot < last; ++slot) add_shocked(x[start + slot], u[slot], w.mlp_out);
  }

  void run_wave(const Weights& w, Index size, bool banks_only) {
    // With too few tiles to go round, the threads share each matrix instead.
    const bool by_tile = TOKENS<T> > 1 && size >= threads;
    const Index outer = by_tile ? threads : 1, team = by_tile ? 1 : threads;
    constexpr Index TILE_COST = WIDTH * WIDTH * TOKENS<T>;
    parallel_for(outer, size, TILE_COST, [&](Index a, Index b) { prepare(w, team, a, b); });
    parallel_for(threads, HEADS, 4 * HEAD_STATE * size * TOKENS<T>, [&](Index first, Index last) {
      for (Index item = first; item < last; ++item) {
        // Slow heads look further back for their score mass, so each is paired with a fast one.
        const int head = item % 2 ? HEADS - 1 - item / 2 : item / 2;
        for (Index slot = 0; slot < size; ++slot)
          for (const Run& run : runs[start + slot]) remember(head, slot, run);
      }
    });
    if (!banks_only)
      parallel_for(outer, size, TILE_COST, [&](Index a, Index b) { finish(w, team, a, b); });
  }

  void run(Real* stream, const Weights* weights, Index layers, bool banks_only) {
    if constexpr (TOKENS<T> > 1) to_tiles(stream, WIDTH, tokens, WIDTH, x[0]);
    else std::copy_n(stream, tokens * WIDTH, x[0]);
    for (layer = 0; layer < layers; ++layer)
      for (Index wave = 0; wave < waves; ++wave) {
        start = tiles * wave / waves;
        run_wave(weights[layer], tiles * (wave + 1) / waves - start,
                 banks_only && layer == layers - 1);
      }
    if constexpr (TOKENS<T> > 1) from_tiles(x[0], WIDTH, stream, WIDTH, tokens);
    else std::copy_n(x[0], tokens * WIDTH, stream);
  }
};

void copy_idle_rows(const Call& call, const Index* lengths, Index layers) {
  for (Index row = 0; row < layers * call.batch; ++row)
    if (lengths[row % call.batch] == 0) {
      const Index at = row * HEADS;
      std::copy_n(call.count[0] + at, HEADS, call.new_count + at);
      std::copy_n(call.state[0] + at * HEAD_STATE, HEADS * HEAD_STATE,
                  call.new_state + at * HEAD_STATE);
    }
}

}  // namespace

// `stream` [tokens, 256] changes in place. With `banks_only` it is left part way through the last
// layer. A frozen bank that the branch does not have is null.
KERNEL run_cells(Index threads, Real* stream, const Weights* weights, const Index* lengths,
                 const Index* positions, Real* new_state, Real* new_count, const Real* state,
                 const Real* count, const Real* state_1, const Real* count_1, const Real* state_2,
                 const Real* count_2, Index layers, Index batch, Index tokens, Index parallel,
                 Index rescaled, Index banks_only) {
  const Call call = {threads,
                     batch,
                     tokens,
                     1 + !!state_1 + !!state_2,
                     !!parallel,
                     !!rescaled,
                     {state, state_1, state_2},
                     {count, count_1, count_2},
                     new_state,
                     new_count};
  copy_idle_rows(call, lengths, layers);
  if (tokens == 0) return 0;
  return guarded([&] {
    if (parallel || tokens > FEW_TOKENS)
      Branch<Vec>(call, lengths, positions).run(stream, weights, layers, banks_only);
    else Branch<Real>(call, lengths, positions).run(stream, weights, layers, banks_only);
  });
}
