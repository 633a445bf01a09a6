// The gradients of scan.h for one head. Each stretch of the notes, last to first, is written again
// and then walked back a chunk at a time. d_x is the gradient of x.
#pragma once

#include "scan.h"

class ScanBackward : Memory {
 public:
  ScanBackward(ScanShape shape, bool error_gated, Index stretch)
      : Memory(shape, error_gated), steps(shape.steps()), stretch(stretch) {}

  void run(ScanInputs in, const Real* notes, const Real* d_out, const Real* d_last,
           ScanTensors<Real> d, Real* d_state) {
    transpose_scaled(d_last, keys, d_cells.at(0), width, values, keys);
    for (Index start = round_up(steps, stretch) - stretch; start >= 0; start -= stretch) {
      const Real* noted = notes + start / stretch * (keys + stretch) * values;
      const auto before = [&](Index first) { return history.from((first - start) / CHUNK * keys); };
      const auto restore = [&](Index first) {
        begin(in, first, steps);
        answers.from(CHUNK).fill_rows(noted + (keys + first - start) * values, count, values);
        if (goes_by_column(in)) prepare_updates(in, first);
        else
          for (Index i = 0; i < count; ++i) prepare_update(in, first, i);
      };
      history.fill_rows(noted, keys, values);
      Index first = start;
      for (; first + CHUNK < std::min(start + stretch, steps); first += CHUNK)
        restore(first), write(in, first, before(first), before(first + CHUNK));
      for (; first >= start; first -= CHUNK) {
        look_back(in, d_out, d, noted, first);
        restore(first);
        weigh(in, first, 2 * CHUNK);
        through_updates(in, d_out, d, first);
        through_memory(before(first));
        through_overlaps();
        through_decays(d, first);
      }
    }
    transpose_scaled(d_cells.at(0), width, d_state, keys, keys, values);
  }

 private:
  const Index steps, stretch;
  const Grid history = grid(stretch / CHUNK * keys, values);  // the cells before each chunk
  const Grid d_cells = grid(keys, values), d_probes = grid(2 * CHUNK, keys);
  const Grid d_answers = grid(2 * CHUNK, values), d_updates = grid(CHUNK, values);
  const Grid query_columns = grid(height, CHUNK), d_probe_columns = grid(height, 2 * CHUNK);
  const Grid update_columns = grid(width, CHUNK), d_answer_columns = grid(width, 2 * CHUNK);
  const Grid faded_columns = grid(keys, 2 * CHUNK);  // the probes, each times its `kept`
  const Grid d_written = grid(keys, CHUNK);  // d_cells u for each step
  Real d_alphas[CHUNK] = {}, d_kept[CHUNK + 1];
  Vec d_fades[CHUNK + 1];

  // What is upcoming: the chunk before this one, and a share of the stretch before this one, whose
  // notes end at `noted`.
  void look_back(ScanInputs in, const Real* d_out, ScanTensors<Real> d, const Real* noted,
                 Index first) {
    upcoming.clear();
    if (first == 0) return;
    const Index token = (first - CHUNK) / writes, length = ceil_div(CHUNK, writes);
    expect(d, d_out, first - CHUNK);
    upcoming.add(in.q + token * keys, length * keys);
    if (first < stretch) return;
    const Index share = (keys + stretch) * values * CHUNK / stretch;
    upcoming.add(noted - (first % stretch / CHUNK + 1) * share, share);
    upcoming.add(in.k + (first - stretch) * keys, CHUNK * keys);
    upcoming.add(in.v + (first - stretch) * values, CHUNK * values);
  }

  // prepare_update for a chunk that goes by column.
  void prepare_updates(ScanInputs in, Index first) {
    const Index size = values;
    const Real *v = in.v + first * size, *answer = answers.at(CHUNK);
    Real* const u = updates.at(0);
    for (Index i = 0, at = 0; i < CHUNK; ++i) {
      const Real write = in.write[first + i], erase = in.erase[first + i] * alphas[i];
      for (; at < (i + 1) * size; at += LANES)
        store(u + at, write * load(v + at) - erase * load(answer + at));
    }
  }

