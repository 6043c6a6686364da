// GAT's attention: scores, their softmax over a target's edges, dropout and the weighted sum.
// The backward pass computes the weights again, from four numbers for each target and head.
// Whatever has a number for each head is padded to a multiple of four heads.
#include <cmath>
#include <limits>

#include "rows.h"

namespace {

struct Options {
  const uint8_t* kept;  // for each edge and head, or null without dropout
  const void* edge_scores;  // for each edge and head, or null
  double slope, rescale;
};

// The parts of a target's summary. The last is its output times that output's gradient.
enum { kScore, kLargest, kInverseTotal, kProduct, kParts };

template <class A>
using Four = Vector<A, 4>;

// A source's scores, with those of the edge.
template <class A>
INLINE Four<A> with_edge(const Rows& g, const Options& o, const A* scores, int64_t entry, int64_t padded, int64_t head) {
  const Four<A> x = load<4>(scores + head);
  return o.edge_scores ? x + load<4>((const A*)o.edge_scores + g.edge(entry) * padded + head) : x;
}

template <class A>
INLINE Four<A> leaky(Four<A> x, A slope) { return x > 0 ? x : x * slope; }

// In place, for numbers up to 0, and on to the end of the last vector.
INLINE void exponentiate(double* numbers, int64_t count) {
  for (int64_t i = 0; i < count; ++i) numbers[i] = std::exp(numbers[i]);
}

// 2^n times Taylor's series of the remainder, which is off by under one unit in the last place.
INLINE void exponentiate(float* numbers, int64_t count) {
  constexpr int L = kVectorBytes / sizeof(float);
  using V = Vector<float, L>;
  constexpr float shift = 0x1.8p23f + 127;  // adding it rounds, and leaves n's exponent in the low bits
  for (int64_t i = 0; i < count; i += L) {
    const V x = load<L>(numbers + i), shifted = x * 1.44269504f + shift, n = shifted - shift;
    const V r = x - n * 0.693359375f + n * 2.12194440e-4f;
    V series = r * (1.f / 5040) + 1.f / 720;
#pragma GCC unroll 6
    for (const float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
    store<L>(numbers + i, x < -87 ? V{} : series * as<V>(as<Vector<uint32_t, L>>(shifted) << 23));
  }
}

template <class A>
INLINE void drop(const Rows& g, const Options& o, int64_t first, int64_t entries, int64_t padded, A* weights) {
  for (int64_t i = 0; i < entries; ++i) {
    prefetch_edge(g, first + i, o.kept, g.heads);
    const uint8_t* kept = o.kept + g.edge(first + i) * g.heads;
    for (int64_t head = 0; head < g.heads; ++head) weights[i * padded + head] *= kept[head] * A(o.rescale);
  }
}

// `summaries` comes with its scores, and gets its largest scores and inverse totals.
template <class T, int L>
int forward(const Rows& g, const Options& o, const Wide<T>* scores, Wide<T>* summaries, const T* dense, T* out) {
  using A = Wide<T>;
  advise_huge_pages(out, g.height * g.width() * sizeof(T));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t width = g.width(), padded = (g.heads + 3) / 4 * 4;
    const A slope = o.slope;
    Row<T, L> row(g, scratch);
    A* weights = scratch.take<A>(kBlock * padded);
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      A *own = summaries + r * kParts * padded, *largest = own + kLargest * padded, *total = own + kInverseTotal * padded;
      const auto score = [&](int64_t entry, int64_t head) INLINED {
        return leaky<A>(with_edge(g, o, scores + g.cols[entry] * padded, entry, padded, head) + load<4>(own + head), slope);
      };
      for (int64_t head = 0; head < padded; head += 4) {
        Four<A> top = Four<A>{} - std::numeric_limits<A>::infinity();
        for (int64_t entry = begin; entry < stop; ++entry) {
          if (!head) prefetch_ahead(g, entry, scores, padded), prefetch_edge(g, entry, (const A*)o.edge_scores, padded);
          const Four<A> x = score(entry, head);
          top = x > top ? x : top;
        }
        store<4>(largest + head, top);
        store<4>(total + head, Four<A>{});
      }
      for (int64_t entry = begin; entry < stop; entry += kBlock) {
        const int64_t entries = std::min<int64_t>(kBlock, stop - entry);
        for (int64_t i = 0; i < entries; ++i) {
          prefetch_ahead(g, entry + i, dense, width);
          for (int64_t head = 0; head < padded; head += 4)
            store<4>(weights + i * padded + head, score(entry + i, head) - load<4>(largest + head));
        }
        exponentiate(weights, entries * padded);
        for (int64_t head = 0; head < padded; head += 4) {
          Four<A> sum = {};
          for (int64_t i = 0; i < entries; ++i) sum += load<4>(weights + i * padded + head);
          store<4>(total + head, load<4>(total + head) + sum);
        }
        if (o.kept) drop(g, o, entry, entries, padded, weights);
        row.template add<false>(dense, g.cols + entry, entries, weights, weights, padded);
      }
      for (int64_t head = 0; begin < stop && head < padded; head += 4) store<4>(total + head, 1 / load<4>(total + head));
      row.flush(out + r * width, [&](int64_t head) { return total[head]; });
    }
  });
}

