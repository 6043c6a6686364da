// Grouping a graph's edges by row, and the sum, mean, maximum or minimum of each row's messages.
// A message is value * gathered[col]; `values` has one for each edge and head, or is null for ones.
#include <limits>

#include "rows.h"

namespace {

template <class T>
INLINE void load_weights(const Rows& g, int64_t first, int64_t entries, const T* values, Wide<T> sign, Wide<T>* weights) {
  for (int64_t i = 0; i < entries; ++i) {
    prefetch_edge(g, first + i, values, g.heads);
    for (int64_t head = 0; head < g.heads; ++head)
      weights[i * g.heads + head] = values ? sign * get(values + g.edge(first + i) * g.heads + head) : sign;
  }
}

template <class T>
INLINE void store_dots(const Rows& g, int64_t first, int64_t entries, const Wide<T>* dots, T* sddmm) {
  for (int64_t i = 0; i < entries; ++i) {
    prefetch_edge(g, first + i, sddmm, g.heads);
    for (int64_t head = 0; head < g.heads; ++head) put(sddmm + g.edge(first + i) * g.heads + head, dots[i * g.heads + head]);
  }
}

// A message as torch would hold it, since ties are found by equality.
template <class T, int L>
INLINE Vector<Wide<T>, L> rounded(Vector<Wide<T>, L> v) {
  T narrow[L];
  store<L>(narrow, v);
  return load<L>(narrow);
}

template <class T, int L>
int sum(const Rows& g, const T* values, const T* gathered, const T* own, T* out, T* sddmm, bool mean) {
  using A = Wide<T>;
  advise_huge_pages(out, g.height * g.width() * sizeof(T));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t width = g.width();
    Row<T, L> row(g, scratch);
    A *weights = scratch.take<A>(kBlock * g.heads), *dots = scratch.take<A>(kBlock * g.heads);
    std::fill_n(weights, kBlock * g.heads, A(1));
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      const A scale = mean && begin < stop ? A(1) / (stop - begin) : A(1);
      if (!sddmm && stop - begin <= kShortRow) {  // as most of a sampled graph's sources have
        for (int64_t entry = begin; entry < stop; ++entry) prefetch_ahead(g, entry, gathered, width);
        if (values) load_weights(g, begin, stop - begin, values, 1, weights);
        row.write_short(gathered, g.cols + begin, stop - begin, weights, scale, out + r * width);
        continue;
      }
      if (sddmm && begin < stop) row.hold(own + r * width);
      for (int64_t entry = begin; entry < stop; entry += kBlock) {
        const int64_t entries = std::min<int64_t>(kBlock, stop - entry);
        for (int64_t i = 0; i < entries; ++i) prefetch_ahead(g, entry + i, gathered, width);
        if (values) load_weights(g, entry, entries, values, 1, weights);
        if (sddmm) {
          row.template add<true>(gathered, g.cols + entry, entries, weights, dots, g.heads);
          store_dots(g, entry, entries, dots, sddmm);
        } else {
          row.template add<false>(gathered, g.cols + entry, entries, weights, dots, g.heads);
        }
      }
      row.flush(out + r * width, [&](int64_t) { return scale; });
    }
  });
}

// A minimum is the maximum of the negated messages, with `sign` -1.
template <class T, int L>
int extreme(const Rows& g, const T* values, const T* gathered, T* out, Wide<T>* ties, Wide<T> sign) {
  using A = Wide<T>;
  using V = Vector<A, L>;
  advise_huge_pages(out, g.height * g.width() * sizeof(T));
  advise_huge_pages(ties, g.height * g.width() * sizeof(A));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t width = g.width();
    const Row<T, L> row(g, scratch);
    V *const best = row.sums, *const counts = row.own;
    const V zero = {}, one = zero + 1, lowest = zero - std::numeric_limits<A>::infinity();
    A* weights = scratch.take<A>(kBlock * g.heads);
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      for (int64_t k = 0; k < g.heads * row.count; ++k) best[k] = begin < stop ? lowest : zero, counts[k] = zero;
      for (int64_t entry = begin; entry < stop; entry += kBlock) {
        const int64_t entries = std::min<int64_t>(kBlock, stop - entry);
        const T* rows[kBlock];
        for (int64_t i = 0; i < entries; ++i) {
          prefetch_ahead(g, entry + i, gathered, width);
          rows[i] = gathered + g.cols[entry + i] * width;
        }
        load_weights(g, entry, entries, values, sign, weights);
        for (int64_t head = 0; head < g.heads; ++head) {
          row.each_of(head, [&](int64_t k, int64_t at, bool) INLINED {
            V messages[kBlock], top = best[k], nans = zero;
            for (int64_t i = 0; i < entries; ++i) {
              const V x = messages[i] = rounded<T, L>(weights[i * g.heads + head] * load<L>(rows[i] + at));
              top = x > top ? x : top;
              nans = x == x ? nans : x;
            }
            if (ties) {
              V count = top == best[k] ? counts[k] : zero;
              for (int64_t i = 0; i < entries; ++i) count += messages[i] == top ? one : zero;
              counts[k] = count;
            }
            best[k] = top + nans;
          });
        }
      }
      for (int64_t head = 0; head < g.heads; ++head) {
        row.each_of(head, [&](int64_t k, int64_t at, bool) INLINED {
          store<L>(out + r * width + at, sign * best[k] + zero);
          // torch counts the zero that it scatters into as one more tie.
          // Nothing ties with a NaN.
          if (ties) store<L>(ties + r * width + at, best[k] == best[k] ? counts[k] + (best[k] == zero ? one : zero) : zero);
        });
      }
    }
  });
}

