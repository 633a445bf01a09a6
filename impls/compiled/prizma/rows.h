// Operations on rows of numbers that the scan, the window and the block share.
#pragma once

#include "layers.h"

// How many vectors of a row a loop keeps in registers at once.
constexpr int SPAN = REGISTERS / 8;

// Calls body(start, span) for spans that cover [0, size). `span` is a constant count of vectors.
template <int VECTORS = SPAN, typename Body>
INLINE void for_spans(Index size, Body body, Index start = 0) {
  for (; size - start > (VECTORS - 1) * LANES; start += VECTORS * LANES)
    body(start, std::integral_constant<int, VECTORS>());
  if constexpr (VECTORS > 1) for_spans<VECTORS / 2>(size, body, start);
}

// out[i] = x · rows[i] for `count` rows that are `step` apart. `out` has room for whole vectors.
inline void dots(const Real* x, const Real* rows, Index step, Index count, Index size, Real* out) {
  for (Index first = 0; first < count; first += LANES, rows += LANES * step) {
    Vec totals[LANES] = {};
    const Index last = count - first - 1;
    Index j = 0;
    for (; last >= LANES - 1 && j + LANES <= size; j += LANES) {
      const Vec piece = load_once(x + j);
      UNROLLED for (int i = 0; i < LANES; ++i)
        totals[i] += piece * load(rows + i * step + j);
    }
    for (; j < size; j += LANES) {  // at the edges; spare lanes repeat the last row
      const Vec piece = load(x + j, size - j);
      const Real* row = rows + j;
      UNROLLED for (int i = 0; i < LANES; ++i) {
        totals[i] += piece * load(row, size - j);
        if (i < last) row += step;
      }
    }
    store(out + first, sums(totals));
  }
}

// out = the sum of weights[i] rows[i], for rows [count, size].
inline void mix(const Real* weights, const Real* rows, Index count, Index size, Real* out) {
  for_spans(size, [&](Index start, auto span) {
    constexpr int VECTORS = span;
    Vec total[VECTORS] = {};
    const Index left = size - start;
    for (Index i = 0; i < count; ++i) {
      UNROLLED for (int j = 0; j < VECTORS; ++j) {
        total[j] += weights[i] * load(rows + i * size + start + j * LANES, left - j * LANES);
      }
    }
    UNROLLED for (int j = 0; j < VECTORS; ++j) {
      store(out + start + j * LANES, total[j], left - j * LANES);
    }
  });
}

inline void scale(const Real* x, Real factor, Real* out, Index size) {
  for (Index i = 0; i < size; i += LANES) store(out + i, factor * load(x + i, size - i), size - i);
}

// to += a * b
inline void add_product(Real* to, const Real* a, const Real* b, Index size) {
  for (Index i = 0, left = size; left > 0; i += LANES, left -= LANES)
    store(to + i, load(to + i, left) + load(a + i, left) * load(b + i, left), left);
}

inline void unit(const Real* x, Real* out, Index size, Real eps) {
  scale(x, 1 / (std::sqrt(dot(x, x, size)) + eps), out, size);
}

// out = [x; factors[first] * factors[second]]
inline void append_products(const Real* x, const Real* factors, const Index* first,
                            const Index* second, Real* out, Index size, Index pairs) {
  std::copy_n(x, size, out);
  for (Index i = 0; i < pairs; ++i) out[size + i] = factors[first[i]] * factors[second[i]];
}

// The convolution before its activation, for the channels from `i` on. inputs, taps: [count, size].
INLINE Vec convolve(const Real* inputs, const Real* taps, const Real* bias, Index count, Index size,
                    Index i) {
  Vec total = load(bias + i, size - i);
  for (Index at = i; at < count * size; at += size)
    total += load(inputs + at, size - i) * load(taps + at, size - i);
  return total;
}

inline void convolve_row(const Real* inputs, const Real* taps, const Real* bias, Real* out,
                         Index count, Index size) {
  for (Index i = 0; i < size; i += LANES)
    store(out + i, silu(convolve(inputs, taps, bias, count, size, i)), size - i);
}
