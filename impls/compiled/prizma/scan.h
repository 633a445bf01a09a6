// The memory's recurrence for one head, for every write rule. Each token reads, decays and then
// takes `writes` steps:
//
//   out = S q     S <- alpha S     each step: p = S k,  u = g (write v - erase p),  S <- S + u k^T
//
// g is 1 + tanh |v - p| if the scan is error-gated, and otherwise 1.
//
// Steps are taken in chunks. Before step i, S = kept[i] S0 + the sum over j < i of
// fades[i][j] u_j k_j^T, where both factors are products of alphas. So matrix products do all that
// involves S0, and only the sum over j is taken step by step, which leaves g free to be nonlinear.
// Nothing is divided by a gate, and no step's result touches a later step's numbers.
#pragma once

#include <forward_list>

#include "grid.h"

constexpr Index CHUNK = LANES;  // so one vector holds a number for each step

struct ScanShape {
  Index length, writes, key_width, value_width;
  Index steps() const { return length * writes; }
  Index cost() const { return steps() * key_width * value_width; }
  Index noted(Index stretch) const {  // the size of the Notes
    return (ceil_div(steps(), stretch) * key_width + steps()) * value_width;
  }
};

// q [T,K]   k [T,N,K]   v [T,N,V]   write, erase [T,N]   alpha [T]
// Null stands for an erase of 0 and an alpha of 1. The gradients have the same layout.
template <typename Number>
struct ScanTensors {
  Number *q, *k, *v, *write, *erase, *alpha;

  ScanTensors from(Index token, ScanShape shape) const {
    const Index step = token * shape.writes;
    return {q + token * shape.key_width,  k + step * shape.key_width,
            v + step * shape.value_width, write + step,
            erase ? erase + step : erase, alpha ? alpha + token : alpha};
  }
};
using ScanInputs = ScanTensors<const Real>;

// What a run leaves for its gradients: for each `stretch` steps, a multiple of CHUNK, S^T before
// them [K,V] and then S k for each of them [stretch,V]. The last stretch may be shorter.
struct Notes {
  Real* data;
  Index stretch;
};

class Memory {
 public:
  Memory(ScanShape shape, bool error_gated)
      : writes(shape.writes),
        keys(shape.key_width),
        values(shape.value_width),
        error_gated(error_gated) {}

  // Takes `length` tokens from `state` to `last`, both [V,K], and writes their reads to out [T,V].
  void scan(ScanInputs in, Index length, const Real* state, Real* out, Real* last,
            Notes notes = {}) {
    if (length * writes == 1 && !notes.data) return step_once(in, state, out, last);
    transpose_scaled(state, keys, cells.at(0), width, values, keys);
    const Index rows = in.erase || error_gated || notes.data ? 2 * CHUNK : CHUNK;  // probes asked
    const auto note = [&](Grid from, Index size) {
      from.copy_rows(notes.data, size, values);
      notes.data += size * values;
    };
    for (Index first = 0; first < length * writes; first += CHUNK) {
      begin(in, first, length * writes);
      upcoming.clear();
      expect(in, out, first + CHUNK);
      if (notes.data) {  // this chunk's notes, which have a memory where a stretch begins
        const Index memory = first % notes.stretch ? 0 : keys;
        upcoming.add(notes.data, (memory + CHUNK) * values);
      }
      weigh(in, first, rows);
      product(upcoming, answers, probes.matrix(), rows, cells, keys);
      if (goes_by_column(in)) settle_by_column(in, first, out);
      else settle_by_step(in, first, rows, out);
      if (notes.data && first % notes.stretch == 0) note(cells, keys);
      if (notes.data) note(answers.from(CHUNK), count);
      write(in, first, cells, cells);
    }
    transpose_scaled(cells.at(0), width, last, keys, keys, values);
  }

