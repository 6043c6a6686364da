// The segmented matmul. The entries are sorted by relation and then by row, and their indices have been checked.
// Each relation has a matrix for each head.
//   segment_product:  out[row] += dense[col] @ matrices[relation] / divisor
//   segment_outer:    out[relation] += dense[col]^T @ grad_output[row] / divisor, which is the matrices' gradient
// Entries of one relation and row are summed first, and multiplied once. No two threads write one number,
// and the bits do not depend on the number of threads.
#include "rows.h"

struct Segments {
  const int64_t *offsets, *rows, *cols, *divisors;  // the last is null for all ones
  int64_t relations, height, heads, inputs, outputs, is_double, threads;

  int64_t nnz() const { return offsets[relations]; }
};

namespace {

constexpr int kBatch = 48;    // rows that are multiplied together
constexpr int kTileRows = 6;  // of the result, which stay in registers
constexpr int kTileVectors = kVectorBytes == 64 ? 4 : 2;
constexpr int kAhead = 8;        // entries, for prefetching
constexpr int kMostChunks = 64;  // of the outer product, each with a matrix of scratch

// result(m)[n] += the sum over k of left[m * left_m + k * left_k] * right[k * right_k + n]
template <class T, class Result>
struct Matmul {
  int64_t height, width, depth;
  const T* left;
  int64_t left_m, left_k;
  const T* right;
  int64_t right_k;
  Result result;

  void run() const {
    constexpr int L = kVectorBytes / sizeof(T);
    int64_t n = 0;
    n = columns<L, kTileVectors>(n);
    n = columns<L, 2>(n);
    n = columns<L, 1>(n);
    n = columns<16 / sizeof(T), 1>(n);
    columns<1, 1>(n);
  }

 private:
  // As many tiles of VECTORS vectors of L lanes as fit. Returns the first column that is left.
  template <int L, int VECTORS>
  int64_t columns(int64_t n) const {
    for (; n + L * VECTORS <= width; n += L * VECTORS)
      for (int64_t m = 0; m < height; m += kTileRows) tile<L, VECTORS>(m, n);
    return n;
  }

  template <int L, int VECTORS>
  INLINE void tile(int64_t m, int64_t n) const {
    Vector<T, L> sums[kTileRows][VECTORS] = {};
    const T* lefts[kTileRows];
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) lefts[i] = left + std::min(m + i, height - 1) * left_m;
    for (int64_t k = 0; k < depth; ++k) {
      Vector<T, L> rights[VECTORS];
#pragma GCC unroll 4
      for (int j = 0; j < VECTORS; ++j) rights[j] = load<L>(right + k * right_k + n + j * L);
#pragma GCC unroll 6
      for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
        for (int j = 0; j < VECTORS; ++j) sums[i][j] += lefts[i][k * left_k] * rights[j];
      }
    }
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
      if (m + i >= height) continue;
      T* row = result(m + i) + n;
#pragma GCC unroll 4
      for (int j = 0; j < VECTORS; ++j) store<L>(row + j * L, load<L>(row + j * L) + sums[i][j]);
    }
  }
};

// Up to kBatch rows, each with the sum of what its entries gather.
template <class T>
struct Batch {
  T* const sums;
  int64_t rows[kBatch], count = 0;

  // Returns the first entry that it has not taken. `by_row` is asked for ahead of its use.
  int64_t fill(const Segments& g, const T* dense, const T* by_row, int64_t entry, int64_t end) {
    const int64_t width = g.heads * g.inputs, row_width = g.heads * g.outputs;
    for (count = 0; entry < end; ++entry) {
      const bool is_new = !count || g.rows[entry] != rows[count - 1];
      if (is_new && count == kBatch) break;
      if (entry + kAhead < end) prefetch(dense + g.cols[entry + kAhead] * width, width * sizeof(T));
      if (is_new) {
        rows[count++] = g.rows[entry];
        prefetch(by_row + g.rows[entry] * row_width, row_width * sizeof(T));
      }
      const T scale = g.divisors ? T(1) / g.divisors[entry] : T(1);
      add_scaled(sums + (count - 1) * width, dense + g.cols[entry] * width, scale, width, is_new);
    }
    return entry;
  }

 private:
  static INLINE void add_scaled(T* sum, const T* x, T scale, int64_t width, bool is_first) {
    constexpr int L = kVectorBytes / sizeof(T);
    int64_t i = 0;
    for (; i + L <= width; i += L) store<L>(sum + i, scale * load<L>(x + i) + (is_first ? Vector<T, L>{} : load<L>(sum + i)));
    for (; i < width; ++i) sum[i] = scale * x[i] + (is_first ? 0 : sum[i]);
  }
};

template <class T>
T* allocate(int64_t count) { return (T*)std::aligned_alloc(64, (count * sizeof(T) / 64 + 1) * 64); }

