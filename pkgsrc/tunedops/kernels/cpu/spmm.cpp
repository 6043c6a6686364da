// Row-parallel products over compressed rows. Each row has one writer, so there are no atomics.
#include <cstdint>

#if defined(__x86_64__)
#define CLONED __attribute__((target_clones("avx2", "default")))
#else
#define CLONED
#endif

namespace {

template <class T>
struct Operands {
  const int32_t *offsets, *cols, *edges;
  const T *first, *dense;
  T* out;
  int64_t width;
};

// out[row] = sum of value * dense[col]; `first` holds the values, or is null for all ones.
template <class T>
CLONED void product_row(const Operands<T>& o, int64_t row) {
  T* __restrict out = o.out + row * o.width;
  for (int64_t k = 0; k < o.width; ++k) out[k] = 0;
  for (int32_t entry = o.offsets[row]; entry < o.offsets[row + 1]; ++entry) {
    const T value = o.first ? o.first[o.edges[entry]] : T(1);
    const T* __restrict source = o.dense + o.cols[entry] * o.width;
    for (int64_t k = 0; k < o.width; ++k) out[k] += value * source[k];
  }
}

// out[edge] = first[row] . dense[col]
template <class T>
CLONED void dots_row(const Operands<T>& o, int64_t row) {
  const T* left = o.first + row * o.width;
  for (int32_t entry = o.offsets[row]; entry < o.offsets[row + 1]; ++entry) {
    const T* right = o.dense + o.cols[entry] * o.width;
    T sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < o.width; ++k) sum += left[k] * right[k];
    o.out[o.edges[entry]] = sum;
  }
}

}  // namespace

#define EXPORT(name, row_kernel, T)                                                        \
  extern "C" __attribute__((visibility("default"))) void name(                             \
      const int32_t* offsets, const int32_t* cols, const int32_t* edges, const T* first,   \
      const T* dense, T* out, int64_t height, int64_t width, int threads) {                \
    const Operands<T> operands{offsets, cols, edges, first, dense, out, width};            \
    _Pragma("omp parallel for schedule(dynamic, 64) num_threads(threads)")                 \
    for (int64_t row = 0; row < height; ++row) row_kernel(operands, row);                  \
  }

EXPORT(product_f32, product_row, float)
EXPORT(product_f64, product_row, double)
EXPORT(dots_f32, dots_row, float)
EXPORT(dots_f64, dots_row, double)
