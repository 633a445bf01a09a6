// The kernels of scan.py, window.py, mixer.py, conv.py and features.py. `heads` counts those of
// every row.
#include "mixer.h"

// `notes` may be null.
KERNEL scan_forward(Index threads, const Real* q, const Real* k, const Real* v, const Real* write,
                    const Real* erase, const Real* alpha, const Real* state, Real* out, Real* last,
                    Real* notes, Index heads, Index length, Index writes, Index keys, Index values,
                    Index stretch, Index error_gated) {
  const ScanShape shape{length, writes, keys, values};
  const ScanInputs in{q, k, v, write, erase, alpha};
  return parallel_for(threads, heads, 3 * shape.cost(), [&](Index head, Index end) {
    for (Memory memory(shape, error_gated); head < end; ++head) {
      const Index token = head * length, cell = head * values * keys;
      memory.scan(in.from(token, shape), length, state + cell, out + token * values, last + cell,
                  {notes ? notes + head * shape.noted(stretch) : notes, stretch});
    }
  });
}

KERNEL scan_backward(Index threads, const Real* d_out, const Real* d_last, const Real* q,
                     const Real* k, const Real* v, const Real* write, const Real* erase,
                     const Real* alpha, const Real* notes, Real* d_q, Real* d_k, Real* d_v,
                     Real* d_write, Real* d_erase, Real* d_alpha, Real* d_state, Index heads,
                     Index length, Index writes, Index keys, Index values, Index stretch,
                     Index error_gated) {
  const ScanShape shape{length, writes, keys, values};
  const ScanInputs in{q, k, v, write, erase, alpha};
  const ScanTensors<Real> d{d_q, d_k, d_v, d_write, d_erase, d_alpha};
  return parallel_for(threads, heads, 7 * shape.cost(), [&](Index head, Index end) {
    for (ScanBackward backward(shape, error_gated, stretch); head < end; ++head) {
      const Index token = head * length, cell = head * values * keys;
      backward.run(in.from(token, shape), notes + head * shape.noted(stretch),
                   d_out + token * values, d_last + cell, d.from(token, shape), d_state + cell);
    }
  });
}

// Here `heads` is one row's. absent [batch] counts each row's first keys that hold no token, or is
// null.
KERNEL window_forward(Index threads, const Real* q, const Real* k, const Real* v,
                      const Index* absent, Real* out, Index batch, Index heads, Index length,
                      Index past, Index width, Index reach) {
  const Index cost = 2 * length * reach * width;
  return parallel_for(threads, batch * heads, cost, [&](Index first, Index end) {
    Window window(length, past, width, reach);
    for (Index head = first; head < end; ++head) {
      const Index skipped = absent ? std::clamp<Index>(absent[head / heads], 0, past) : 0;
      const Index query = head * length * width, key = (head * (past + length) + skipped) * width;
      window.resize(length, past - skipped);
      window.forward(q + query, k + key, v + key, out + query);
    }
  });
}

KERNEL window_backward(Index threads, const Real* d_out, const Real* q, const Real* k,
                       const Real* v, const Index* absent, Real* d_q, Real* d_k, Real* d_v,
                       Index batch, Index heads, Index length, Index past, Index width,
                       Index reach) {
  const Index cost = 5 * length * reach * width;
  return parallel_for(threads, batch * heads, cost, [&](Index first, Index end) {
    Window window(length, past, width, reach);
    for (Index head = first; head < end; ++head) {
      const Index skipped = absent ? std::clamp<Index>(absent[head / heads], 0, past) : 0;
      const Index query = head * length * width, key = (head * (past + length) + skipped) * width;
      std::fill_n(d_q + query, length * width, 0);
      for (Real* d : {d_k, d_v}) std::fill_n(d + key - skipped * width, (past + length) * width, 0);
      window.resize(length, past - skipped);
      window.backward(d_out + query, q + query, k + key, v + key, d_q + query, d_k + key,
                      d_v + key);
    }
  });
}

// mixer.h has the shapes. `notes` may be null.
KERNEL mixer_forward(Index threads, const Real* qkv, const Real* write, const Real* erase,
                     const Real* alpha, const Real* state, const Index* lengths, Real* mixed,
                     Real* last, Real* keys, Real* values, Real* notes, const MixerShape& shape) {
  return parallel_for(threads, shape.batch * shape.heads, shape.cost(), [&](Index head, Index end) {
    for (Mixer mixer{shape, qkv, write, erase, alpha, lengths}; head < end; ++head)
      mixer.forward(head, state, mixed, last, keys, values, notes);
  });
}

