// What every kernel uses: the scalar types, one SIMD vector, working memory and a parallel loop.
// native.py says how a kernel is called.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <new>
#include <thread>
#include <utility>
#include <vector>

// A kernel returns 0, or 1 if it ran out of memory.
#define KERNEL extern "C" int

using Real = REAL;
using Index = int64_t;

// Small helpers, which must be inlined for their vectors to stay in registers.
#define INLINE inline __attribute__((always_inline))
// Goes before a loop of fixed length over an array of vectors, for the same reason.
#define UNROLLED _Pragma("GCC unroll 32")

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64, REGISTERS = 32;
#elif defined(__AVX__)
constexpr int VECTOR_BYTES = 32, REGISTERS = 16;
#else
constexpr int VECTOR_BYTES = 16, REGISTERS = 16;
#endif
constexpr Index LANES = VECTOR_BYTES / sizeof(Real);  // from 2 to 16

// Supports + - * / with another Vec or a Real, and [lane]. Vec{} is zero.
typedef Real Vec __attribute__((vector_size(VECTOR_BYTES)));

inline Index ceil_div(Index size, Index step) { return (size + step - 1) / step; }

inline Index round_up(Index size, Index step) { return ceil_div(size, step) * step; }

inline Vec splat(Real x) { return x - Vec{}; }

