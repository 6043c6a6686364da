// A score for each edge and head, from the features of its two ends.
//   with a vector: sum of vector * leaky_relu(own + gathered), as in GATv2; `factor` is the slope
//   without:       factor * own . gathered, as in a transformer
// Both are symmetric, so one kernel gives either end's gradient.
#include "rows.h"

namespace {

template <class T, int L>
int scores(const Rows& g, const T* own, const T* gathered, const T* vector, Wide<T>* out, Wide<T> factor) {
  using V = Vector<Wide<T>, L>;
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t width = g.width();
    Row<T, L> held(g, scratch);
    const Row<T, L> row = held;  // a copy, which no store can be feared to change
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      if (begin < stop) held.hold(own + r * width);
      for (int64_t entry = begin; entry < stop; ++entry) {
        prefetch_ahead(g, entry, gathered, width);
        prefetch_edge(g, entry, out, g.heads);
        const T* other = gathered + g.cols[entry] * width;
        Wide<T>* score = out + g.edge(entry) * g.heads;
        for (int64_t head = 0; head < row.heads; ++head) {
          V total = {};
          row.each_of(head, [&](int64_t k, int64_t at, bool overlaps) INLINED {
            const V x = load<L>(other + at), sum = x + row.own[k];
            total += row.once(vector ? load<L>(vector + at) * (sum > 0 ? sum : sum * factor) : x * row.own[k], overlaps);
          });
          score[head] = add_lanes<Wide<T>, L>(total) * (vector ? 1 : factor);
        }
      }
    }
  });
}

// `of_vector` gets each row's part of the vector's gradient, unless it is null.
template <class T, int L>
int additive_gradient(const Rows& g, const T* own, const T* gathered, const T* vector, const Wide<T>* of_scores,
                      T* of_own, Wide<T>* of_vector, Wide<T> slope) {
  using A = Wide<T>;
  using V = Vector<A, L>;
  advise_huge_pages(of_own, g.height * g.width() * sizeof(T));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t width = g.width();
    Row<T, L> held(g, scratch);
    const Row<T, L> row = held;
    V* const parts = scratch.take<V>(row.heads * row.count);
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      if (begin < stop) held.hold(own + r * width);
      for (int64_t entry = begin; entry < stop; ++entry) {
        prefetch_ahead(g, entry, gathered, width);
        prefetch_edge(g, entry, of_scores, g.heads);
        const T* other = gathered + g.cols[entry] * width;
        const A* of_score = of_scores + g.edge(entry) * g.heads;
        for (int64_t head = 0; head < row.heads; ++head) {
          const V above = V{} + of_score[head], below = above * slope;
          row.each_of(head, [&](int64_t k, int64_t at, bool) INLINED {
            const V sum = load<L>(other + at) + row.own[k], of_sum = sum > 0 ? above : below;
            row.sums[k] += of_sum;
            if (of_vector) parts[k] += of_sum * sum;
          });
        }
      }
      for (int64_t head = 0; head < row.heads; ++head) {
        row.each_of(head, [&](int64_t k, int64_t at, bool) INLINED {
          store<L>(of_own + r * width + at, row.sums[k] * load<L>(vector + at));
          if (of_vector) store<L>(of_vector + r * width + at, parts[k]);
          row.sums[k] = parts[k] = V{};
        });
      }
    }
  });
}

template <class T, int L>
int product_gradient(const Rows& g, const T* gathered, const Wide<T>* of_scores, T* of_own, Wide<T> factor) {
  using A = Wide<T>;
  advise_huge_pages(of_own, g.height * g.width() * sizeof(T));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    Row<T, L> row(g, scratch);
    A* weights = scratch.take<A>(kBlock * g.heads);
    for (int64_t r = first; r < end; ++r) {
      for (int64_t entry = g.offsets[r], stop = g.offsets[r + 1]; entry < stop; entry += kBlock) {
        const int64_t entries = std::min<int64_t>(kBlock, stop - entry);
        for (int64_t i = 0; i < entries; ++i) {
          prefetch_ahead(g, entry + i, gathered, g.width());
          prefetch_edge(g, entry + i, of_scores, g.heads);
          std::copy_n(of_scores + g.edge(entry + i) * g.heads, g.heads, weights + i * g.heads);
        }
        row.template add<false>(gathered, g.cols + entry, entries, weights, weights, g.heads);
      }
      row.flush(of_own + r * g.width(), [&](int64_t) { return factor; });
    }
  });
}

}  // namespace

EXPORT int edge_scores(const Rows* g, const void* own, const void* gathered, const void* vector, void* out, double factor) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    return scores<T, lanes>(*g, (const T*)own, (const T*)gathered, (const T*)vector, (Wide<T>*)out, factor);
  });
}

EXPORT int edge_scores_backward(const Rows* g, const void* own, const void* gathered, const void* vector,
                                const void* of_scores, void* of_own, void* of_vector, double factor) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    using A = Wide<T>;
    if (!vector) return product_gradient<T, lanes>(*g, (const T*)gathered, (const A*)of_scores, (T*)of_own, factor);
    return additive_gradient<T, lanes>(*g, (const T*)own, (const T*)gathered, (const T*)vector, (const A*)of_scores,
                                       (T*)of_own, (A*)of_vector, factor);
  });
}