// A task owns a range of rows, and finds its part of each relation.
template <class T>
int product(const Segments& g, const T* dense, const T* matrices, T* out) {
  const int64_t width = g.heads * g.inputs, out_width = g.heads * g.outputs;
  const int64_t tasks = std::clamp<int64_t>(g.nnz() / (g.relations * 2 * kBatch), g.nnz() > 4096 ? g.threads : 1, 16 * g.threads);
  T* scratch = allocate<T>(g.threads * kBatch * width);
  if (!scratch) return 1;
  advise_huge_pages(out, g.height * out_width * sizeof(T));
#pragma omp parallel for schedule(dynamic) num_threads(g.threads) if (tasks > 1)
  for (int64_t task = 0; task < tasks; ++task) {
    const int64_t first_row = g.height * task / tasks, end_row = g.height * (task + 1) / tasks;
    std::fill(out + first_row * out_width, out + end_row * out_width, T(0));
    Batch<T> batch{scratch + omp_get_thread_num() * kBatch * width};
    for (int64_t relation = 0; relation < g.relations; ++relation) {
      const int64_t *from = g.rows + g.offsets[relation], *to = g.rows + g.offsets[relation + 1];
      const int64_t end = std::lower_bound(from, to, end_row) - g.rows;
      for (int64_t entry = std::lower_bound(from, to, first_row) - g.rows; entry < end;) {
        entry = batch.fill(g, dense, out, entry, end);
        for (int64_t head = 0; head < g.heads; ++head) {
          const T* matrix = matrices + (relation * g.heads + head) * g.inputs * g.outputs;
          const auto result = [&](int64_t m) { return out + batch.rows[m] * out_width + head * g.outputs; };
          Matmul<T, decltype(result)>{batch.count, g.outputs, g.inputs, batch.sums + head * g.inputs, width, 1, matrix, g.outputs, result}.run();
        }
      }
    }
  }
  std::free(scratch);
  return 0;
}

// A task takes a chunk of entries. What it adds to a relation that began in an earlier chunk waits in scratch.
template <class T>
int outer(const Segments& g, const T* dense, const T* grad_output, T* out) {
  const int64_t width = g.heads * g.inputs, out_width = g.heads * g.outputs, size = width * g.outputs;
  const int64_t chunks = std::clamp<int64_t>(g.nnz() / 4096, 1, kMostChunks);
  const int64_t share = kBatch * (width + out_width);
  T* scratch = allocate<T>(g.threads * share + chunks * size);
  if (!scratch) return 1;
  T* const waiting = scratch + g.threads * share;
  int64_t continued[kMostChunks];
  std::fill_n(continued, chunks, -1);
  std::fill_n(out, g.relations * size, T(0));
#pragma omp parallel for schedule(dynamic) num_threads(g.threads) if (chunks > 1)
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t first = g.nnz() * chunk / chunks, last = g.nnz() * (chunk + 1) / chunks;
    Batch<T> batch{scratch + omp_get_thread_num() * share};
    T* const gradients = batch.sums + kBatch * width;
    for (int64_t relation = 0; relation < g.relations; ++relation) {
      int64_t entry = std::max(first, g.offsets[relation]);
      const int64_t end = std::min(last, g.offsets[relation + 1]);
      T* matrices = out + relation * size;
      if (entry < end && g.offsets[relation] < first) {
        continued[chunk] = relation;
        matrices = waiting + chunk * size;
        std::fill_n(matrices, size, T(0));
      }
      while (entry < end) {
        entry = batch.fill(g, dense, grad_output, entry, end);
        for (int64_t i = 0; i < batch.count; ++i) std::copy_n(grad_output + batch.rows[i] * out_width, out_width, gradients + i * out_width);
        for (int64_t head = 0; head < g.heads; ++head) {
          const auto result = [&](int64_t m) { return matrices + (head * g.inputs + m) * g.outputs; };
          Matmul<T, decltype(result)>{g.inputs, g.outputs, batch.count, batch.sums + head * g.inputs, 1, width, gradients + head * g.outputs, out_width, result}.run();
        }
      }
    }
  }
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    if (continued[chunk] < 0) continue;
    for (int64_t i = 0; i < size; ++i) out[continued[chunk] * size + i] += waiting[chunk * size + i];
  }
  std::free(scratch);
  return 0;
}

}  // namespace

// Both return nonzero if memory ran out.
EXPORT int segment_product(const Segments* g, const void* dense, const void* matrices, void* out) {
  if (g->is_double) return product(*g, (const double*)dense, (const double*)matrices, (double*)out);
  return product(*g, (const float*)dense, (const float*)matrices, (float*)out);
}

EXPORT int segment_outer(const Segments* g, const void* dense, const void* grad_output, void* out) {
  if (g->is_double) return outer(*g, (const double*)dense, (const double*)grad_output, (double*)out);
  return outer(*g, (const float*)dense, (const float*)grad_output, (float*)out);
}
