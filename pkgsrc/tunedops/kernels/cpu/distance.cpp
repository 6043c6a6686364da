// The p-norm of the difference of each pair of rows.
#include <cmath>
#include <cstdlib>

#include "vectors.h"

namespace {

constexpr int64_t kRun = 1024;     // elements summed in vectors before joining the float64 total
constexpr int64_t kPart = 1 << 18;  // elements that a thread takes at a time

INLINE double merge(double total, double more, double p) {
  if (p != INFINITY) return total + more;
  return more > total || more != more ? more : total;  // NaN must survive
}

template <class T>
double exactly(const T* a, const T* b, int64_t length, double p) {
  double total = 0;
  for (int64_t k = 0; k < length; ++k) {
    const double size = std::fabs(double(get(a + k)) - get(b + k));
    total = merge(total, p == 2 ? size * size : p == 1 || p == INFINITY ? size : std::pow(size, p), p);
  }
  return total;
}

// `length` is a multiple of two vectors.
template <class T, int L, bool SQUARE>
INLINE Wide<T> in_vectors(const T* a, const T* b, int64_t length, int p) {
  using V = Vector<Wide<T>, L>;
  V sums[2] = {};
  for (int64_t k = 0; k < length; k += 2 * L) {
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      const V difference = load<L>(a + k + i * L) - load<L>(b + k + i * L);
      const V size = SQUARE ? difference : (difference < 0 ? -difference : difference);
      V power = size;
      for (int times = 1; times < (SQUARE ? 2 : p); ++times) power *= size;
      sums[i] += power;
    }
  }
  return add_lanes<Wide<T>, L>(sums[0] + sums[1]);
}

template <class T>
double part(const T* a, const T* b, int64_t length, double p) {
  constexpr int L = kVectorBytes / sizeof(Wide<T>);
  const int64_t whole = p <= 16 && p == std::floor(p) ? length / (2 * L) * (2 * L) : 0;
  double total = 0;
  for (int64_t k = 0; k < whole; k += kRun) {
    const int64_t run = whole - k < kRun ? whole - k : kRun;
    const double sum = p == 2 ? in_vectors<T, L, true>(a + k, b + k, run, 2)
                              : in_vectors<T, L, false>(a + k, b + k, run, int(p));
    // Where float32 may have overflowed or underflowed, the run is done again from the cache.
    const bool safe = std::is_same_v<T, double> || (sum > 1e-28 && sum < INFINITY) ||
                      !std::memcmp(a + k, b + k, run * sizeof(T));
    total += safe ? sum : exactly(a + k, b + k, run, p);
  }
  return merge(total, exactly(a + whole, b + whole, length - whole, p), p);
}

INLINE double root(double total, double p) {
  return p == 2 ? std::sqrt(total) : p == 1 || p == INFINITY ? total : std::pow(total, 1 / p);
}

}  // namespace

// Parts have a fixed size and are added in order, so the thread count does not change the bits.
// Returns nonzero if memory ran out.
EXPORT int distance(const void* left, const void* right, void* result, int64_t rows, int64_t length,
                    int64_t left_stride, int64_t right_stride, int64_t dtype, int64_t threads, double p) {
  return by_dtype(dtype, [&](auto* tag) {
    using T = std::remove_pointer_t<decltype(tag)>;
    const T *a = (const T*)left, *b = (const T*)right;
    T* out = (T*)result;
    const int64_t parts = (length + kPart - 1) / kPart;
    double* sums = parts > 1 ? (double*)std::malloc(rows * parts * sizeof(double)) : nullptr;
    if (parts > 1 && !sums) return 1;
#pragma omp parallel for schedule(guided) num_threads(threads) if (rows * length > 1 << 16)
    for (int64_t index = 0; index < rows * parts; ++index) {
      const int64_t row = sums ? index / parts : index, first = (index - row * parts) * kPart;
      const double sum = part(a + row * left_stride + first, b + row * right_stride + first,
                              length - first < kPart ? length - first : kPart, p);
      if (sums) sums[index] = sum;
      else put(out + row, root(sum, p));
    }
    for (int64_t row = 0; sums && row < rows; ++row) {
      double total = 0;
      for (int64_t i = 0; i < parts; ++i) total = merge(total, sums[row * parts + i], p);
      put(out + row, root(total, p));
    }
    std::free(sums);
    return 0;
  });
}
