// One sweep over a schedule's tasks; tuning/schedule.py says what they are.
//   out[row]   = sum of value * gathered[col]
//   sddmm[edge] = own[row] . gathered[col]
// Each gathered row is read once for both.
#include <omp.h>

#include <cstdlib>

#include "pages.h"
#include "vectors.h"

namespace {

struct Task { int32_t row, begin, end, slot; };

struct Sweep {
  const Task *tasks, *splits;
  const int64_t* chunks;
  const int32_t *cols, *edges;
  int64_t task_count, split_count, chunk_count, nnz, width;
  int64_t dtype, accumulate, vector, prefetch, huge_pages;
};

template <class T>
struct Operands {
  const T *values, *gathered, *own;
  T *out, *sddmm;
  Wide<T>* slots;
};

// A row is `count` vectors of L lanes. The last one ends at the row's end, overlapping the one
// before, so there is no scalar tail. With N > 0 there are N, and they stay in registers.
template <class T, int L, int N, bool PRODUCT, bool SDDMM>
struct Worker {
  using A = Wide<T>;
  using V = Vector<A, L>;

  const Sweep s;
  const Operands<T> o;
  const int64_t count = N ? N : (s.width + L - 1) / L, last = s.width - L;

  INLINE int64_t offset(int64_t k) const { return k == count - 1 ? last : k * L; }
  INLINE int64_t edge(int64_t entry) const { return s.edges ? s.edges[entry] : entry; }

  INLINE void prefetch(int64_t entry) const {
    const char* row = (const char*)(o.gathered + s.cols[entry] * s.width);
    const int64_t bytes = s.width * sizeof(T), wanted = bytes < 1024 ? bytes : 1024;
    for (int64_t byte = 0; byte < wanted; byte += 64) __builtin_prefetch(row + byte);
    if (wanted % 64) __builtin_prefetch(row + wanted - 1);
    if (s.edges) {
      if (PRODUCT && o.values) __builtin_prefetch(o.values + s.edges[entry]);
      if (SDDMM) __builtin_prefetch(o.sddmm + s.edges[entry], 1);
    }
  }

  // K entries at once, so that a sum in memory is read and written once for all of them.
  template <int K, class Mask>
  INLINE void step(int64_t entry, V* sums, const V* own, Mask fresh) const {
    const T* rows[K];
    A values[K];
    V sddmm[K] = {};
    const bool ahead = s.prefetch && entry + s.prefetch + K <= s.nnz;
#pragma GCC unroll 4
    for (int i = 0; i < K; ++i) {
      if (ahead) prefetch(entry + s.prefetch + i);
      rows[i] = o.gathered + s.cols[entry + i] * s.width;
      values[i] = PRODUCT && o.values ? get(o.values + edge(entry + i)) : A(1);
    }
    const auto gather = [&](int64_t k, int64_t at, bool overlaps) INLINED {
      V sum = {};
#pragma GCC unroll 4
      for (int i = 0; i < K; ++i) {
        const V x = load<L>(rows[i] + at);
        if (PRODUCT) sum = i ? sum + values[i] * x : values[i] * x;
        // Selected, not multiplied by zero, which would turn an infinity into NaN.
        if (SDDMM) sddmm[i] += overlaps ? (fresh ? x * own[k] : V{}) : x * own[k];
      }
      if (PRODUCT) sums[k] += sum;
    };
    if constexpr (N > 0) {
#pragma GCC unroll 4
      for (int k = 0; k < N - 1; ++k) gather(k, k * L, false);
    } else {
      for (int64_t k = 0; k < count - 1; ++k) gather(k, k * L, false);
    }
    gather(N ? N - 1 : count - 1, last, N != 1);
    if (SDDMM) {
#pragma GCC unroll 4
      for (int i = 0; i < K; ++i) put(o.sddmm + edge(entry + i), add_lanes<A, L>(sddmm[i]));
    }
  }

  template <class Body>
  INLINE void each_vector(Body body) const {
    if constexpr (N > 0) {
#pragma GCC unroll 4
      for (int k = 0; k < N; ++k) body(k, k == N - 1 ? last : k * L);
    } else {
      for (int64_t k = 0; k < count; ++k) body(k, offset(k));
    }
  }