  // Finds d_answers, and the gradients of v and of the write and erase gates.
  void through_updates(ScanInputs in, const Real* d_out, ScanTensors<Real> d, Index first) {
    fill_by_token(d_answers, d_out, values);
    for (Index i = count; i < CHUNK; ++i)
      updates.fill(i, d_out, 0), d_answers.fill(CHUNK + i, d_out, 0);
    product(upcoming, d_updates, probes.from(CHUNK).matrix(), CHUNK, d_cells, keys);
    if (goes_by_column(in)) unsettle_by_column(in, d, first);
    else unsettle_by_step(in, d, first);
  }

  // These two are the way back through settle_by_step and settle_by_column.
  void unsettle_by_step(ScanInputs in, ScanTensors<Real> d, Index first) {
    const Matrix uses = Grid{weights, 1}.matrix().transposed();
    for (Index i = count - 1; i >= 0; --i) {
      for (const Index p : {i + 1, CHUNK + i + 1})  // the later queries, and then the later keys
        strip<true, 1, 4>(d_updates.from(i), uses.from(i, p), d_answers.from(p), count - 1 - i,
                          d_updates[i], p == i + 1 ? fades[CHUNK][i] : 1);
      const Index step = first + i;
      const Real *v = in.v + step * values, alpha = alphas[i];
      const Real write = in.write[step], erase = in.erase ? in.erase[step] : 0;
      const Vec *d_u = d_updates[i], *answer = answers[CHUNK + i];
      const auto [gain, slope] = surprise(v, i);
      const Real d_write = dot(d_updates.at(i), v, values);
      const Real d_erase = -alpha * dot(d_updates.at(i), answers.at(CHUNK + i), values);
      d.write[step] = gain * d_write;
      if (d.erase) d.erase[step] = gain * d_erase;
      const Real by_error = error_gated ? slope * (write * d_write + erase * d_erase) : 0;
      Vec d_alpha = {}, *const d_answer = d_answers[CHUNK + i];
      for (Index j = 0, left = values; left > 0; ++j, left -= LANES) {
        const Vec d_error = by_error * (load(v + j * LANES, left) - alpha * answer[j]);
        const Vec d_predicted = -erase * gain * d_u[j] - d_error;
        store(d.v + step * values + j * LANES, write * gain * d_u[j] + d_error, left);
        d_answer[j] = alpha * d_predicted;
        d_alpha += d_predicted * answer[j];
      }
      d_alphas[i] = sum(d_alpha);
    }
  }

  void unsettle_by_column(ScanInputs in, ScanTensors<Real> d, Index first) {
    const Vec erase = load(in.erase + first), alpha = load(alphas);
    Real slope[CHUNK];  // of a step's update in its answer
    store(slope, -erase * alpha);
    const Real *write = in.write + first, *weight = Grid{weights, 1}.at(0);
    const Real* fade = Grid{fades, 1}.at(CHUNK);
    const Index size = values;
    Vec with_v[CHUNK] = {}, with_answer[CHUNK] = {};  // the lanes of d_u . v and of d_u . answer
    for (Index j = 0; j < size; j += LANES) {
      const Real *v = in.v + first * size + j, *answer = answers.at(CHUNK) + j;
      const Real *d_read = d_answers.at(0) + j, *by_memory = d_updates.at(0) + j;
      Real *const d_v = d.v + first * size + j, *const d_answer = d_answers.at(CHUNK) + j;
      Vec d_u[CHUNK];
      UNROLLED for (int i = 0; i < CHUNK; ++i)
        d_u[i] = fade[i] * load(by_memory + i * size);
      UNROLLED for (int i = CHUNK - 1; i >= 0; --i) {
        const Vec by_query = load(d_read + i * size), by_key = slope[i] * d_u[i];
        UNROLLED for (int earlier = i - 1; earlier >= 0; --earlier) {
          d_u[earlier] += weight[i * CHUNK + earlier] * by_query;
          d_u[earlier] += weight[(CHUNK + i) * CHUNK + earlier] * by_key;
        }
        store(d_answer + i * size, by_key);
        store(d_v + i * size, write[i] * d_u[i]);
        with_v[i] += d_u[i] * load(v + i * size);
        with_answer[i] += d_u[i] * load(answer + i * size);
      }
    }
    const Vec along_answers = sums(with_answer);
    store(d.write + first, sums(with_v));
    store(d.erase + first, -alpha * along_answers);
    store(d_alphas, -erase * along_answers);
  }