// The gates' gradients start at zero.
KERNEL mixer_backward(Index threads, const Real* d_mixed, const Real* d_last, const Real* d_keys,
                      const Real* d_values, const Real* notes, const Real* qkv, const Real* write,
                      const Real* erase, const Real* alpha, const Index* lengths, Real* d_qkv,
                      Real* d_write, Real* d_erase, Real* d_alpha, Real* d_state,
                      const MixerShape& shape) {
  return parallel_for(threads, shape.batch * shape.heads, shape.cost(), [&](Index head, Index end) {
    MixerBackward mixer{{shape, qkv, write, erase, alpha, lengths}, d_write, d_erase, d_alpha};
    for (; head < end; ++head)
      mixer.backward(head, d_mixed, d_last, d_keys, d_values, notes, d_qkv, d_state);
  });
}

// inputs [batch, count - 1 + length, width]   taps [count, width]   out [batch, length, width]
KERNEL conv_forward(Index threads, const Real* inputs, const Real* taps, const Real* bias,
                    Real* out, Index batch, Index length, Index count, Index width) {
  return for_each(threads, batch * length, (count + 8) * width, [&](Index row) {
    const Real* oldest = inputs + (row + row / length * (count - 1)) * width;
    convolve_row(oldest, taps, bias, out + row * width, count, width);
  });
}

// d_totals is room for the gradient before the activation, shaped like d_out. d_weights
// [groups, count + 1, width] starts at zero, and sums the taps' and the bias's over `group` rows.
KERNEL conv_backward(Index threads, const Real* d_out, const Real* inputs, const Real* taps,
                     const Real* bias, Real* d_totals, Real* d_inputs, Real* d_weights, Index batch,
                     Index length, Index count, Index width, Index group) {
  const Index rows = batch * length, padded = length + count - 1;
  for_each(threads, ceil_div(rows, group), group * (2 * count + 8) * width, [&](Index part) {
    for (Index row = part * group; row < std::min((part + 1) * group, rows); ++row) {
      const Real* oldest = inputs + (row + row / length * (count - 1)) * width;
      Real *d = d_totals + row * width, *total = d_weights + part * (count + 1) * width;
      for (Index i = 0; i < width; i += LANES) {
        const Vec slope = silu_slope(convolve(oldest, taps, bias, count, width, i));
        store(d + i, slope * load(d_out + row * width + i, width - i), width - i);
      }
      for (Index tap = 0; tap < count; ++tap)
        add_product(total + tap * width, d, oldest + tap * width, width);
      add_scaled(total + count * width, 1, d, width);
    }
  });
  return for_each(threads, batch * padded, count * width, [&](Index row) {
    const Index b = row / padded, t = row % padded;
    std::fill_n(d_inputs + row * width, width, 0);
    for (Index tap = std::max<Index>(t - length + 1, 0); tap <= std::min(t, count - 1); ++tap)
      add_product(d_inputs + row * width, taps + tap * width,
                  d_totals + (b * length + t - tap) * width, width);
  });
}

KERNEL unit_forward(Index threads, const Real* x, Real* out, Index rows, Index width, double eps) {
  return for_each(threads, rows, 2 * width,
                  [&](Index row) { unit(x + row * width, out + row * width, width, eps); });
}

KERNEL unit_backward(Index threads, const Real* d_out, const Real* x, Real* d_x, Index rows,
                     Index width, double eps) {
  return for_each(threads, rows, 4 * width, [&](Index row) {
    const Index at = row * width;
    unit_gradient(d_out + at, x + at, d_x + at, width, eps);
  });
}

KERNEL products_forward(Index threads, const Real* x, const Real* factors, const Index* one,
                        const Index* other, Real* out, Index rows, Index width, Index rank,
                        Index pairs) {
  return for_each(threads, rows, 8 * pairs, [&](Index row) {
    append_products(x + row * width, factors + row * rank, one, other, out + row * (width + pairs),
                    width, pairs);
  });
}

// d_factors starts at zero.
KERNEL products_backward(Index threads, const Real* d_out, const Real* factors, const Index* one,
                         const Index* other, Real* d_factors, Index rows, Index width, Index rank,
                         Index pairs) {
  return for_each(threads, rows, 16 * pairs, [&](Index row) {
    const Real *d = d_out + row * (width + pairs) + width, *factor = factors + row * rank;
    for (Index i = 0; i < pairs; ++i) {
      d_factors[row * rank + one[i]] += d[i] * factor[other[i]];
      d_factors[row * rank + other[i]] += d[i] * factor[one[i]];
    }
  });
}
