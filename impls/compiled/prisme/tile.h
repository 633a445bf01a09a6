// The innermost loop of both the dense layers and attention. It works on panels: a few tokens side
// by side in the lanes, [channel][token]. The other factor is read where it lies, so weights and
// caches are never repacked, and nothing derived from them can go stale.
#pragma once

#include "kernel.h"

constexpr Index TILE_ROWS = 6;
constexpr Index PANEL_VECTORS = REGISTERS / 8;
constexpr Index PANEL = PANEL_VECTORS * LANES;  // the most tokens in one panel

// Entry (row, k) is data[row * row_stride + k * step].
struct Matrix {
  const Real* data;
  Index rows, depth, row_stride, step;

  Matrix slice(Index first, Index count) const {
    return {data + first * row_stride, std::min(count, rows - first), depth, row_stride, step};
  }
  Matrix transposed() const { return {data, depth, rows, step, row_stride}; }
};

inline Matrix row_major(const Real* data, Index rows, Index depth) {
  return {data, rows, depth, depth, 1};
}

// parallel_for, but running out of memory is an exception again once the threads have joined.
template <typename Body>
void in_ranges(Index threads, Index items, Index cost, Body body) {
  if (parallel_for(threads, items, cost, body)) throw std::bad_alloc();
}

template <typename Body>
void for_each(Index threads, Index items, Index cost, Body body) {
  in_ranges(threads, items, cost, [&](Index first, Index last) {
    for (Index item = first; item < last; ++item) body(item);
  });
}

template <int VECTORS>
void multiply_panel(const Matrix& a, const Real* panel, Real* out) {
  for (Index first = 0; first < a.rows; first += TILE_ROWS) {
    const Real* row[TILE_ROWS];
    UNROLLED for (int r = 0; r < TILE_ROWS; ++r)
      row[r] = a.data + std::min(first + r, a.rows - 1) * a.row_stride;
    const Real* next_tile = row[TILE_ROWS - 1] + a.row_stride;
    Vec total[TILE_ROWS][VECTORS] = {};
    for (Index k = 0, at = 0; k < a.depth; ++k, at += a.step) {
      __builtin_prefetch(next_tile + k * TILE_ROWS, 0, 2);
      Vec x[VECTORS];
      UNROLLED for (int v = 0; v < VECTORS; ++v)
        x[v] = load(panel + (k * VECTORS + v) * LANES);
      UNROLLED for (int r = 0; r < TILE_ROWS; ++r) UNROLLED
        for (int v = 0; v < VECTORS; ++v) total[r][v] += row[r][at] * x[v];
    }
    UNROLLED for (int r = 0; r < TILE_ROWS; ++r) UNROLLED
      for (int v = 0; v < VECTORS; ++v)
        store(out + ((first + r) * VECTORS + v) * LANES, total[r][v]);
  }
}

// out[row][token] = sum over k of a(row, k) panel[k][token], where both panels are `width` tokens
// wide, a multiple of LANES. `out` needs room for a whole number of tiles.
template <int VECTORS = PANEL_VECTORS>
void multiply(const Matrix& a, const Real* panel, Index width, Real* out) {
  if (width == VECTORS * LANES) return multiply_panel<VECTORS>(a, panel, out);
  if constexpr (VECTORS > 1) multiply<VECTORS - 1>(a, panel, width, out);
}

// Fills a panel from `tokens` rows that start at source(token). Spare lanes are zero.
template <typename Source>
void to_panel(Source source, Index tokens, Index channels, Real* panel) {
  const Index width = round_up(tokens, LANES);
  for (Index token = 0; token < tokens; token += LANES) {
    const Real* row[LANES];
    for (Index i = 0; i < LANES; ++i) row[i] = source(std::min(token + i, tokens - 1));
    for (Index channel = 0; channel < channels; channel += LANES) {
      Vec block[LANES];
      UNROLLED for (int i = 0; i < LANES; ++i)
        block[i] = load(row[i] + channel, token + i < tokens ? channels - channel : 0);
      transpose(block);
      for (Index i = 0; i < std::min(LANES, channels - channel); ++i)
        store(panel + (channel + i) * width + token, block[i]);
    }
  }
}

// The way back: sink(token, channel, values) receives LANES channels at a time.
template <typename Sink>
void from_panel(const Real* panel, Index tokens, Index channels, Sink sink) {
  const Index width = round_up(tokens, LANES);
  for (Index token = 0; token < tokens; token += LANES)
    for (Index channel = 0; channel < channels; channel += LANES) {
      Vec block[LANES];
      UNROLLED for (int i = 0; i < LANES; ++i)
        block[i] = load(panel + std::min(channel + i, channels - 1) * width + token);
      transpose(block);
      for (Index i = 0; i < std::min(LANES, tokens - token); ++i)
        sink(token + i, channel, block[i]);
    }
}
