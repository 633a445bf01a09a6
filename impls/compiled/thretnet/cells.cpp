// One branch through any number of layers in one call, for when no gradient is needed.
//
// The tokens of all rows are packed end to end into tiles. A layer takes them in waves that fit the
// cache, each in three stages: prepare (by tile), remember (by head) and finish (by tile).

#include "bank.h"
#include "maps.h"

namespace {

constexpr int MOST_READS = 3;
constexpr Index FEW_TOKENS = 4;  // up to here, single tokens beat a tile that is mostly padding

// These two are in the order of `_layer_names` and `_end_names` in cells.py.
struct Weights {
  Affine memory_norm, mlp_norm, mlp_up, mlp_down;
  Shock memory_in, memory_out, mlp_in, mlp_out;
  const Real *key, *value, *lift, *meta_query, *meta_key, *reduction, *output, *read[];
};

struct Ends {
  Shock vocab_in, vocab_out;
  Affine norm;
  const Real *classifier, *class_table, *head;
};

// As cells.py packs it. `classes` is 0 if the weights have no Ends.
struct Call {
  Index region, reads, layers, rescaled, vocab, classes, direction, batch, length, parallel;
  struct {
    Real *state, *count;  // [layers, batch, 8, ...]
  } written, banks[MOST_READS];  // the active bank is first

  Index layer_bytes() const { return sizeof(Weights) + reads * sizeof(Real*); }
};

// One thread reads these while the others wait, and each would be a cache miss of its own.
void fetch_small_weights(const Weights& w) {
  for (const Real* row : {w.memory_norm.weight, w.memory_norm.bias, w.memory_in.offset,
                          w.memory_in.scale, w.memory_out.offset, w.memory_out.scale,
                          w.mlp_norm.weight, w.mlp_norm.bias, w.mlp_in.offset, w.mlp_in.scale,
                          w.mlp_out.offset, w.mlp_out.scale, w.reduction, w.output})
    for (Index c = 0; c < WIDTH; c += 64 / sizeof(Real)) __builtin_prefetch(row + c, 0, 2);
}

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
  const Index threads, tokens;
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

  Branch(Index threads, const Call& call, const std::vector<Index>& places, const Index* positions)
      : Call(call), threads(threads), tokens(places.size()) {
    for (Index token = 0; token < tokens; ++token) {
      const Index tile = token / TOKENS<T>, lane = token % TOKENS<T>, row = places[token] / length;
      const bool opens_row = token == 0 || places[token - 1] / length != row;
      if (opens_row || lane == 0) runs[tile].push_back({row, {lane, lane}, opens_row});
      ++runs[tile].back().lanes.last;
      turns[tile].set(lane, positions[places[token]]);
    }
  }

  Index head_of(Index row, int head) const { return (layer * batch + row) * HEADS + head; }

  // Job 0 makes the keys and job 1 the values. Job n also makes the queries of bank n.
  void prepare(const Weights& w, Index team, Index first, Index last) {
    const Index size = last - first;
    for (Index slot = first; slot < last; ++slot)
      shocked_norm(x[start + slot], w.memory_norm, w.memory_in, u[slot]);
    for_each(team, std::max<Index>(reads, 2), WIDTH * WIDTH, [&](Index job) {
      if (job < reads)
        dense(1, w.read[job], nullptr, u[first], q[job * slots + first], WIDTH, WIDTH, size);
      if (job == 0 && reads > 1)
        dense(1, w.meta_query, nullptr, u[first], query[first], WIDTH, META_WIDTH, size);
      for (Index slot = first, tile = start + first; slot < last; ++slot, ++tile) {
        if (job < reads) turns[tile].rotate(q[job * slots + slot]);
        if (job == 0) {
          butterfly(u[slot], w.key, k[tile]);
          turns[tile].rotate(k[tile], Real(1 / std::sqrt(double(KEY_WIDTH))));
        } else if (job == 1) {
          butterfly(u[slot], w.value, read[slot]);  // which is free until `remember`
          lift(read[slot], w.lift, rescaled, v[slot]);
        }
      }
    });
  }

