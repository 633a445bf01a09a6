// Dense layers, RMSNorm and SwiGLU on rows of activations.
#pragma once

#include "layers.h"
#include "tile.h"

// What a product does with the value already in its output.
enum class Finish { REPLACE, ADD, GATE };  // GATE: silu(old) * product

INLINE void finish(Finish how, Real* out, Vec product, Index left) {
  if (how == Finish::ADD) product += load(out, left);
  if (how == Finish::GATE) product *= silu(load(out, left));
  store(out, product, left);
}

// Rows of activations, prepared once for any number of products. With few rows a product is bound
// by reading its weights, and takes dot products; with more it goes through panels. Either way a
// row's result does not depend on the other rows' values or on the number of threads.
class Inputs {
 public:
  Inputs(Index threads, Matrix x)
      : threads(threads), x(x), panels(round_up(x.rows, LANES) * x.depth) {}

  // out[row * stride + i] = sum over k of weight(i, k) x(row, k)
  void times(const Matrix& weight, Real* out, Index stride, Finish how = Finish::REPLACE) {
    if (x.rows <= FEW_ROWS && weight.step == 1) return by_dots(weight, out, stride, how);
    if (x.rows <= FEW_ROWS && how == Finish::REPLACE) return by_sums(weight, out, stride);
    by_panels(weight, out, stride, how);
  }

  void times(const Real* weight, Index outputs, Real* out, Finish how = Finish::REPLACE) {
    times(row_major(weight, outputs, x.depth), out, outputs, how);
  }

 private:
  static constexpr Index FEW_ROWS = 3;
  static constexpr Index STRIPE = 48;       // outputs: whole tiles and whole vectors
  static constexpr Index BLOCK_ROWS = 256;  // share one pass over the weights

  void by_dots(const Matrix& weight, Real* out, Index stride, Finish how) const {
    for_each(threads, ceil_div(weight.rows, LANES), LANES * x.depth * x.rows, [&](Index item) {
      const Matrix block = weight.slice(item * LANES, LANES);
      for (Index row = 0; row < x.rows; ++row)
        finish(how, out + row * stride + item * LANES, dots(block, x.data + row * x.row_stride),
               block.rows);
    });
  }

  // One row after another: a single prefetched stream reads memory faster than several do.
  static Vec dots(const Matrix& block, const Real* x) {
    constexpr Index AHEAD = 6144 / sizeof(Real);
    Vec totals[LANES] = {};
    for (Index r = 0; r < block.rows; ++r) {
      const Real* row = block.data + r * block.row_stride;
      Vec even = {}, odd = {};
      Index k = 0;
      for (; k + 2 * LANES <= block.depth; k += 2 * LANES) {
        __builtin_prefetch(row + k + AHEAD);
        __builtin_prefetch(row + k + AHEAD + LANES);
        even += load(row + k) * load(x + k);
        odd += load(row + k + LANES) * load(x + k + LANES);
      }
      for (; k < block.depth; k += LANES)
        even += load(row + k, block.depth - k) * load(x + k, block.depth - k);
      totals[r] = even + odd;
    }
    return sums(totals);
  }

  // For a transposed weight, whose outputs are adjacent in memory.
  void by_sums(const Matrix& weight, Real* out, Index stride) const {
    for_each(threads, x.rows, weight.rows * x.depth, [&](Index row) {
      std::fill_n(out + row * stride, weight.rows, 0);
      for (Index k = 0; k < x.depth; ++k)
        add_scaled(out + row * stride, x.data[row * x.row_stride + k],
                   weight.data + k * weight.step, weight.rows);
    });
  }

  void by_panels(const Matrix& weight, Real* out, Index stride, Finish how) {
    fill_panels();
    const Index stripes = ceil_div(weight.rows, STRIPE);
    const Index cost = STRIPE * x.depth * std::min(x.rows, BLOCK_ROWS);
    for (Index block = 0; block < x.rows; block += BLOCK_ROWS)
      for_each(threads, stripes, cost, [&](Index item) {
        const Matrix stripe = weight.slice(item * STRIPE, STRIPE);
        alignas(Vec) Real products[STRIPE * PANEL];
        for (Index first = block; first < std::min(block + BLOCK_ROWS, x.rows); first += PANEL) {
          const Index tokens = std::min(PANEL, x.rows - first);
          multiply(stripe, panels + first * x.depth, round_up(tokens, LANES), products);
          Real* corner = out + first * stride + item * STRIPE;
          from_panel(products, tokens, stripe.rows, [&](Index token, Index i, Vec product) {
            finish(how, corner + token * stride + i, product, stripe.rows - i);
          });
        }
      });
  }

  void fill_panels() {
    if (filled) return;
    for_each(threads, ceil_div(x.rows, PANEL), PANEL * x.depth, [&](Index item) {
      const Matrix part = x.slice(item * PANEL, PANEL);
      const auto source = [&](Index token) { return part.data + token * part.row_stride; };
      to_panel(source, part.rows, x.depth, panels + item * PANEL * x.depth);
    });
    filled = true;
  }

  const Index threads;
  const Matrix x;
  Buffer panels;
  bool filled = false;
};

// A norm's gain and then the three matrices of the SwiGLU behind it.
struct MlpWeights {
  const Real *norm, *gate, *up, *down;
};

// The operations on `count` rows of one residual stream.
class Stream {
 public:
  Stream(Index threads, Index count, Index width, Real epsilon)
      : threads(threads), count(count), width(width), epsilon(epsilon), scratch(count * width) {}

  Inputs plain(const Real* x) const { return {threads, row_major(x, count, width)}; }

  // Valid until the next call.
  Inputs normed(const Real* x, const Real* gain) const {
    for_each(threads, count, 3 * width, [&](Index row) {
      rms_norm(x + row * width, gain, scratch + row * width, width, epsilon);
    });
    return plain(scratch);
  }

  // x += swiglu(norm(x))
  void add_mlp(const MlpWeights& weights, Index hidden_width, Real* x) const {
    Buffer hidden(count * hidden_width);
    Inputs inputs = normed(x, weights.norm);
    inputs.times(weights.gate, hidden_width, hidden);
    inputs.times(weights.up, hidden_width, hidden, Finish::GATE);
    Inputs(threads, row_major(hidden, count, hidden_width))
        .times(weights.down, width, x, Finish::ADD);
  }

  const Index threads, count, width;

 private:
  const Real epsilon;
  Buffer scratch;
};
