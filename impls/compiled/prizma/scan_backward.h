// The gradients of scan.h for one head. A forward run keeps each prediction, and the memory at the
// start of each stretch of tokens. Then each stretch, last to first, is replayed and walked back.
// Nothing is divided by a gate, so the gates may lie anywhere in their ranges.
#pragma once

#include "scan.h"

class ScanBackward {
 public:
  ScanBackward(ScanShape shape, bool error_gated)
      : shape(shape),
        error_gated(error_gated),
        keys(shape.key_width),
        values(shape.value_width),
        row(round_up(keys, LANES)),
        column(round_up(values, LANES)),
        size(values * row),
        stretch(ceil_div(STEPS_PER_STRETCH, shape.writes)),
        memory(shape, error_gated),
        starts(ceil_div(shape.length, stretch) * size),
        predictions(shape.steps() * column),
        states(stretch * shape.writes * size),
        updates(stretch * shape.writes * column),
        d_memory(size),
        d_update(column),
        d_predicted(column),
        zeros(column),
        unused(row) {
    std::fill_n(+zeros, column, 0);
  }

  void run(ScanInputs in, const Real* state, const Real* d_out, const Real* d_last,
           ScanTensors<Real> d, Real* d_state) {
    const Index stretches = ceil_div(shape.length, stretch), steps = stretch * shape.writes;
    const auto tokens_in = [&](Index i) { return std::min(stretch, shape.length - i * stretch); };
    memory.set(state);
    for (Index i = 0; i < stretches; ++i) {
      memory.get(starts + i * size, row);
      memory.run(in.from(i * stretch, shape), tokens_in(i), nullptr,
                 predictions + i * steps * column);
    }
    std::fill_n(+d_memory, size, 0);
    for (Index i = 0; i < values; ++i) std::copy_n(d_last + i * keys, keys, d_memory + i * row);
    for (Index i = stretches - 1; i >= 0; --i) {
      const Index first = i * stretch, count = tokens_in(i) * shape.writes;
      const ScanInputs part = in.from(first, shape);
      const Real* predicted = predictions + i * steps * column;
      replay(part, starts + i * size, predicted, count);
      for (Index step = count - 1; step >= 0; --step)
        walk_back(part, d.from(first, shape), d_out + first * values, predicted + step * column,
                  step);
    }
    for (Index i = 0; i < values; ++i) std::copy_n(d_memory + i * row, keys, d_state + i * keys);
  }

 private:
  static constexpr Index STEPS_PER_STRETCH = 16;
  const ScanShape shape;
  const bool error_gated;
  const Index keys, values, row, column, size, stretch;  // a memory here is [V, row]
  Memory memory;
  const Buffer starts, predictions, states, updates, d_memory, d_update, d_predicted, zeros, unused;

  Real decay_at(ScanInputs in, Index step) const {
    return in.alpha && step % shape.writes == 0 ? in.alpha[step / shape.writes] : 1;
  }

  Surprise surprise_at(const Real* v, const Real* predicted) const {
    return error_gated ? Surprise(v, predicted, values) : Surprise();
  }

  // Fills `updates` and `states`: each step's u, and the memory before it.
  void replay(ScanInputs in, const Real* start, const Real* predicted, Index count) {
    std::copy_n(start, size, +states);
    for (Index step = 0; step < count; ++step, predicted += column) {
      const Real* v = in.v + step * values;
      const Real gain = surprise_at(v, predicted).gain, alpha = decay_at(in, step);
      const Real write = in.write[step], erase = in.erase ? in.erase[step] : 0;
      Real* u = updates + step * column;
      for (Index i = 0; i < values; i += LANES)
        store(u + i, gain * (write * load(v + i, values - i) - erase * load(predicted + i)));
      if (step + 1 < count) advance(states + step * size, alpha, u, in.k + step * keys);
    }
  }