 protected:
  // A single step is not worth transposing the memory for.
  void step_once(ScanInputs in, const Real* state, Real* out, Real* last) {
    alphas[0] = in.alpha ? *in.alpha : 1;
    dots(in.q, state, keys, values, keys, answers.at(0));
    answers.copy(0, out, values);
    dots(in.k, state, keys, values, keys, answers.at(CHUNK));
    prepare_update(in, 0, 0);
    for (Index i = 0, size = keys; i < values; ++i, state += size, last += size) {
      const Real alpha = alphas[0], u = updates.at(0)[i];
      for (Index j = 0, left = size; left > 0; j += LANES, left -= LANES)
        store(last + j, alpha * load(state + j, left) + u * load(in.k + j, left), left);
    }
  }

  const Index writes, keys, values, height = round_up(keys, LANES), width = round_up(values, LANES);
  const bool error_gated;
  std::forward_list<Buffer> buffers;             // of the grids
  const Grid cells = grid(keys, values);         // S^T: with vectors along V, no sum crosses lanes
  const Grid probes = grid(2 * CHUNK, keys);     // the queries and then the keys, or zeros
  const Grid key_columns = grid(height, CHUNK);  // the keys, transposed
  const Grid answers = grid(2 * CHUNK, values);  // for each probe x, S x before that step's decay
  const Grid updates = grid(CHUNK, values);      // each step's u
  Index count, tokens[CHUNK];  // the steps in the chunk, and the token that each begins, or -1
  Real alphas[CHUNK], kept[CHUNK + 1];
  Vec fades[CHUNK + 1], overlaps[2 * CHUNK];  // overlaps[i][j] = probe i . key j
  Vec weights[2 * CHUNK];                     // overlaps times fades
  Upcoming upcoming;

  Grid grid(Index rows, Index size) {
    return {buffers.emplace_front(rows * round_up(size, LANES)).vectors(), ceil_div(size, LANES)};
  }

  // Adds the rows of the chunk that begins at step `first` to what is upcoming. `out` is [T,V].
  template <typename Number>
  void expect(ScanTensors<Number> rows, const Real* out, Index first) {
    const Index token = first / writes, length = ceil_div(CHUNK, writes);
    upcoming.add(rows.q + token * keys, length * keys);
    upcoming.add(rows.k + first * keys, CHUNK * keys);
    upcoming.add(rows.v + first * values, CHUNK * values);
    upcoming.add(out + token * values, length * values);
  }

  // Finds the tokens and decays of the chunk that begins at step `first`.
  void begin(ScanInputs in, Index first, Index steps) {
    count = std::min(CHUNK, steps - first);
    kept[0] = 1, fades[0] = Vec{};
    for (Index i = 0, token = ceil_div(first, writes); i < CHUNK; ++i) {
      tokens[i] = i < count && first + i == token * writes ? token++ : -1;
      alphas[i] = in.alpha && tokens[i] >= 0 ? in.alpha[tokens[i]] : 1;
      kept[i + 1] = alphas[i] * kept[i];
      fades[i + 1] = lane_numbers() == Real(i) ? splat(1) : alphas[i] * fades[i];
    }
  }

  // Each step that begins a token gets its row of x [T, size], and the others get zeros.
  INLINE void fill_by_token(Grid to, const Real* x, Index size) const {
    if (writes == 1 && count == CHUNK) return to.fill_rows(x + tokens[0] * size, CHUNK, size);
    for (Index i = 0; i < CHUNK; ++i) to.fill(i, x + tokens[i] * size, tokens[i] < 0 ? 0 : size);
  }

  // Loads the probes, and finds the overlaps and weights of the first `rows`.
  void weigh(ScanInputs in, Index first, Index rows) {
    fill_by_token(probes, in.q, keys);
    probes.from(CHUNK).fill_rows(in.k + first * keys, count, keys);
    for (Index i = count; i < CHUNK; ++i) probes.fill(CHUNK + i, in.k, 0);
    probes.from(CHUNK).transpose_to(key_columns, CHUNK);
    product(upcoming, {overlaps, 1}, probes.matrix(), rows, key_columns, keys);
    for (Index i = 0; i < rows; ++i) weights[i] = overlaps[i] * fades[i % CHUNK];
  }

  struct Surprise {
    Real gain = 1;
    Real slope = 0;  // the gradient of the gain is slope * (v - p); it is taken as 0 where v = p
  };

