// Each row's sum of value * relu(dense[col] + features[edge]), and its gradients. There is one head.
// `values` is null for all ones.
#include "rows.h"

namespace {

template <class T>
INLINE void prefetch_features(const Rows& g, int64_t entry, const T* features) {
  if (entry + kBlock < g.nnz()) prefetch(features + g.edge(entry + kBlock) * g.channels, g.channels * sizeof(T));
}

template <class T, int L>
int forward(const Rows& g, const T* values, const T* features, const T* dense, T* out) {
  using A = Wide<T>;
  using V = Vector<A, L>;
  advise_huge_pages(out, g.height * g.channels * sizeof(T));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    Row<T, L> held(g, scratch);
    const Row<T, L> row = held;  // a copy, which no store can be feared to change
    for (int64_t r = first; r < end; ++r) {
      for (int64_t entry = g.offsets[r], stop = g.offsets[r + 1]; entry < stop; ++entry) {
        prefetch_ahead(g, entry, dense, row.channels);
        prefetch_features(g, entry, features);
        const T *source = dense + g.cols[entry] * row.channels, *own = features + g.edge(entry) * row.channels;
        const A value = values ? get(values + g.edge(entry)) : 1;
        row.each_of(0, [&](int64_t k, int64_t at, bool) INLINED {
          const V sum = load<L>(source + at) + load<L>(own + at);
          row.sums[k] += value * (sum <= 0 ? V{} : sum);  // which keeps a NaN
        });
      }
      held.flush(out + r * row.channels, [](int64_t) { return A(1); });
    }
  });
}

// Over the transpose. `of_features` and `of_values` are null unless they are wanted.
template <class T, int L>
int backward(const Rows& g, const T* values, const T* features, const T* dense, const T* grad_output, T* of_dense,
             T* of_features, T* of_values) {
  using A = Wide<T>;
  using V = Vector<A, L>;
  advise_huge_pages(of_dense, g.height * g.channels * sizeof(T));
  advise_huge_pages(of_features, g.nnz() * g.channels * sizeof(T));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    Row<T, L> held(g, scratch);
    const Row<T, L> row = held;
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      if (begin < stop) held.hold(dense + r * row.channels);
      for (int64_t entry = begin; entry < stop; ++entry) {
        prefetch_ahead(g, entry, grad_output, row.channels);
        prefetch_features(g, entry, features);
        const int64_t edge = g.edge(entry), start = edge * row.channels;
        const T* of_target = grad_output + g.cols[entry] * row.channels;
        const A value = values ? get(values + edge) : 1;
        V dot = {};
        row.each_of(0, [&](int64_t k, int64_t at, bool overlaps) INLINED {
          const V sum = row.own[k] + load<L>(features + start + at), gradient = load<L>(of_target + at);
          const V of_sum = sum <= 0 ? V{} : value * gradient;
          row.sums[k] += of_sum;
          if (of_features) store<L>(of_features + start + at, of_sum);
          if (of_values) dot += row.once(gradient * (sum <= 0 ? V{} : sum), overlaps);
        });
        if (of_values) put(of_values + edge, add_lanes<A, L>(dot));
      }
      held.flush(of_dense + r * row.channels, [](int64_t) { return A(1); });
    }
  });
}

}  // namespace

EXPORT int rectified_sums(const Rows* g, const void* values, const void* features, const void* dense, void* out) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    return forward<T, lanes>(*g, (const T*)values, (const T*)features, (const T*)dense, (T*)out);
  });
}

EXPORT int rectified_sums_backward(const Rows* g, const void* values, const void* features, const void* dense,
                                   const void* grad_output, void* of_dense, void* of_features, void* of_values) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    return backward<T, lanes>(*g, (const T*)values, (const T*)features, (const T*)dense, (const T*)grad_output,
                              (T*)of_dense, (T*)of_features, (T*)of_values);
  });
}