  // The memory after `before` becomes alpha before + u k^T.
  void advance(Real* before, Real alpha, const Real* u, const Real* k) const {
    const Index count = values, step = row, after = size;
    for_spans(keys, [&](Index start, auto span) {
      constexpr int VECTORS = span;
      Vec key[VECTORS];
      UNROLLED for (int j = 0; j < VECTORS; ++j) {
        key[j] = load(k + start + j * LANES, keys - start - j * LANES);
      }
      Real* cells = before + start;
      for (Index i = 0; i < count; ++i, cells += step) {
        const Real update = u[i];
        UNROLLED for (int j = 0; j < VECTORS; ++j) {
          store(cells + after + j * LANES, alpha * load(cells + j * LANES) + update * key[j]);
        }
      }
    });
  }

  void walk_back(ScanInputs in, ScanTensors<Real> d, const Real* d_out, const Real* predicted,
                 Index step) {
    const Real *k = in.k + step * keys, *v = in.v + step * values;
    const Real write = in.write[step], erase = in.erase ? in.erase[step] : 0;
    const Surprise surprise = surprise_at(v, predicted);
    dots(k, d_memory, row, values, keys, d_update);
    const Real by_value = dot(d_update, v, values),
               by_prediction = dot(d_update, predicted, values);
    d.write[step] = surprise.gain * by_value;
    if (d.erase) d.erase[step] = -surprise.gain * by_prediction;
    const Real by_error =
        error_gated ? surprise.slope * (write * by_value - erase * by_prediction) : 0;
    for (Index i = 0; i < values; i += LANES) {
      const Vec d_ungated = surprise.gain * load(d_update + i);
      const Vec d_error = by_error * (load(v + i, values - i) - load(predicted + i));
      store(d.v + step * values + i, write * d_ungated + d_error, values - i);
      store(d_predicted + i, -erase * d_ungated - d_error);
    }
    // Only a token's first step comes after a read and a decay.
    const Index t = step / shape.writes;
    const bool first = step % shape.writes == 0;
    const Real d_alpha = sweep(states + step * size, decay_at(in, step), updates + step * column, k,
                               in.q + t * keys, first ? d_out + t * values : zeros,
                               d.k + step * keys, first ? d.q + t * keys : unused);
    if (first && d.alpha) d.alpha[t] = d_alpha;
  }

  // Takes d_memory from after a step to before it, and returns the gradient of alpha.
  Real sweep(const Real* before, Real alpha, const Real* u, const Real* k, const Real* q,
             const Real* d_out, Real* d_k, Real* d_q) const {
    const Index count = values, step = row;
    Real* const d_cells = d_memory;
    const Real* const d_p = d_predicted;
    Vec d_alpha = {};
    for_spans(keys, [&](Index start, auto span) {
      constexpr int VECTORS = span;
      const Index left = keys - start;
      Vec key[VECTORS], query[VECTORS], d_key[VECTORS] = {}, d_query[VECTORS] = {};
      Vec d_decay[VECTORS] = {};
      UNROLLED for (int j = 0; j < VECTORS; ++j) {
        key[j] = load(k + start + j * LANES, left - j * LANES);
        query[j] = load(q + start + j * LANES, left - j * LANES);
      }
      for (Index i = 0, at = start; i < count; ++i, at += step) {
        const Real update = u[i], d_read = d_out[i], d_prediction = d_p[i];
        const Real d_undecayed = alpha * d_prediction;
        UNROLLED for (int j = 0; j < VECTORS; ++j) {
          const Vec cell = load_once(before + at + j * LANES),
                    d_after = load_once(d_cells + at + j * LANES);
          const Vec d_decayed = d_after + d_prediction * key[j];
          d_key[j] += update * d_after;
          d_key[j] += d_undecayed * cell;
          d_query[j] += d_read * cell;
          d_decay[j] += d_decayed * cell;
          store(d_cells + at + j * LANES, alpha * d_decayed + d_read * query[j]);
        }
      }
      UNROLLED for (int j = 0; j < VECTORS; ++j) {
        store(d_k + start + j * LANES, d_key[j], left - j * LANES);
        store(d_q + start + j * LANES, d_query[j], left - j * LANES);
        d_alpha += d_decay[j];
      }
    });
    return sum(d_alpha);
  }
};