  INLINE Surprise surprise(const Real* v, Index i) const {
    if (!error_gated) return {};
    Vec squares = {};
    for (Index j = 0, left = values; left > 0; j += LANES, left -= LANES) {
      const Vec error = load(v + j, left) - alphas[i] * load(answers.at(CHUNK + i) + j, left);
      squares += error * error;
    }
    const Real length = std::sqrt(sum(squares)), rest = std::exp(-2 * length);
    const Real gain = 2 / (1 + rest);
    return {gain, length > 0 ? gain * gain * rest / length : 0};
  }

  // Finds step i's u from the answer to its key.
  INLINE void prepare_update(ScanInputs in, Index first, Index i) const {
    const Real *v = in.v + (first + i) * values, gain = surprise(v, i).gain;
    const Real write = gain * in.write[first + i];
    const Real erase = in.erase ? gain * in.erase[first + i] * alphas[i] : 0;
    Vec *const u = updates[i], *const answer = answers[CHUNK + i];
    for (Index j = 0, left = values; left > 0; ++j, left -= LANES)
      u[j] = write * load(v + j * LANES, left) - (in.erase ? erase * answer[j] : Vec{});
  }

  // In the delta rule no column of V depends on another. It takes a whole chunk of whole vectors.
  bool goes_by_column(ScanInputs in) const {
    return in.erase && !error_gated && count == CHUNK && values == width;
  }

  // Adds the chunk's own updates to the answers, finding each in turn, and writes the reads.
  void settle_by_step(ScanInputs in, Index first, Index rows, Real* out) {
    for (Index i = 0; i < count; ++i) {
      for (Index p = i; p < rows; p += CHUNK)
        strip<true, 1, 4>(answers.from(p), Grid{weights + p, 1}.matrix(), updates, i, answers[p],
                          kept[i]);
      prepare_update(in, first, i);
      if (tokens[i] >= 0) answers.copy(i, out + tokens[i] * values, values);
    }
  }

  // The same, for one vector of columns at a time, with all its steps in registers.
  void settle_by_column(ScanInputs in, Index first, Real* out) {
    Real erase[CHUNK];
    store(erase, load(in.erase + first) * load(alphas));
    const Real *write = in.write + first, *weight = Grid{weights, 1}.at(0);
    const Index size = values;
    for (Index j = 0; j < size; j += LANES) {
      const Real *v = in.v + first * size + j, *read = answers.at(0) + j;
      Real *const answer = answers.at(CHUNK) + j, *const u = updates.at(0) + j;
      Vec x[CHUNK];  // a step's answer, until its turn makes it the update
      UNROLLED for (int i = 0; i < CHUNK; ++i)
        x[i] = kept[i] * load(answer + i * size);
      UNROLLED for (int i = 0; i < CHUNK; ++i) {
        store(answer + i * size, x[i]);
        x[i] = write[i] * load(v + i * size) - erase[i] * x[i];
        store(u + i * size, x[i]);
        UNROLLED for (int later = i + 1; later < CHUNK; ++later)
          x[later] += weight[(CHUNK + later) * CHUNK + i] * x[i];
      }
      UNROLLED for (int i = 0; i < CHUNK; ++i) {
        if (tokens[i] < 0) continue;
        Vec total = kept[i] * load(read + i * size);
        UNROLLED for (int earlier = 0; earlier < i; ++earlier)
          total += weight[i * CHUNK + earlier] * x[earlier];
        store(out + tokens[i] * size + j, total);
      }
    }
  }

  // Takes a memory from the start of the chunk to its end. This fades the updates.
  void write(ScanInputs in, Index first, Grid before, Grid after) {
    const Grid u = updates;
    for (Index i = 0, steps = count; i < steps; ++i) {
      const Real fade = fades[CHUNK][i];
      for (Index j = 0; j < u.vectors; ++j) u[i][j] *= fade;
    }
    const Matrix columns{in.k + first * keys, 1, keys};
    product<true>(upcoming, after, columns, keys, updates, count, before.data, kept[CHUNK]);
  }
};