inline Vec load(const Real* from) {
  Vec x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline void store(Real* to, Vec x) { std::memcpy(to, &x, sizeof x); }

// For the end of a row: touch at most `left` elements. Lanes beyond them load as zero.
#if defined(__AVX__)
typedef float Words __attribute__((vector_size(VECTOR_BYTES)));
inline int words_in(Index left) { return std::clamp<Index>(left, 0, LANES) * (sizeof(Real) / 4); }
#endif
#if defined(__AVX512F__)
INLINE Vec load(const Real* from, Index left) {
  // A mask takes several instructions to make, and a masked load has to wait for an earlier store.
  if (__builtin_expect(left >= LANES, 1)) return load(from);
  return (Vec)__builtin_ia32_loadups512_mask((const float*)from, Words{},
                                             (1 << words_in(left)) - 1);
}

INLINE void store(Real* to, Vec x, Index left) {
  if (__builtin_expect(left >= LANES, 1)) return store(to, x);
  __builtin_ia32_storeups512_mask((float*)to, (Words)x, (1 << words_in(left)) - 1);
}
#else
INLINE Vec load(const Real* from, Index left) {
  if (__builtin_expect(left >= LANES, 1)) return load(from);
#if defined(__AVX__)
  const auto mask = Words{0, 1, 2, 3, 4, 5, 6, 7} < float(words_in(left));
  return (Vec)__builtin_ia32_maskloadps256((const Words*)from, mask);
#else
  Vec x = {};
  for (Index i = 0; i < left; ++i) x[i] = from[i];
  return x;
#endif
}

INLINE void store(Real* to, Vec x, Index left) {
  if (__builtin_expect(left >= LANES, 1)) return store(to, x);
  Real lanes[LANES];
  store(lanes, x);
  for (Index i = 0; i < left; ++i) to[i] = lanes[i];
}
#endif

// For a vector that is used several times, which GCC would otherwise load again for each use.
INLINE Vec load_once(const Real* from) {
  Vec x = load(from);
#if defined(__AVX__)
  asm("" : "+v"(x));
#endif
  return x;
}

// Think of a and b as the rows of 2 x 2 blocks, each entry STEP lanes wide: this transposes them.
template <int STEP, typename Vector, size_t... I>
INLINE void exchange(Vector& a, Vector& b, std::index_sequence<I...>) {
  constexpr size_t SIZE = sizeof...(I);
#if defined(__clang__)
#define SHUFFLE(...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif
  const Vector low = SHUFFLE((I & STEP ? SIZE + I - STEP : I)...);
  b = SHUFFLE((I & STEP ? SIZE + I : I + STEP)...);
  a = low;
#undef SHUFFLE
}

// The sum of the lanes.
template <int STEP = LANES / 2>
INLINE Real sum(Vec x) {
  Vec other = x;
  exchange<STEP>(x, other, std::make_index_sequence<LANES>());
  if constexpr (STEP > 1) return sum<STEP / 2>(x + other);
  return (x + other)[0];
}

// Lane i of the result is sum(x[i]), for LANES vectors, at a fraction of the cost. Overwrites x.
template <int STEP = LANES / 2>
INLINE Vec sums(Vec* x) {
  UNROLLED for (int i = 0; i < STEP; ++i) {
    exchange<STEP>(x[i], x[i + STEP], std::make_index_sequence<LANES>());
    x[i] += x[i + STEP];
  }
  if constexpr (STEP > 1) return sums<STEP / 2>(x);
  return x[0];
}

// Transposes LANES vectors in place.
template <int STEP = LANES / 2>
INLINE void transpose(Vec* x) {
  UNROLLED for (int i = 0; i < LANES; ++i)
    if (!(i & STEP)) exchange<STEP>(x[i], x[i + STEP], std::make_index_sequence<LANES>());
  if constexpr (STEP > 1) transpose<STEP / 2>(x);
}

inline Real dot(const Real* a, const Real* b, Index size) {
  Vec part[4] = {};
  Index i = 0;
  for (; i + 4 * LANES <= size; i += 4 * LANES) UNROLLED
    for (int n = 0; n < 4; ++n) part[n] += load(a + i + n * LANES) * load(b + i + n * LANES);
  for (; i < size; i += LANES) part[0] += load(a + i, size - i) * load(b + i, size - i);
  return sum((part[0] + part[1]) + (part[2] + part[3]));
}

// to += factor * from
inline void add_scaled(Real* to, Real factor, const Real* from, Index size) {
  Index i = 0;
  for (; i + LANES <= size; i += LANES) store(to + i, load(to + i) + factor * load(from + i));
  const Index left = size - i;
  if (left) store(to + i, load(to + i, left) + factor * load(from + i, left), left);
}

// e^x in each lane, to about one unit in the last place. In float32 it is 0 below x = -87 and
// infinite above x = 88.
inline Vec exp(Vec x) {
  if constexpr (sizeof(Real) == 8) {
    for (Index i = 0; i < LANES; ++i) x[i] = std::exp(x[i]);
    return x;
  }
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
  typedef uint32_t Bits __attribute__((vector_size(VECTOR_BYTES)));
  const Vec shifted = x * Real(1.4426950408889634) + Real(12582912);
  const Vec n = shifted - Real(12582912);
  const Vec r = (x - n * Real(0.693359375)) + n * Real(2.1219444005469057e-4);
  Vec series = r * Real(1.0 / 5040) + Real(1.0 / 720);
  series = (series * r + Real(1.0 / 120)) * r + Real(1.0 / 24);
  series = (series * r + Real(1.0 / 6)) * r + Real(0.5);
  series = (series * r + 1) * r + 1;
  const Vec power = series * (Vec)(((Bits)shifted + 127) << 23);
  return x < -87 ? Vec{} : x > 88 ? splat(INFINITY) : power;
}

inline Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

// Working memory, aligned for vectors and not initialised. It converts to Real*.
class Buffer {
 public:
  explicit Buffer(Index size) : bytes(new char[(ceil_div(size, LANES) + 1) * sizeof(Vec)]) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { delete[] bytes; }
  operator Real*() const { return reinterpret_cast<Real*>(data); }
  Vec* vectors() const { return data; }

 private:
  // Aligned here, because malloc's quick path for small blocks serves no aligned request.
  char* const bytes;
  Vec* const data = reinterpret_cast<Vec*>(round_up(Index(bytes), sizeof(Vec)));
};

// The threads of one kernel call. A decoding step shares out a hundred loops of a few microseconds,
// too short for an OpenMP region each. The leader takes over any share that is still unclaimed when
// its own is done, so a thread that has lost its core does not hold up every loop.
struct Team {
  enum State { IDLE, OFFERED, CLAIMED };
  struct alignas(64) Share {  // one cache line, because moving one between cores is slow
    std::atomic<State> state;
    void (*run)(void* body, Index first, Index last);
    void* body;
    Index first, last;
  };

  std::vector<Share> shares;  // the leader's is first
  std::atomic<bool> failed{false}, dismissed{false};
  alignas(64) bool sharing = false;

  void run_if_offered(Share& share) {
    State offered = OFFERED;
    if (!share.state.compare_exchange_strong(offered, CLAIMED)) return;
    if (share.first < share.last) attempt([&] { share.run(share.body, share.first, share.last); });
    share.state.store(IDLE, std::memory_order_release);
  }

  void share_out(Index items, decltype(Share::run) run, void* body) {
    sharing = true;
    for (Index member = 0, size = shares.size(); member < size; ++member) {
      Share& share = shares[member];
      share.run = run, share.body = body;
      share.first = items * member / size, share.last = items * (member + 1) / size;
      share.state.store(OFFERED, std::memory_order_release);
    }
    for (Share& share : shares) run_if_offered(share);
    for (Share& share : shares) spin_until([&] { return share.state == IDLE; });
    sharing = false;
    if (failed) throw std::bad_alloc();
  }

  void serve(Share& share) {
    for (; !dismissed; run_if_offered(share))
      spin_until([&] { return share.state == OFFERED || dismissed; });
  }

  template <typename Body>
  void attempt(Body body) try {
    body();
  } catch (const std::bad_alloc&) {
    failed = true;
  }

  template <typename Done>
  static void spin_until(Done done) {
    for (Index turn = 0; !done(); ++turn) {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
      if (turn > 1 << 15) std::this_thread::yield();
    }
  }
};
static thread_local Team* own_team = nullptr;

// Runs body() with a team for its loops, and gives what a kernel returns. Below it, running out of
// memory is an exception.
template <typename Body>
int guarded(Index threads, Body body) {
  Team team{std::vector<Team::Share>(threads)};
#pragma omp parallel num_threads(threads)
  {
    own_team = &team;
    if (const Index member = omp_get_thread_num()) team.serve(team.shares[member]);
    else team.attempt(body), team.dismissed = true;
    own_team = nullptr;
  }
  return team.failed;
}

// Splits [0, items) into one range per thread and runs body(first, last) on each. Outside `guarded`
// it gives what a kernel returns. `cost` is a rough count of the multiplications in one item: a
// small job stays on this thread, as does a loop inside another.
template <typename Body>
int parallel_for(Index threads, Index items, Index cost, Body body) {
  constexpr Index WORTH_SHARING = 1 << 14;
  if (items == 1 || items * cost < WORTH_SHARING) threads = 1;
  if (!own_team) return guarded(threads, [&] { parallel_for(threads, items, cost, body); });
  const auto run = [](void* it, Index first, Index last) { (*(Body*)it)(first, last); };
  if (threads > 1 && !own_team->sharing) own_team->share_out(items, run, &body);
  else if (items) body(0, items);
  return 0;
}

template <typename Body>
int for_each(Index threads, Index items, Index cost, Body body) {
  return parallel_for(threads, items, cost, [&](Index first, Index last) {
    for (Index item = first; item < last; ++item) body(item);
  });
}
