// What the kernels share that take a graph row by row, with no schedule. A thread owns whole rows,
// so there are no atomics, and the bits do not depend on the number of threads.
#pragma once
#include <omp.h>

#include <algorithm>
#include <cstdlib>

#include "pages.h"
#include "vectors.h"

// Dense operands have `heads` x `channels` numbers in a row.
struct Rows {
  const int32_t *offsets, *cols, *edges;
  int64_t height, heads, channels, dtype, threads;

  INLINE int64_t width() const { return heads * channels; }
  INLINE int64_t nnz() const { return offsets[height]; }
  INLINE int64_t edge(int64_t entry) const { return edges ? edges[entry] : entry; }
};

constexpr int kBlock = 8;  // entries that are taken together
constexpr int kShortRow = 5;

INLINE void prefetch(const void* start, int64_t bytes) {
  const int64_t wanted = std::min<int64_t>(bytes, 1024);
  for (int64_t byte = 0; byte < wanted; byte += 64) __builtin_prefetch((const char*)start + byte);
  if (wanted % 64) __builtin_prefetch((const char*)start + wanted - 1);
}

// Asks for the row of `matrix` that the next block will gather in this entry's place.
template <class E>
INLINE void prefetch_ahead(const Rows& g, int64_t entry, const E* matrix, int64_t width) {
  if (entry + kBlock < g.nnz()) prefetch(matrix + g.cols[entry + kBlock] * width, width * sizeof(E));
}

// The same for an array in the order of the caller's edges.
template <class E>
INLINE void prefetch_edge(const Rows& g, int64_t entry, const E* array, int64_t width) {
  if (array && g.edges && entry + kBlock < g.nnz()) __builtin_prefetch(array + g.edges[entry + kBlock] * width);
}

// A thread's memory, handed out in zeroed pieces.
class Scratch {
 public:
  explicit Scratch(char* start) : next_(start) {}
  template <class E>
  E* take(int64_t count) {
    const int64_t bytes = (count * sizeof(E) + 63) / 64 * 64;
    E* piece = (E*)std::memset(next_, 0, bytes);
    next_ += bytes;
    return piece;
  }

 private:
  char* next_;
};

