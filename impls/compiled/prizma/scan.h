// The memory's recurrence for one head, for every write rule. Each token reads, decays and then
// takes `writes` steps:
//
//   out = S q     S <- alpha S     each step: p = S k,  u = g (write v - erase p),  S <- S + u k^T
//
// g is 1 + tanh |v - p| if the scan is error-gated, and otherwise 1.
#pragma once

#include "rows.h"

struct ScanShape {
  Index length, writes, key_width, value_width;
  Index steps() const { return length * writes; }
};

// q [T,K]   k [T,N,K]   v [T,N,V]   write, erase [T,N]   alpha [T]
// Null stands for an erase of 0 and an alpha of 1. The gradients have the same layout.
template <typename Number>
struct ScanTensors {
  Number *q, *k, *v, *write, *erase, *alpha;

  ScanTensors from(Index token, ScanShape shape) const {
    const Index step = token * shape.writes;
    return {q + token * shape.key_width,  k + step * shape.key_width,
            v + step * shape.value_width, write + step,
            erase ? erase + step : erase, alpha ? alpha + token : alpha};
  }
};
using ScanInputs = ScanTensors<const Real>;

struct Surprise {
  Real gain = 1;
  Real slope = 0;  // the gradient of the gain is slope * (v - p); it is taken as 0 where v = p

  Surprise() = default;
  Surprise(const Real* v, const Real* predicted, Index size) {
    Vec squares = {};
    for (Index i = 0; i < size; i += LANES) {
      const Vec error = load(v + i, size - i) - load(predicted + i);
      squares += error * error;
    }
    const Real length = std::sqrt(sum(squares)), rest = std::exp(-2 * length);
    gain = 2 / (1 + rest);
    slope = length > 0 ? gain * gain * rest / length : 0;
  }
};

// to [columns, rows] = factor * from [rows, columns] transposed, with zeros up to a whole vector
// where to_step has room for them.
inline void transpose_scaled(const Real* from, Index from_step, Real* to, Index to_step, Index rows,
                             Index columns, Real factor) {
  for (Index i = 0; i < rows; i += LANES)
    for (Index j = 0; j < columns; j += LANES) {
      Vec square[LANES];
      const bool whole = i + LANES <= rows && j + LANES <= columns;
      UNROLLED for (int n = 0; n < LANES; ++n) {
        const Real* row = from + (i + n) * from_step + j;
        square[n] = whole ? load(row) : load(row, i + n < rows ? columns - j : 0);
      }
      transpose(square);
      UNROLLED for (int n = 0; n < LANES; ++n) {
        if (j + n < columns) store(to + (j + n) * to_step + i, factor * square[n], to_step - i);
      }
    }
}

// Holds S as decay * cells^T. With vectors along V no sum crosses lanes, and with the decay kept
// apart a step costs three multiply-adds per cell: its write, and the next step's two reads.
class Memory {
 public:
  Memory(ScanShape shape, bool error_gated)
      : writes(shape.writes),
        keys(shape.key_width),
        values(shape.value_width),
        padded(round_up(values, LANES)),
        error_gated(error_gated),
        cells((keys + 3) * padded),
        update(cells + keys * padded),
        read(update + padded),
        predicted(read + padded) {}

  void set(const Real* state) {
    transpose_scaled(state, keys, cells, padded, values, keys, 1);
    decay = 1;
  }

  void get(Real* state, Index row_step) const {
    transpose_scaled(cells, padded, state, row_step, keys, values, decay);
  }

  // Takes `length` tokens. `out` [T,V] and `predictions` [T,N,padded V] may be null.
  void run(ScanInputs in, Index length, Real* out, Real* predictions = nullptr) {
    if (length == 0) return;
    const bool predicts = in.erase || error_gated || predictions;
    sweep<false, true, true>(nullptr, in.q, in.k);
    for (Index t = 0, step = 0; t < length; ++t) {
      fetch(in.q + (t + AHEAD) * keys, keys);
      fetch(in.k + (t + AHEAD) * writes * keys, writes * keys);
      fetch(in.v + (t + AHEAD) * writes * values, writes * values);
      if (out) fetch(out + (t + AHEAD) * values, values);
      if (out) scale(read, decay, out + t * values, values);
      if (in.alpha) decay *= in.alpha[t];
      if (!(decay > SMALLEST_DECAY && decay <= 1)) fold_decay();
      for (Index n = 1; n <= writes; ++n, ++step) {
        prepare_update(in.v + step * values, in.write[step], in.erase ? in.erase[step] : 0);
        if (predictions) std::copy_n(predicted, padded, predictions + step * padded);
        const Real *k = in.k + step * keys, *next_q = in.q + (t + 1) * keys;
        const bool reads = out && n == writes;
        if (t + 1 == length && n == writes) sweep<true, false, false>(k, nullptr, nullptr);
        else if (reads && predicts) sweep<true, true, true>(k, next_q, k + keys);
        else if (reads) sweep<true, true, false>(k, next_q, nullptr);
        else sweep<true, false, true>(k, nullptr, k + keys);
      }
    }
  }

 private:
  static constexpr double SMALLEST_DECAY = 0x1p-20;  // updates are divided by the decay
  static constexpr Index AHEAD = 3;  // tokens whose rows are on their way to the cache
  const Index writes, keys, values, padded;
  const bool error_gated;
  const Buffer cells;  // [K, padded V]
  Real *const update, *const read, *const predicted;
  double decay = 1;

  static INLINE void fetch(const Real* row, Index size) {
    for (Index i = 0; i < size; i += 64 / sizeof(Real)) __builtin_prefetch(row + i);
  }

  void fold_decay() {
    scale(cells, decay, cells, keys * padded);
    scale(predicted, decay, predicted, padded);
    decay = 1;
  }

  INLINE void prepare_update(const Real* v, Real write, Real erase) {
    const Real kept = decay, undo = 1 / decay;
    for (Index i = 0; i < padded; i += LANES) store(predicted + i, kept * load(predicted + i));
    const Real gain = error_gated ? Surprise(v, predicted, values).gain * undo : undo;
    for (Index i = 0; i < padded; i += LANES)
      store(update + i, gain * (write * load(v + i, values - i) - erase * load(predicted + i)));
  }

  // One pass over the cells: add update k^T, then read with next_q and predict with next_k.
  template <bool WRITE, bool READ, bool PREDICT>
  void sweep(const Real* k, const Real* next_q, const Real* next_k) {
    const Index count = keys, step = padded;
    for_spans(step, [&](Index start, auto span) {
      constexpr int VECTORS = span;
      Vec u[VECTORS], by_query[VECTORS] = {}, by_key[VECTORS] = {};
      UNROLLED for (int j = 0; j < VECTORS; ++j) {
        u[j] = WRITE ? load(update + start + j * LANES) : Vec{};
      }
      Real* row = cells + start;
      for (Index i = 0; i < count; ++i, row += step) {
        const Real key = WRITE ? k[i] : 0, query = READ ? next_q[i] : 0;
        const Real probe = PREDICT ? next_k[i] : 0;
        UNROLLED for (int j = 0; j < VECTORS; ++j) {
          Vec cell = load_once(row + j * LANES);
          if (WRITE) store(row + j * LANES, cell += key * u[j]);
          if (READ) by_query[j] += query * cell;
          if (PREDICT) by_key[j] += probe * cell;
        }
      }
      UNROLLED for (int j = 0; j < VECTORS; ++j) {
        store(read + start + j * LANES, by_query[j]);
        store(predicted + start + j * LANES, by_key[j]);
      }
    });
  }
};
