// Several graphs as one: each one's nodes get new numbers, and its edges follow those of the one before.
#include "vectors.h"

struct Part {
  const int64_t* index;  // an edge_index, or null for a loop on each node
  int64_t row_stride, step, nnz, sources, targets;
  int64_t first_source, first_target, target_step;  // of its nodes' new numbers
  int64_t relation;
  int64_t first_edge;
};

// `relations` is null unless it is wanted. Returns -1, or the number of a part with an index outside its nodes.
EXPORT int merge(const Part* parts, int64_t count, int64_t* index, int64_t* relations, int64_t nnz) {
  for (int64_t number = 0; number < count; ++number) {
    const Part part = parts[number];
    for (int64_t edge = 0; edge < part.nnz; ++edge) {
      const int64_t source = part.index ? part.index[edge * part.step] : edge;
      const int64_t target = part.index ? part.index[part.row_stride + edge * part.step] : edge;
      if (uint64_t(source) >= uint64_t(part.sources) || uint64_t(target) >= uint64_t(part.targets)) return number;
      const int64_t place = part.first_edge + edge;
      index[place] = part.first_source + source;
      index[nnz + place] = part.first_target + target * part.target_step;
      if (relations) relations[place] = part.relation;
    }
  }
  return -1;
}