// Over the transpose. `shares` is the output's gradient, divided by the ties.
template <class T, int L>
int extreme_gradients(const Rows& g, const T* values, const T* dense, const T* out, const Wide<T>* shares,
                      T* of_dense, T* of_values) {
  using A = Wide<T>;
  using V = Vector<A, L>;
  advise_huge_pages(of_dense, g.height * g.width() * sizeof(T));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t width = g.width();
    Row<T, L> row(g, scratch);
    A *weights = scratch.take<A>(kBlock * g.heads), *dots = scratch.take<A>(kBlock * g.heads);
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      if (begin < stop) row.hold(dense + r * width);
      for (int64_t entry = begin; entry < stop; entry += kBlock) {
        const int64_t entries = std::min<int64_t>(kBlock, stop - entry);
        load_weights(g, entry, entries, values, 1, weights);
        for (int64_t i = 0; i < entries; ++i) {
          prefetch_ahead(g, entry + i, out, width);
          prefetch_ahead(g, entry + i, shares, width);
          const int64_t start = g.cols[entry + i] * width;
          for (int64_t head = 0; head < g.heads; ++head) {
            const A weight = weights[i * g.heads + head];
            V dot = {};
            row.each_of(head, [&](int64_t k, int64_t at, bool overlaps) INLINED {
              const V own = row.own[k], share = load<L>(shares + start + at);
              // A share that is not finite gives a NaN to the other messages, as in torch.
              const V won = rounded<T, L>(weight * own) == load<L>(out + start + at) ? share : share * 0;
              row.sums[k] += weight * won;
              dot += row.once(won * own, overlaps);
            });
            if (of_values) dots[i * g.heads + head] = add_lanes<A, L>(dot);
          }
        }
        if (of_values) store_dots(g, entry, entries, dots, of_values);
      }
      row.flush(of_dense + r * width, [](int64_t) { return A(1); });
    }
  });
}

}  // namespace

// Counts each row's edges and places them, in their order. `offsets` has height + 2 zeros.
// Returns -1 for an index outside the shape, 1 if the edges were grouped already, and otherwise 0.
EXPORT int group(const int64_t* rows, const int64_t* cols, int64_t nnz, int64_t height, int64_t sources,
                 int32_t* offsets, int32_t* placed_cols, int32_t* edges) {
  bool grouped = true;
  for (int64_t edge = 0, before = 0; edge < nnz; before = rows[edge++]) {
    if (uint64_t(rows[edge]) >= uint64_t(height) || uint64_t(cols[edge]) >= uint64_t(sources)) return -1;
    grouped &= rows[edge] >= before;
    ++offsets[rows[edge] + 2];
  }
  for (int64_t row = 0; row < height; ++row) offsets[row + 2] += offsets[row + 1];
  if (grouped) {
    std::copy_n(cols, nnz, placed_cols);
    std::memmove(offsets + 1, offsets + 2, height * sizeof *offsets);
    return 1;
  }
  for (int64_t edge = 0; edge < nnz; ++edge) {
    // The places are scattered, and the wait for each would be most of the work.
    if (edge + 32 < nnz) __builtin_prefetch(offsets + rows[edge + 32] + 1, 1);
    if (edge + 16 < nnz) {
      const int32_t ahead = offsets[rows[edge + 16] + 1];
      __builtin_prefetch(placed_cols + ahead, 1);
      __builtin_prefetch(edges + ahead, 1);
    }
    const int32_t entry = offsets[rows[edge] + 1]++;
    placed_cols[entry] = cols[edge];
    edges[entry] = edge;
  }
  return 0;
}

// With `sddmm`, also own[row] . gathered[col] for each edge and head.
EXPORT int row_sums(const Rows* g, const void* values, const void* gathered, const void* own, void* out,
                    void* sddmm, int64_t mean) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    return sum<T, lanes>(*g, (const T*)values, (const T*)gathered, (const T*)own, (T*)out, (T*)sddmm, mean);
  });
}

// `ties` is null if no backward pass will follow.
EXPORT int row_extremes(const Rows* g, const void* values, const void* gathered, void* out, void* ties, int64_t sign) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    return extreme<T, lanes>(*g, (const T*)values, (const T*)gathered, (T*)out, (Wide<T>*)ties, sign);
  });
}

EXPORT int row_extremes_backward(const Rows* g, const void* values, const void* dense, const void* out,
                                 const void* shares, void* of_dense, void* of_values) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    return extreme_gradients<T, lanes>(*g, (const T*)values, (const T*)dense, (const T*)out, (const Wide<T>*)shares,
                                       (T*)of_dense, (T*)of_values);
  });
}