  INLINE void run(int64_t first, int64_t end, V* scratch) const {
    V lanes = {}, registers[2][N ? N : 1];
    for (int lane = 0; lane < L; ++lane) lanes[lane] = lane;
    const auto fresh = lanes >= A(count * L - s.width);
    V *sums = N ? registers[0] : scratch, *own = N ? registers[1] : scratch + count;
    for (int64_t index = first; index < end; ++index) {
      const Task task = s.tasks[index];
      const int64_t start = task.row * s.width;
      if (!PRODUCT && task.begin == task.end) continue;
      each_vector([&](int64_t k, int64_t at) INLINED {
        if (PRODUCT) sums[k] = s.accumulate && task.slot < 0 ? load<L>(o.out + start + at) : V{};
        if (SDDMM) own[k] = task.begin < task.end ? load<L>(o.own + start + at) : V{};
      });
      int64_t entry = task.begin;
      for (; entry + 4 <= task.end; entry += 4) step<4>(entry, sums, own, fresh);
      for (; entry < task.end; ++entry) step<1>(entry, sums, own, fresh);
      if (PRODUCT) {
        each_vector([&](int64_t k, int64_t at) INLINED {
          if (task.slot < 0) store<L>(o.out + start + at, sums[k]);
          else store<L>(o.slots + task.slot * s.width + at, sums[k]);
        });
      }
    }
  }
};

template <class T>
using Chunk = void (*)(const Sweep&, const Operands<T>&, int64_t, int64_t, void*);

template <class T, int L, int N, bool PRODUCT, bool SDDMM>
void run_chunk(const Sweep& s, const Operands<T>& o, int64_t first, int64_t end, void* scratch) {
  const Worker<T, L, N, PRODUCT, SDDMM> worker{s, o};
  worker.run(first, end, (Vector<Wide<T>, L>*)scratch);
}

template <class T, int L, int N>
Chunk<T> by_mode(const Operands<T>& o) {
  if (!o.sddmm) return run_chunk<T, L, N, true, false>;
  return o.out ? run_chunk<T, L, N, true, true> : run_chunk<T, L, N, false, true>;
}

// The widest vector that fits in a row. Only float32, the common case, gets the register kernels.
template <class T, int L = kVectorBytes / sizeof(Wide<T>)>
Chunk<T> by_width(const Sweep& s, const Operands<T>& o) {
  if constexpr (L > 1) {
    if (s.width < L || s.vector < L) return by_width<T, L == 4 ? 1 : L / 2>(s, o);
  }
  if constexpr (std::is_same_v<T, float>) {
    const int64_t count = (s.width + L - 1) / L;
    if (count == 1) return by_mode<T, L, 1>(o);
    if (count == 2) return by_mode<T, L, 2>(o);
    if constexpr (L * sizeof(T) == kVectorBytes) {
      if (count == 4) return by_mode<T, L, 4>(o);
    }
  }
  return by_mode<T, L, 0>(o);
}

template <class T>
void combine(const Sweep& s, const Operands<T>& o, const Task& split) {
  T* out = o.out + split.row * s.width;
  for (int64_t k = 0; k < s.width; ++k) {
    Wide<T> sum = s.accumulate ? get(out + k) : 0;
    for (int64_t slot = split.begin; slot < split.end; ++slot) sum += o.slots[slot * s.width + k];
    put(out + k, sum);
  }
}

template <class T>
int run(const Sweep& s, const Operands<T>& o, int threads) {
  if (s.huge_pages && !s.accumulate) {
    // The first sweep has one task for each row, and one for each further piece of a split row.
    int64_t height = s.task_count;
    for (int64_t i = 0; i < s.split_count; ++i) height -= s.splits[i].end - s.splits[i].begin - 1;
    advise_huge_pages(o.out, height * s.width * sizeof(T));
    advise_huge_pages(o.sddmm, s.nnz * sizeof(T));
  }
  const Chunk<T> chunk = by_width<T>(s, o);
  // Two rows for each thread, padded so that no two threads share a cache line.
  const int64_t share = (2 * s.width * sizeof(Wide<T>) / 128 + 3) * 128;
  char* scratch = (char*)std::aligned_alloc(128, share * threads);
  if (!scratch) return 1;
#pragma omp parallel num_threads(threads) if (s.chunk_count > 1)
  {
    void* mine = scratch + share * omp_get_thread_num();
#pragma omp for schedule(guided) nowait
    for (int64_t i = 0; i < s.chunk_count; ++i) chunk(s, o, s.chunks[i], s.chunks[i + 1], mine);
    if (o.out && s.split_count) {
#pragma omp barrier
#pragma omp for nowait
      for (int64_t i = 0; i < s.split_count; ++i) combine(s, o, s.splits[i]);
    }
  }
  std::free(scratch);
  return 0;
}

}  // namespace

// `values` is null for all ones, and `out` or `sddmm` for a result that is not wanted.
// Returns nonzero if memory ran out.
EXPORT int sweep(const Sweep* s, const void* values, const void* gathered, const void* own,
                 void* out, void* sddmm, void* slots, int64_t threads) {
  return by_dtype(s->dtype, [&](auto* tag) {
    using T = std::remove_pointer_t<decltype(tag)>;
    const Operands<T> o{(const T*)values, (const T*)gathered, (const T*)own, (T*)out, (T*)sddmm, (Wide<T>*)slots};
    return run(*s, o, threads);
  });
}
