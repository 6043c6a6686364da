// A sum of messages, edge by edge on one thread, for a graph so small that grouping its edges would take longer.
// It computes what kernels/cuda/scatter.cu does, from the same arguments.
#include <algorithm>
#include <cmath>

#include "vectors.h"

namespace {

enum Scaling { kNone, kMean, kSymmetric };

template <class T>
struct Arguments {
  const int64_t *rows, *cols;
  int64_t step, nnz, height, sources, width, scaling, lanes;
  const T *values, *dense, *features, *eps, *bias, *grad_output;
  int32_t* degrees;
  Wide<T>* out;
  T *of_values, *of_features;

  // Calls body(edge, row, col) for each edge that counts, and for each loop that kSymmetric adds.
  template <class Body>
  INLINE void each_edge(Body body) const {
    for (int64_t edge = 0; edge < nnz; ++edge) {
      const int64_t row = rows[edge * step], col = cols[edge * step];
      if (scaling != kSymmetric || row != col) body(edge, row, col);
    }
    for (int64_t node = 0; scaling == kSymmetric && node < height; ++node) body(nnz + node, node, node);
  }

  INLINE Wide<T> coefficient(int64_t row, int64_t col) const {
    if (scaling == kMean) return Wide<T>(1) / degrees[row];
    if (scaling == kSymmetric) return 1 / std::sqrt(Wide<T>(degrees[row]) * degrees[col]);
    return 1;
  }

  INLINE Wide<T> value(int64_t edge) const { return values ? get(values + edge) : 1; }

  template <int L>
  INLINE Vector<Wide<T>, L> message(int64_t edge, int64_t col, int64_t channel) const {
    const auto x = load<L>(dense + col * width + channel);
    if (!features) return x;
    const auto sum = x + load<L>(features + edge * width + channel);
    return sum <= 0 ? decltype(sum){} : sum;  // which keeps a NaN
  }

  // Calls body(channel, lanes) on whole vectors, and then on narrower ones.
  template <class Body>
  INLINE void each_vector(Body body) const {
    constexpr int L = kVectorBytes / sizeof(Wide<T>);
    int64_t channel = 0;
    for (; channel + L <= width; channel += L) body(channel, std::integral_constant<int, L>{});
    if constexpr (L > 4) {
      for (; channel + 4 <= width; channel += 4) body(channel, std::integral_constant<int, 4>{});
    }
    for (; channel < width; ++channel) body(channel, std::integral_constant<int, 1>{});
  }

  // All of `out` that comes from no edge.
  void start(const T* own, int64_t count) const {
    if (!eps && !bias) return void(std::fill_n(out, count * width, 0));
    for (int64_t node = 0; node < count; ++node) {
      each_vector([&](int64_t channel, auto lanes) INLINED {
        Vector<Wide<T>, lanes> x = {};
        if (eps) x = (1 + get(eps)) * load<lanes>(own + node * width + channel);
        if (bias) x += load<lanes>(bias + channel);
        store<lanes>(out + node * width + channel, x);
      });
    }
  }
};

template <class T>
int forward(const Arguments<T> a) {
  a.start(a.dense, a.height);
  if (a.degrees) {
    std::fill_n(a.degrees, a.height, 0);
    a.each_edge([&](int64_t, int64_t row, int64_t) INLINED { ++a.degrees[row]; });
  }
  a.each_edge([&](int64_t edge, int64_t row, int64_t col) INLINED {
    const Wide<T> weight = a.coefficient(row, col) * a.value(edge);
    a.each_vector([&](int64_t channel, auto lanes) INLINED {
      Wide<T>* sum = a.out + row * a.width + channel;
      store<lanes>(sum, load<lanes>(sum) + weight * a.template message<lanes>(edge, col, channel));
    });
  });
  return 0;
}

template <class T>
int backward(const Arguments<T> a) {
  if (a.out) a.start(a.grad_output, a.sources);
  a.each_edge([&](int64_t edge, int64_t row, int64_t col) INLINED {
    const Wide<T> coefficient = a.coefficient(row, col), value = a.value(edge);
    Wide<T> dot = 0;
    a.each_vector([&](int64_t channel, auto lanes) INLINED {
      using V = Vector<Wide<T>, lanes>;
      const V gradient = coefficient * load<lanes>(a.grad_output + row * a.width + channel);
      const V message = a.features || a.of_values ? a.template message<lanes>(edge, col, channel) : V{};
      V of_message = value * gradient;
      if (a.features) of_message = message <= 0 ? V{} : of_message;
      if (a.out) store<lanes>(a.out + col * a.width + channel, load<lanes>(a.out + col * a.width + channel) + of_message);
      if (a.of_features) store<lanes>(a.of_features + edge * a.width + channel, of_message);
      if (a.of_values) dot += add_lanes<Wide<T>, lanes>(gradient * message);
    });
    if (a.of_values) put(a.of_values + edge, dot);
  });
  return 0;
}

template <class T>
bool are_inside(const Arguments<T>& a) {
  for (int64_t edge = 0; edge < a.nnz; ++edge) {
    const uint64_t row = a.rows[edge * a.step], col = a.cols[edge * a.step];
    if (row >= uint64_t(a.height) || col >= uint64_t(a.sources)) return false;
  }
  return true;
}

}  // namespace

// The backward pass if there is a `grad_output`. Nonzero for an index outside the graph.
EXPORT int scatter(const void* arguments, int64_t dtype) {
  return by_dtype(dtype, [&](auto* tag) {
    const auto a = read<Arguments<std::remove_pointer_t<decltype(tag)>>>(arguments);
    if (!are_inside(a)) return 1;
    return a.grad_output ? backward(a) : forward(a);
  });
}
