// What one head of the fused block does between the projections and the output matrix.
#pragma once

#include "layout.h"
#include "scan.h"
#include "window.h"

// qkv [rows,H,3,D]   pairs [N-1,rows,H,2,D]   logits: decay, erase [rows,H] and write [N,rows,H]
struct Projections {
  Real *qkv, *pairs, *decay, *erase, *write;
  Index rows;
};

struct Head {
  const Options& o;
  const Weights& w;
  const State &state, &next;
  const Call& call;
  const Projections from;
  Index length = call.length;  // the longest, which sizes the buffers, and then the row's own
  const Index width = o.head_width, steps = length * o.writes;
  const bool widens = w.projection || w.first;
  Memory memory{{length, o.writes, o.key_width, width}, bool(o.error_gated)};
  Window window{length, call.past, width, o.window};
  const Buffer keys{(call.past + length) * width}, values{(call.past + length) * width};
  const Buffer queries{length * width}, recalled{length * width}, attended{length * width};
  const Buffer scan_q{widens ? length * o.key_width : 0}, factors{widens ? length * o.rank : 0};
  const Buffer scan_k{widens || o.writes > 1 ? steps * o.key_width : 0};
  const Buffer scan_v{o.writes > 1 ? steps * width : 0}, write{steps}, erase{steps}, decay{length};
  Index head = 0, first = 0, turn = 0;

  // Writes its columns of mixed [rows, H D]. `index` counts the heads of every batch row.
  void run(Index index, const Run& row, Real* mixed) {
    head = index % o.heads;
    first = row.first * o.heads + head, length = row.length, turn = row.turn;
    split();
    if (o.use_workspace) recall(index * width * o.key_width);
    if (o.use_window) attend(index, row.past);
    for (Index t = 0; t < length; ++t) {
      Real* out = mixed + slot(t) * width;
      if (!o.use_workspace) std::fill_n(out, width, 0);
      else if (w.read_norm) rms_norm(recalled + t * width, w.read_norm, out, width, o.rms_epsilon);
      else std::copy_n(recalled + t * width, width, out);
      if (o.use_window) add_scaled(out, 1, attended + t * width, width);
    }
  }

  // Where token t of this head lies in an array [N, rows, H].
  Index slot(Index t, Index n = 0) const { return first + (n * from.rows + t) * o.heads; }

  Real* new_rows(Real* all) const { return all + call.past * width; }

  static Real logistic(Real x) { return 1 / (1 + std::exp(-x)); }

  const Real* rotated(const Real* x, Index t, Real* out) const {
    if (!call.cosines) return x;
    for (Index i = 0, at = (turn + t) * width / 2; i < width; i += 2, ++at) {
      out[i] = x[i] * call.cosines[at] - x[i + 1] * call.sines[at];
      out[i + 1] = x[i + 1] * call.cosines[at] + x[i] * call.sines[at];
    }
    return out;
  }

  void split() {
    for (Index t = 0; t < length; ++t) {
      const Real* qkv = from.qkv + slot(t) * 3 * width;
      Real *q = queries + t * width, *k = new_rows(keys) + t * width;
      unit(w.fixed_query ? w.fixed_query + head * width : rotated(qkv, t, q), q, width,
           o.l2_epsilon);
      unit(rotated(qkv + width, t, k), k, width, o.l2_epsilon);
      std::copy_n(qkv + 2 * width, width, new_rows(values) + t * width);
    }
  }

  const Real* features(const Real* x, Real* out) const {
    const Index size = o.key_width;
    if (w.projection)
      matmul(1, {x, width, 1}, {w.projection, o.rank, 1}, {w.first ? factors : out, o.rank}, length,
             width, o.rank);
    for (Index t = 0; t < length; ++t) {
      if (w.first)
        append_products(x + t * width, (w.projection ? factors : x) + t * o.rank, w.first, w.second,
                        out + t * size, width, size - width);
      unit(out + t * size, out + t * size, size, o.l2_epsilon);
    }
    return out;
  }

  void stack_sub_steps() {
    for (Index t = 0, at = 0; t < length; ++t) {
      std::copy_n(new_rows(keys) + t * width, width, scan_k + at);
      std::copy_n(new_rows(values) + t * width, width, scan_v + at);
      at += width;
      for (Index n = 1; n < o.writes; ++n, at += width) {
        const Real* pair = from.pairs + slot(t, n - 1) * 2 * width;
        unit(pair, scan_k + at, width, o.l2_epsilon);
        std::copy_n(pair + width, width, scan_v + at);
      }
    }
  }

  void recall(Index cells) {
    if (!length) {
      std::copy_n(state.memory + cells, width * o.key_width, next.memory + cells);
      return;
    }
    const Real cap = o.gain * o.beta_cap;
    for (Index t = 0; t < length; ++t) {
      for (Index n = 0; n < o.writes; ++n)
        write[t * o.writes + n] = cap * logistic(from.write[slot(t, n)]);
      if (w.erase) erase[t] = cap * logistic(from.erase[slot(t)]);
      if (w.decay) decay[t] = (1 + logistic(from.decay[slot(t)])) / 2;
    }
    ScanInputs in{queries, new_rows(keys), new_rows(values), write, w.erase ? erase : write, decay};
    if (o.additive) in.erase = nullptr;
    if (!w.decay) in.alpha = nullptr;
    if (o.writes > 1) {
      stack_sub_steps();
      in.k = scan_k;
      in.v = scan_v;
    } else if (widens) {
      in.q = features(in.q, scan_q);
      in.k = features(in.k, scan_k);
    }
    memory.scan(in, length, state.memory + cells, recalled, next.memory + cells);
  }

  void attend(Index index, Index past) {
    const Index before = call.past * width, after = call.kept * width;
    const Index absent = before - past * width, end = before + length * width;
    const Index filled = std::min(after, end);
    std::copy_n(state.keys + index * before, before, +keys);
    std::copy_n(state.values + index * before, before, +values);
    window.resize(length, past);
    window.forward(queries, keys + absent, values + absent, attended);
    const auto keep = [&](const Real* all, Real* to) {
      std::copy_n(all + end - filled, filled, std::fill_n(to, after - filled, 0));
    };
    keep(keys, next.keys + index * after);
    keep(values, next.values + index * after);
  }
};
