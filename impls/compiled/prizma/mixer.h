// A plain block from its projection to its merged heads, one head at a time, for rows that have no
// keys yet. A head's queries, keys and values and their gradients never leave the working memory.
//
//   qkv [tokens,H,3,D]   mixed [tokens,H,D]   gates [B,H,T]   memories [B,H,D,D]
//   the next keys and values [B,H,kept,D]   lengths [B], or null if each row has T tokens
#pragma once

#include <numeric>

#include "scan_backward.h"
#include "window.h"

// As mixer.py packs it.
struct MixerShape {
  Index batch, heads, longest, width, reach, kept, stretch;
  double epsilon;

  ScanShape scan(Index length) const { return {length, 1, width, width}; }
  Index cost() const { return longest * width * (3 * width + 2 * reach); }
  Index noted() const { return scan(longest).noted(stretch); }
};

struct Mixer {
  const MixerShape shape;
  const Real *const qkv, *const write, *const erase, *const alpha;
  const Index* const lengths;
  const Index width = shape.width, cells = width * width, size = shape.longest * width;
  const Buffer q{size}, k{size}, v{size}, read{size};
  Window window{shape.longest, 0, width, shape.reach};
  Index length = 0, first = 0;  // the head's tokens, and the slot of its first

  // `head` counts those of every row.
  void forward(Index head, const Real* state, Real* mixed, Real* last, Real* keys, Real* values,
               Real* notes) {
    const ScanInputs in = split(head);
    if (notes) {  // a short row leaves some unused
      notes += head * shape.noted();
      std::fill(notes + shape.scan(length).noted(shape.stretch), notes + shape.noted(), 0);
    }
    Memory(shape.scan(length), false)
        .scan(in, length, state + head * cells, read, last + head * cells, {notes, shape.stretch});
    window.forward<true>(q, k, v, read);
    for (Index t = 0; t < length; ++t) {
      fetch(mixed + slot(t + AHEAD) * width, width);
      scale(read + t * width, 1, mixed + slot(t) * width, width);
    }
    const Index kept = shape.kept * width, filled = std::min(kept, length * width);
    const auto keep = [&](const Real* all, Real* to) {
      std::copy_n(all + length * width - filled, filled, std::fill_n(to, kept - filled, 0));
    };
    keep(k, keys + head * kept), keep(v, values + head * kept);
  }

  // A head's rows lie too far apart for the CPU to fetch them by itself.
  static constexpr Index AHEAD = 8;
  static INLINE void fetch(const Real* row, Index count) {
    for (Index i = 0; i < count; i += 64 / sizeof(Real)) __builtin_prefetch(row + i);
  }

  // Where the head's token t lies in an array [tokens, H].
  Index slot(Index t) const { return first + t * shape.heads; }

  template <typename Number>
  Number* gate_of(Index head, Number* gate) const {
    return gate ? gate + head * shape.longest : gate;
  }

  // Turns to a head, and gives its unit queries and keys, its values and its gates.
  ScanInputs split(Index head) {
    const Index row = head / shape.heads;
    const Index before =
        lengths ? std::accumulate(lengths, lengths + row, Index(0)) : row * shape.longest;
    length = lengths ? lengths[row] : shape.longest;
    first = before * shape.heads + head % shape.heads;
    window.resize(length, 0);
    for (Index t = 0; t < length; ++t) {
      const Real* x = qkv + slot(t) * 3 * width;
      fetch(qkv + slot(t + AHEAD) * 3 * width, 3 * width);
      unit(x, q + t * width, width, shape.epsilon);
      unit(x + width, k + t * width, width, shape.epsilon);
      scale(x + 2 * width, 1, v + t * width, width);
    }
    return {q, k, v, gate_of(head, write), gate_of(head, erase), gate_of(head, alpha)};
  }
};

struct MixerBackward : Mixer {
  Real *const d_write, *const d_erase, *const d_alpha;
  const Buffer d_q{size}, d_k{size}, d_v{size};

  void backward(Index head, const Real* d_mixed, const Real* d_last, const Real* d_keys,
                const Real* d_values, const Real* notes, Real* d_qkv, Real* d_state) {
    const ScanInputs in = split(head);
    Real* const d_read = read;
    for (Index t = 0; t < length; ++t) {
      fetch(d_mixed + slot(t + AHEAD) * width, width);
      scale(d_mixed + slot(t) * width, 1, d_read + t * width, width);
    }
    const ScanTensors<Real> d{
        d_q, d_k, d_v, gate_of(head, d_write), gate_of(head, d_erase), gate_of(head, d_alpha)};
    ScanBackward(shape.scan(length), false, shape.stretch)
        .run(in, notes + head * shape.noted(), d_read, d_last + head * cells, d,
             d_state + head * cells);
    window.backward(d_read, q, k, v, d_q, d_k, d_v);
    const Index kept = shape.kept * width, filled = std::min(kept, length * width);
    add_scaled(d_k + length * width - filled, 1, d_keys + (head + 1) * kept - filled, filled);
    add_scaled(d_v + length * width - filled, 1, d_values + (head + 1) * kept - filled, filled);
    for (Index t = 0; t < length; ++t) {
      const Index at = slot(t) * 3 * width, ahead = slot(t + AHEAD) * 3 * width;
      fetch(qkv + ahead, 2 * width), fetch(d_qkv + ahead, 3 * width);
      unit_gradient(d_q + t * width, qkv + at, d_qkv + at, width, shape.epsilon);
      unit_gradient(d_k + t * width, qkv + at + width, d_qkv + at + width, width, shape.epsilon);
      scale(d_v + t * width, 1, d_qkv + at + 2 * width, width);
    }
  }
};