// Calls body(first row, end row, scratch) on runs of about equal work. Nonzero if memory ran out.
template <class Body>
int in_parallel(const Rows& g, Body body) {
  const auto work = [&](int64_t row) { return g.offsets[row] + 2 * row; };
  const int64_t total = work(g.height);
  const int64_t runs = std::clamp<int64_t>(total * std::max<int64_t>(g.width(), 16) >> 16, 1, 16 * g.threads);
  const auto start = [&](int64_t run) {
    int64_t low = 0, high = g.height;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (work(middle) < total * run / runs) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  // Room for three padded rows, and for four blocks of a number for each head.
  const int64_t share = ((6 * g.width() + 4 * kBlock * (g.heads + 4)) * sizeof(double) / 128 + 12) * 128;
  char* scratch = (char*)std::aligned_alloc(128, share * g.threads);
  if (!scratch) return 1;
#pragma omp parallel for schedule(dynamic) num_threads(g.threads) if (runs > 1)
  for (int64_t run = 0; run < runs; ++run) body(start(run), start(run + 1), Scratch(scratch + share * omp_get_thread_num()));
  std::free(scratch);
  return 0;
}

// One row's sums and its own features. A head is `count` vectors of L lanes, and the last ends at
// the head's end, overlapping the one before, so there is no scalar tail.
template <class T, int L>
struct Row {
  using A = Wide<T>;
  using V = Vector<A, L>;

  const int64_t heads, channels, count;
  V *const sums, *const own;
  V lanes = {};

  Row(const Rows& g, Scratch& scratch)
      : heads(g.heads), channels(g.channels), count((channels + L - 1) / L),
        sums(scratch.take<V>(heads * count)), own(scratch.take<V>(heads * count)) {
    for (int lane = 0; lane < L; ++lane) lanes[lane] = lane - (count * L - channels);
  }

  // Calls body(vector's number, its place in a row, whether it may overlap).
  template <class Body>
  INLINE void each_of(int64_t head, Body body) const {
    const int64_t first = head * count, start = head * channels, last = count - 1;
    for (int64_t k = 0; k < last; ++k) body(first + k, start + k * L, false);
    body(first + last, start + channels - L, true);
  }

  // Zero in the lanes that the vector before has had.
  INLINE V once(V v, bool overlaps) const { return overlaps ? (lanes >= 0 ? v : V{}) : v; }

  INLINE void hold(const T* features) {
    for (int64_t head = 0; head < heads; ++head)
      each_of(head, [&](int64_t k, int64_t at, bool) INLINED { own[k] = load<L>(features + at); });
  }

  // Writes the sums, each head's times its factor, and clears them.
  template <class Factor>
  INLINE void flush(T* out, Factor factor) {
    for (int64_t head = 0; head < heads; ++head) {
      const A scale = factor(head);
      each_of(head, [&](int64_t k, int64_t at, bool) INLINED {
        store<L>(out + at, sums[k] * scale);
        sums[k] = V{};
      });
    }
  }

  // sums += weight * gathered row, and with DOTS, dot = own . gathered row, for each of `entries`.
  // An entry's weights and dots, one for each head, lie `stride` after those of the one before.
  template <bool DOTS>
  __attribute__((noinline)) void add(const T* gathered, const int32_t* cols, int64_t entries,
                                     const A* weights, A* dots, int64_t stride) {
    int64_t i = 0;
    for (; i + 4 <= entries; i += 4) step<4, DOTS>(gathered, cols + i, weights + i * stride, dots + i * stride, stride);
    for (; i < entries; ++i) step<1, DOTS>(gathered, cols + i, weights + i * stride, dots + i * stride, stride);
  }

  // A whole row of at most kShortRow entries, straight from the gathered rows to the output.
  INLINE void write_short(const T* gathered, const int32_t* cols, int64_t entries, const A* weights, A scale, T* out) const {
    switch (entries) {
      case 0: return write<0>(gathered, cols, weights, scale, out);
      case 1: return write<1>(gathered, cols, weights, scale, out);
      case 2: return write<2>(gathered, cols, weights, scale, out);
      case 3: return write<3>(gathered, cols, weights, scale, out);
      case 4: return write<4>(gathered, cols, weights, scale, out);
      default: return write<kShortRow>(gathered, cols, weights, scale, out);
    }
  }

 private:
  template <int K>
  INLINE void write(const T* gathered, const int32_t* cols, const A* weights, A scale, T* out) const {
    const Row self = *this;
    const T* rows[K + 1];
    for (int i = 0; i < K; ++i) rows[i] = gathered + cols[i] * heads * channels;
    for (int64_t head = 0; head < self.heads; ++head) {
      A weight[K + 1];
      for (int i = 0; i < K; ++i) weight[i] = weights[i * self.heads + head];
      self.each_of(head, [&](int64_t, int64_t at, bool) INLINED {
        V sum = {};
#pragma GCC unroll 5
        for (int i = 0; i < K; ++i) sum += weight[i] * load<L>(rows[i] + at);
        store<L>(out + at, sum * scale);
      });
    }
  }

  template <int K, bool DOTS>
  INLINE void step(const T* gathered, const int32_t* cols, const A* weights, A* dots, int64_t stride) {
    const Row self = *this;  // a copy, which no store can be feared to change
    const T* rows[K];
#pragma GCC unroll 4
    for (int i = 0; i < K; ++i) rows[i] = gathered + cols[i] * heads * channels;
    for (int64_t head = 0; head < self.heads; ++head) {
      A weight[K];
      V dot[K] = {};
#pragma GCC unroll 4
      for (int i = 0; i < K; ++i) weight[i] = weights[i * stride + head];
      self.each_of(head, [&](int64_t k, int64_t at, bool overlaps) INLINED {
        V sum = self.sums[k];
#pragma GCC unroll 4
        for (int i = 0; i < K; ++i) {
          const V x = load<L>(rows[i] + at);
          sum += weight[i] * x;
          if (DOTS) dot[i] += self.once(x * self.own[k], overlaps);
        }
        self.sums[k] = sum;
      });
#pragma GCC unroll 4
      for (int i = 0; DOTS && i < K; ++i) dots[i * stride + head] = add_lanes<A, L>(dot[i]);
    }
  }
};

// Calls body(null pointer of the element type, lanes), with the widest vector that fits a head.
template <class Body>
int by_shape(const Rows& g, Body body) {
  return by_dtype(g.dtype, [&](auto* tag) {
    constexpr int most = kVectorBytes / sizeof(Wide<std::remove_pointer_t<decltype(tag)>>);
    if (g.channels >= most) return body(tag, std::integral_constant<int, most>{});
    if constexpr (most > 4) {
      if (g.channels >= 4) return body(tag, std::integral_constant<int, 4>{});
    }
    return body(tag, std::integral_constant<int, 1>{});
  });
}