// Fills in the summaries' products.
template <class T, int L>
int products(const Rows& g, const T* out, const T* grad_output, Wide<T>* summaries) {
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t padded = (g.heads + 3) / 4 * 4;
    const Row<T, L> row(g, scratch);
    for (int64_t r = first; r < end; ++r) {
      for (int64_t head = 0, start = r * g.width(); head < g.heads; ++head) {
        Vector<Wide<T>, L> dot = {};
        row.each_of(head, [&](int64_t, int64_t at, bool overlaps) INLINED {
          dot += row.once(load<L>(out + start + at) * load<L>(grad_output + start + at), overlaps);
        });
        summaries[(r * kParts + kProduct) * padded + head] = add_lanes<Wide<T>, L>(dot);
      }
    }
  });
}

// Over the transpose. `of_edges` gets each edge's gradient of its score, which its target sums later.
template <class T, int L>
int backward(const Rows& g, const Options& o, const Wide<T>* scores, const Wide<T>* summaries, const T* dense,
             const T* grad_output, T* of_dense, Wide<T>* of_scores, Wide<T>* of_edges) {
  using A = Wide<T>;
  advise_huge_pages(of_dense, g.height * g.width() * sizeof(T));
  advise_huge_pages(of_edges, g.nnz() * g.heads * sizeof(A));
  return in_parallel(g, [&](int64_t first, int64_t end, Scratch scratch) {
    const int64_t width = g.width(), padded = (g.heads + 3) / 4 * 4, size = kBlock * padded;
    const A slope = o.slope;
    Row<T, L> row(g, scratch);
    A *softmax = scratch.take<A>(size), *dropped = scratch.take<A>(size), *dots = scratch.take<A>(size);
    const A* weights = o.kept ? dropped : softmax;
    for (int64_t r = first; r < end; ++r) {
      const int64_t begin = g.offsets[r], stop = g.offsets[r + 1];
      A* of_own = of_scores + r * padded;
      std::fill_n(of_own, padded, A(0));
      if (begin < stop) row.hold(dense + r * width);
      for (int64_t entry = begin; entry < stop; entry += kBlock) {
        const int64_t entries = std::min<int64_t>(kBlock, stop - entry);
        // Calls body(entry, first head, place in a block's numbers, the target's summary).
        const auto each_four = [&](auto body) INLINED {
          for (int64_t i = 0; i < entries; ++i) {
            const A* summary = summaries + g.cols[entry + i] * kParts * padded;
            for (int64_t head = 0; head < padded; head += 4)
              body(entry + i, head, i * padded + head, [&](int part) INLINED { return load<4>(summary + part * padded + head); });
          }
        };
        for (int64_t i = 0; i < entries; ++i) {
          prefetch_ahead(g, entry + i, summaries, kParts * padded);
          prefetch_ahead(g, entry + i, grad_output, width);
          prefetch_edge(g, entry + i, of_edges, padded);
          prefetch_edge(g, entry + i, (const A*)o.edge_scores, padded);
        }
        const auto own_score = [&](int64_t one, int64_t head) INLINED { return with_edge(g, o, scores + r * padded, one, padded, head); };
        each_four([&](int64_t one, int64_t head, int64_t at, auto target) INLINED {
          store<4>(softmax + at, leaky<A>(own_score(one, head) + target(kScore), slope) - target(kLargest));
        });
        exponentiate(softmax, entries * padded);
        each_four([&](int64_t, int64_t, int64_t at, auto target) INLINED {
          store<4>(softmax + at, load<4>(softmax + at) * target(kInverseTotal));
        });
        if (o.kept) {
          std::copy_n(softmax, entries * padded, dropped);
          drop(g, o, entry, entries, padded, dropped);
        }
        row.template add<true>(grad_output, g.cols + entry, entries, weights, dots, padded);
        each_four([&](int64_t one, int64_t head, int64_t at, auto target) INLINED {
          const Four<A> outer = load<4>(weights + at) * load<4>(dots + at) - load<4>(softmax + at) * target(kProduct);
          const Four<A> inner = own_score(one, head) + target(kScore) > 0 ? outer : outer * slope;
          store<4>(of_edges + g.edge(one) * padded + head, inner);
          store<4>(of_own + head, load<4>(of_own + head) + inner);
        });
      }
      row.flush(of_dense + r * width, [](int64_t) { return A(1); });
    }
  });
}

}  // namespace

EXPORT int attend(const Rows* g, const void* scores, void* summaries, const void* dense, void* out,
                  const uint8_t* kept, const void* edge_scores, double slope, double rescale) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    return forward<T, lanes>(*g, {kept, edge_scores, slope, rescale}, (const Wide<T>*)scores, (Wide<T>*)summaries, (const T*)dense, (T*)out);
  });
}

EXPORT int attend_backward(const Rows* g, const Rows* transpose, const void* scores, void* summaries,
                           const void* dense, const void* out, const void* grad_output, void* of_dense,
                           void* of_scores, void* of_edges, const uint8_t* kept, const void* edge_scores,
                           double slope, double rescale) {
  return by_shape(*g, [&](auto* tag, auto lanes) {
    using T = std::remove_pointer_t<decltype(tag)>;
    using A = Wide<T>;
    if (products<T, lanes>(*g, (const T*)out, (const T*)grad_output, (A*)summaries)) return 1;
    return backward<T, lanes>(*transpose, {kept, edge_scores, slope, rescale}, (const A*)scores, (const A*)summaries, (const T*)dense,
                              (const T*)grad_output, (T*)of_dense, (A*)of_scores, (A*)of_edges);
  });
}