  // Takes d_cells to the start of the chunk, and begins d_probes, d_kept and d_fades.
  void through_memory(Grid before) {
    updates.transpose_to(update_columns, CHUNK);
    d_answers.transpose_to(d_answer_columns, 2 * CHUNK);
    probes.transpose_to(query_columns, CHUNK);
    product(upcoming, d_written, d_cells.matrix(), keys, update_columns, values);
    d_kept[CHUNK] = dot(d_cells.at(0), before.at(0), keys * width);
    product(upcoming, d_probe_columns, before.matrix(), keys, d_answer_columns, values);
    Vec by_probe = {}, by_key = {};
    const Vec decays = load(kept), fade = fades[CHUNK];
    const Vec *q = query_columns.data, *k = key_columns.data, *written = d_written.data;
    Vec *d_probe = d_probe_columns.data, *faded = faded_columns.data;
    for (const Vec* end = q + keys; q < end; ++q, ++k, ++written, d_probe += 2, faded += 2) {
      const Vec query = *q, key = *k, d_query = d_probe[0], d_key = d_probe[1], by_write = *written;
      by_probe += d_query * query + d_key * key;
      by_key += by_write * key;
      d_probe[0] = decays * d_query, d_probe[1] = decays * d_key + fade * by_write;
      faded[0] = decays * query, faded[1] = decays * key;
    }
    store(d_kept, by_probe);
    d_fades[CHUNK] = by_key;
    d_probe_columns.transpose_to(d_probes, height);
    product<true>(upcoming, d_cells, faded_columns.matrix(), keys, d_answers, 2 * CHUNK,
                  d_cells[0], kept[CHUNK]);
  }

  // Finishes d_probes and d_fades.
  void through_overlaps() {
    Vec d_overlaps[2 * CHUNK], mirrored[CHUNK];
    const Grid factors{d_overlaps, 1};
    product(upcoming, factors, d_answers.matrix(), 2 * CHUNK, update_columns, values);
    for (Index i = 0; i < CHUNK; ++i) {
      d_fades[i] = d_overlaps[i] * overlaps[i] + d_overlaps[CHUNK + i] * overlaps[CHUNK + i];
      d_overlaps[i] *= fades[i];
      mirrored[i] = d_overlaps[CHUNK + i] *= fades[i];
    }
    transpose(mirrored);  // a key is on both sides of the keys' overlaps
    for (Index i = 0; i < CHUNK; ++i) d_overlaps[CHUNK + i] += mirrored[i];
    product<true>(upcoming, d_probes, factors.matrix(), CHUNK, probes.from(CHUNK), CHUNK,
                  d_probes[0]);
    product<true>(upcoming, d_probes.from(CHUNK), factors.matrix().transposed(), CHUNK, probes,
                  2 * CHUNK, d_probes[CHUNK]);
  }

  // Writes the gradients of q, k and alpha.
  void through_decays(ScanTensors<Real> d, Index first) {
    Vec by_fades[CHUNK];
    for (Index i = CHUNK - 1; i >= 0; --i) {
      d_kept[i] += alphas[i] * d_kept[i + 1];
      d_fades[i] += alphas[i] * d_fades[i + 1];
      by_fades[i] = fades[i] * d_fades[i + 1];
    }
    store(d_alphas, load(d_alphas) + load(kept) * load(d_kept + 1) + sums(by_fades));
    d_probes.from(CHUNK).copy_rows(d.k + first * keys, count, keys);
    if (writes == 1) d_probes.copy_rows(d.q + first * keys, count, keys);
    for (Index i = 0; i < count; ++i) {
      if (tokens[i] < 0) continue;
      if (writes > 1) d_probes.copy(i, d.q + tokens[i] * keys, keys);
      if (d.alpha) d.alpha[tokens[i]] = d_alphas[i];
    }
  }
};
