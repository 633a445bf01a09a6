// Small matrices in working memory: their transposes and products.
#pragma once

#include "rows.h"

// to [columns, rows] = factor * from [rows, columns] transposed, with zeros up to a whole vector
// where to_step has room for them.
inline void transpose_scaled(const Real* from, Index from_step, Real* to, Index to_step, Index rows,
                             Index columns, Real factor = 1) {
  const auto read = [=](Index i, Index j) { return load(from + i * from_step + j, columns - j); };
  transpose(rows, columns, read,
            [=](Index j, Index i, Vec x) { store(to + j * to_step + i, factor * x, to_step - i); });
}

INLINE Vec lane_numbers() {
  Vec lane;
  UNROLLED for (int i = 0; i < LANES; ++i) lane[i] = i;
  return lane;
}

INLINE void copy_vectors(const Real* from, Real* to, Index count) {
  _Pragma("GCC unroll 4") for (Index i = 0; i < count; ++i)
    store(to + i * LANES, load(from + i * LANES));
}

// A view of rows that are padded to whole vectors.
struct Grid {
  Vec* data;
  Index vectors;

  Index width() const { return vectors * LANES; }
  Vec* operator[](Index row) const { return data + row * vectors; }
  Real* at(Index row) const { return reinterpret_cast<Real*>((*this)[row]); }
  Grid from(Index row) const { return {(*this)[row], vectors}; }
  Matrix matrix() const { return {at(0), width(), 1}; }

  // Zeros follow the `size` numbers.
  INLINE void fill(Index row, const Real* x, Index size) const {
    Vec* const to = (*this)[row];
    for (Index j = 0, end = vectors; j < end; ++j) to[j] = load(x + j * LANES, size - j * LANES);
  }

  // `count` rows from x [count, size].
  INLINE void fill_rows(const Real* x, Index count, Index size) const {
    if (size == width()) return copy_vectors(x, at(0), count * vectors);
    for (Index i = 0; i < count; ++i) fill(i, x + i * size, size);
  }

  // The way back.
  INLINE void copy_rows(Real* to, Index count, Index size) const {
    if (size == width()) return copy_vectors(at(0), to, count * vectors);
    for (Index i = 0; i < count; ++i) copy(i, to + i * size, size);
  }

  INLINE void copy(Index row, Real* to, Index size) const { scale(at(row), 1, to, size); }

  // Its first `rows` rows, a multiple of LANES, become the columns of `to`.
  void transpose_to(Grid to, Index rows) const {
    const auto read = [*this](Index i, Index j) { return (*this)[i][size_t(j) / LANES]; };
    transpose(rows, width(), read, [=](Index j, Index i, Vec x) { to[j][size_t(i) / LANES] = x; });
  }
};

// Memory that will be needed soon. Products fetch it a little at a time while they multiply.
class Upcoming {
 public:
  static constexpr Index PACE = 32 / sizeof(Real);  // numbers for each step of a product's depth

  void clear() { next = count = 0; }

  void add(const Real* data, Index size) {
    if (count < MOST) ranges[count++] = {data, data + size};
  }

  // Where a product of this depth is to fetch from, or `cached` if nothing is left.
  INLINE const Real* take(Index depth, const Real* cached) {
    if (next == count) return cached;
    const Real* from = ranges[next].first;
    if ((ranges[next].first += depth * PACE) >= ranges[next].second) ++next;
    return from;
  }

 private:
  static constexpr int MOST = 8;
  std::pair<const Real*, const Real*> ranges[MOST];
  int next = 0, count = 0;
};

// ROWS rows of to = a x, for x [depth, width]. ADDS adds factor * base, which is laid out as `to`.
// The factor is a reference because the sums leave no register for it.
template <bool ADDS, int ROWS, int WIDEST = SPAN>
INLINE void strip(Grid to, Matrix a, Grid x, Index depth, const Vec* base, const Real& factor,
                  Upcoming* upcoming = nullptr) {
  for_spans<WIDEST>(x.width(), [&](Index start, auto span) __attribute__((always_inline)) {
    Vec* row = to.data + start / LANES;
    const Vec* old = base + start / LANES;
    const auto finish = [&](int, int t, Vec total) {
      row[t] = ADDS ? total + factor * old[t] : total;
      if (t == span - 1) row += to.vectors, old += to.vectors;
    };
    const Real* ahead = upcoming ? upcoming->take(depth, x.at(0)) : nullptr;
    const auto fetch = [=](Index k) __attribute__((always_inline)) {
      if (upcoming) __builtin_prefetch(ahead + k * Upcoming::PACE, 0, 2);
    };
    multiply<ROWS, span>(a, x.data + start / LANES, depth, finish, 1, x.vectors, fetch);
  });
}

// The same for any number of rows, in strips whose sums are enough to keep the multipliers busy.
// With ADDS the sums are short and their stores dominate, which favours a low strip.
template <bool ADDS = false>
void product(Upcoming& upcoming, Grid to, Matrix a, Index rows, Grid x, Index depth,
             const Vec* base = nullptr, const Real& factor = 1) {
  Index i = 0;
  const auto old = [&] { return base + i * to.vectors; };
  for (; x.vectors == 1 && rows - i >= 8; i += 8)
    strip<ADDS, 8, 1>(to.from(i), a.from(i, 0), x, depth, old(), factor);
  for (; !ADDS && rows - i >= 10; i += 6)
    strip<ADDS, 6>(to.from(i), a.from(i, 0), x, depth, old(), factor, &upcoming);
  for (; rows - i >= 4; i += 4)
    strip<ADDS, 4>(to.from(i), a.from(i, 0), x, depth, old(), factor, &upcoming);
  for (; i < rows; ++i) strip<ADDS, 1>(to.from(i), a.from(i, 0), x, depth, old(), factor);
}
