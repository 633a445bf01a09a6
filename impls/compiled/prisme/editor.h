// The editor. It sees only the slots that are written: one row for a single, two for a pair.
#pragma once

#include "attention.h"

struct EditorWeights {
  const Real *context, *context_bias;
  const Real *cross_norm, *cross_q, *cross_o;
  const Real *slot_norm, *slot_q, *slot_k, *slot_v, *slot_o;
  MlpWeights mlp;
  const Real *gate, *gate_bias;
};

struct Edit {
  Place place;
  Index action;
  Real* slots;  // [SLOTS][w], written in place
};

struct Editor {
  const Index threads;
  const Config& config;
  const EditorWeights& weights;
  const std::vector<Edit>& edits;  // in order of place, without STOP
  const Index w = config.workspace_width;
  std::vector<Index> first_row{0};  // by edit, with the end as one more entry
  std::vector<Place> places;        // by row
  std::vector<Real*> targets;       // by row: the slot that it writes

  // Makes the edits, once, and gives the number of rows.
  Index apply(const Cache& bank, Index step) {
    for (const Edit& edit : edits) {
      for (Index member = 0; member < size_of(edit.action); ++member) {
        places.push_back(edit.place);
        targets.push_back(edit.slots + (first_slot(edit.action) + member) * w);
      }
      first_row.push_back(places.size());
    }
    const Index rows = places.size();
    const Stream stream{threads, rows, w, config.rms_epsilon, config.workspace_ff};
    Buffer x(rows * w), q(rows * w);
    begin(step, x);
    for (Index block = 0; block < EDITOR_BLOCKS; ++block) {
      stream.normalise(x, weights.cross_norm);
      stream.project(stream.normed, weights.cross_q, q, w);
      attend_cache(threads, bank, places, 1, q);
      stream.add_projection(q, weights.cross_o, x);
      stream.normalise(x, weights.slot_norm);
      stream.project(stream.normed, weights.slot_q, q, w);
      attend_snapshot(q);
      stream.add_projection(q, weights.slot_o, x);
      stream.add_mlp(weights.mlp, x);
    }
    for_each(threads, rows, 5 * w, [&](Index row) { write(x + row * w, targets[row]); });
    return rows;
  }

 private:
  void begin(Index step, Real* x) const {
    Buffer contexts(2 * w);  // for k = 1 and for k = 2
    for (Index size = 1; size <= 2; ++size)
      for (Index i = 0; i < w; ++i) {
        const Real* row = weights.context + 3 * i;
        contexts[(size - 1) * w + i] = row[0] * config.elapsed(step) +
                                       row[1] * config.remaining(step) + row[2] * size / 2 +
                                       weights.context_bias[i];
      }
    for (size_t edit = 0; edit < edits.size(); ++edit)
      for (Index row = first_row[edit]; row < first_row[edit + 1]; ++row) {
        std::copy_n(targets[row], w, x + row * w);
        add_scaled(x + row * w, 1, contexts + (size_of(edits[edit].action) - 1) * w, w);
      }
  }

  // Projecting 16 slots to keys and values would cost 32 w^2. Instead each head's query goes
  // through W_k transposed, attends to the normed slots themselves, and only the mix goes through
  // W_v: 2 w^2 a row. Replaces q.
  void attend_snapshot(Real* q) const {
    const Index rows = places.size(), heads = config.workspace_heads, depth = w / heads;
    const Real scale = 1 / std::sqrt(Real(depth));
    Buffer mix(heads * rows * w);
    for_each(threads, heads, rows * w * depth, [&](Index head) {
      matmul(1, {q + head * depth, w, 1}, {weights.slot_k + head * depth * w, w, 1},
             {mix + head * rows * w, w}, rows, depth, w);
    });
    parallel_for(threads, edits.size(), 2 * SLOTS * w * heads, [&](Index first, Index last) {
      Buffer normed(SLOTS * w);
      for (Index edit = first; edit < last; ++edit) {
        for (Index at = 0; at < SLOTS * w; at += w)
          rms_norm(edits[edit].slots + at, weights.slot_norm, normed + at, w, config.rms_epsilon);
        for (Index row = first_row[edit]; row < first_row[edit + 1]; ++row)
          for (Index head = 0; head < heads; ++head) {
            Real* query = mix + (head * rows + row) * w;
            attend_slots(query, normed, w, scale, query);
          }
      }
    });
    for_each(threads, heads, rows * w * depth, [&](Index head) {
      matmul(1, {mix + head * rows * w, w, 1}, {weights.slot_v + head * depth * w, 1, w},
             {q + head * depth, w}, rows, w, depth);
    });
  }

  // Overwrites `proposed` with the change.
  void write(Real* proposed, Real* slot) const {
    const Real gate =
        dot(weights.gate, slot, w) + dot(weights.gate + w, proposed, w) + *weights.gate_bias;
    const Real strength = config.eta_max / (1 + std::exp(-gate));
    add_scaled(proposed, -1, slot, w);
    const double rms = std::sqrt(dot(proposed, proposed, w) / w);
    const Real clipped = std::min(config.clip / std::max(rms, config.clip_epsilon), 1.0);
    add_scaled(slot, strength * clipped, proposed, w);
  }
};