  void remember(int head, Index slot, const Run& run) {
    const Index at = head_of(run.row, head), key = head * KEY_WIDTH, value = head * VALUE_WIDTH;
    const auto from = run.opens_row ? banks[0] : written;
    const Write bank = {from.state + at * HEAD_STATE, from.count[at],
                        written.state + at * HEAD_STATE};
    if (run.opens_row) earlier[head].clear();
    retain(DECAYS[head], run.lanes, q[slot] + key, k[start + slot] + key, v[slot] + value, bank,
           parallel ? earlier + head : nullptr, read[slot] + value);
    written.count[at] = bank.new_count(DECAYS[head], run.lanes.size());
    for (Index frozen = 1; frozen < reads; ++frozen)
      read_frozen(run.lanes, q[frozen * slots + slot] + key, banks[frozen].state + at * HEAD_STATE,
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
        if (bank && banks[bank].count[head_of(run.row, 0)] == 0)
          std::fill_n(lane_of(share + bank, run.lanes.first), run.lanes.size(), -INFINITY);
      best = bank ? (share[bank] > best ? share[bank] : best) : share[0];
    }
    for (Index bank = 0; bank < reads; ++bank)
      whole += share[bank] = exponential(share[bank] - best);
    for (Index bank = 0; bank < reads; ++bank) {
      T *mixture = read[slot], *normed = read[bank * slots + slot], part = share[bank] / whole;
      if (bank) BY_CHANNEL for (int c = 0; c < READ_WIDTH; ++c) mixture[c] += part * normed[c];
      else BY_CHANNEL for (int c = 0; c < READ_WIDTH; ++c) mixture[c] *= part;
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
    if (TOKENS<T> == 1) fetch_small_weights(w);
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

  void run(Real* stream, const char* weights, bool banks_only) {
    if constexpr (TOKENS<T> > 1) to_tiles(stream, WIDTH, tokens, WIDTH, x[0]);
    else std::copy_n(stream, tokens * WIDTH, x[0]);
    for (layer = 0; layer < layers; ++layer, weights += layer_bytes())
      for (Index wave = 0; wave < waves; ++wave) {
        start = tiles * wave / waves;
        run_wave(*reinterpret_cast<const Weights*>(weights), tiles * (wave + 1) / waves - start,
                 banks_only && layer == layers - 1);
      }
    if constexpr (TOKENS<T> > 1) from_tiles(x[0], WIDTH, stream, WIDTH, tokens);
    else std::copy_n(x[0], tokens * WIDTH, stream);
  }
};

void copy_bank(const Call& call, Index row) {
  for (Index at = row * HEADS; at < call.layers * call.batch * HEADS; at += call.batch * HEADS) {
    std::copy_n(call.banks[0].count + at, HEADS, call.written.count + at);
    std::copy_n(call.banks[0].state + at * HEAD_STATE, HEADS * HEAD_STATE,
                call.written.state + at * HEAD_STATE);
  }
}

void add_class_vector(const Call& call, const Ends& w, Index position, Real* x) {
  constexpr Real LEAST_NORM = 1e-12;
  Real shocked[WIDTH] = {}, vector[WIDTH];
  const Buffer unit(call.classes);
  add_shocked(shocked, x, w.vocab_in);
  linear(1, shocked, w.classifier, unit, 1, WIDTH, call.classes);
  const Real norm = std::max(root(dot(unit, unit, call.classes)), LEAST_NORM);
  for (Index i = 0; i < call.classes; ++i) unit[i] /= norm;
  mix(unit, w.class_table, call.classes, WIDTH, vector);
  Turn<Real> turn;
  turn.set(0, call.direction * position);
  turn.rotate(vector);
  add_scaled(x, 1, vector, WIDTH);
}

}  // namespace

// Takes the tokens of `call.region` from x [batch, length, 256]. Without Ends, they are written to
// the same places of `out`. With Ends, x holds embeddings and `out` takes logits, or is null.
KERNEL run_cells(Index threads, const Real* x, Real* out, const Call& call, const char* weights,
                 const Index* regions, const Index* positions) {
  return guarded(threads, [&] {
    std::vector<Index> places;
    for (Index row = 0; row < call.batch; ++row) {
      const size_t before = places.size();
      for (Index at = row * call.length; at < (row + 1) * call.length; ++at)
        if (regions[at] == call.region) places.push_back(at);
      if (places.size() == before && call.written.state != call.banks[0].state)
        copy_bank(call, row);
    }
    const Index tokens = places.size(), width = call.classes ? call.vocab : WIDTH;
    if (tokens == 0) return;
    const char* after_layers = weights + call.layers * call.layer_bytes();
    const Ends* ends = call.classes ? reinterpret_cast<const Ends*>(after_layers) : nullptr;
    const Buffer stream(tokens * WIDTH), logits(ends && out ? tokens * width : 0);
    for_each(threads, tokens, (1 + 2 * call.classes) * WIDTH, [&](Index i) {
      std::copy_n(x + places[i] * WIDTH, WIDTH, stream + i * WIDTH);
      if (ends) add_class_vector(call, *ends, positions[places[i]], stream + i * WIDTH);
    });
    if (call.parallel || tokens > FEW_TOKENS)
      Branch<Vec>(threads, call, places, positions).run(stream, weights, !out);
    else Branch<Real>(threads, call, places, positions).run(stream, weights, !out);
    if (!out) return;
    if (ends) {
      for (Real* row = stream; row < stream + tokens * WIDTH; row += WIDTH)
        shocked_norm(row, ends->norm, ends->vocab_out, row);
      linear(threads, stream, ends->head, logits, tokens, WIDTH, width);
    }
    for (Index i = 0; i < tokens; ++i)
      std::copy_n((ends ? logits : stream) + i * width, width, out + places[i] * width);
  });
}
