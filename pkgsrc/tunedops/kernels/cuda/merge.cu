// Several graphs as one: each one's nodes get new numbers, and its edges follow those of the one before.
typedef long long i64;

constexpr int kMostParts = 32;  // a kernel's arguments may take 4 kB

struct Part {
  const i64* index;  // an edge_index, or null for a loop on each node
  i64 row_stride, step, nnz, sources, targets;
  i64 first_source, first_target, target_step;  // of its nodes' new numbers
  i64 relation;
  i64 first_edge;
};

struct Arguments {
  i64 *index, *relations;  // the second is null unless it is wanted
  i64 nnz;
  Part parts[kMostParts];
};

// The grid's second dimension is the part.
extern "C" __global__ void merge(const Arguments a) {
  const Part part = a.parts[blockIdx.y];
  for (i64 edge = blockIdx.x * (i64)blockDim.x + threadIdx.x; edge < part.nnz; edge += gridDim.x * (i64)blockDim.x) {
    const i64 source = part.index ? part.index[edge * part.step] : edge;
    const i64 target = part.index ? part.index[part.row_stride + edge * part.step] : edge;
    const bool is_inside = source >= 0 && source < part.sources && target >= 0 && target < part.targets;
    assert(is_inside && "tunedops: the graph holds an index that is negative, or past the last node");
    const i64 place = part.first_edge + edge;
    a.index[place] = part.first_source + source;
    a.index[a.nnz + place] = part.first_target + target * part.target_step;
    if (a.relations) a.relations[place] = part.relation;
  }
}
