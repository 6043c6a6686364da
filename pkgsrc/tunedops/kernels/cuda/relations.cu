// Sorting edges by relation and then by target: `make_keys`, a sort of the keys, `arrange`.
// KEY is an integer type that holds relations * height.
typedef long long i64;

struct Arguments {
  const i64 *cols, *rows, *edge_type;
  KEY* keys;
  const i64* order;  // of the sorted keys
  i64 *offsets, *sorted_rows, *sorted_cols, *divisors;  // the last is null unless it is wanted
  i64 nnz, height, sources, relations;
};

extern "C" __global__ void make_keys(const Arguments a) {
  const i64 edge = blockIdx.x * (i64)blockDim.x + threadIdx.x;
  if (edge >= a.nnz) return;
  const i64 row = a.rows[edge], col = a.cols[edge], relation = a.edge_type[edge];
  const bool is_inside = row >= 0 && row < a.height && col >= 0 && col < a.sources;
  assert(is_inside && "tunedops: the graph holds an index that is negative, or past the last node");
  assert(relation >= 0 && relation < a.relations && "tunedops: edge_type holds a number that is negative, or past the last relation");
  a.keys[edge] = relation * a.height + row;
}

// The first entry from `low` to `high` whose key is at least `key`.
__device__ inline i64 lower_bound(const Arguments& a, i64 low, i64 high, i64 key) {
  while (low < high) {
    const i64 middle = low + (high - low) / 2;
    if (a.keys[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Most runs of equal keys are short, so the search starts nearby.
__device__ inline i64 run_length(const Arguments& a, i64 entry) {
  const i64 key = a.keys[entry];
  i64 before = 1, after = 1;
  while (entry - before >= 0 && a.keys[entry - before] == key) before *= 2;
  while (entry + after < a.nnz && a.keys[entry + after] == key) after *= 2;
  return lower_bound(a, entry + 1, min(entry + after, a.nnz), key + 1) - lower_bound(a, max(entry - before + 1, 0ll), entry, key);
}

// A thread has one entry and one relation.
extern "C" __global__ void arrange(const Arguments a) {
  const i64 number = blockIdx.x * (i64)blockDim.x + threadIdx.x;
  if (number <= a.relations) a.offsets[number] = lower_bound(a, 0, a.nnz, number * a.height);
  if (number >= a.nnz) return;
  a.sorted_rows[number] = a.rows[a.order[number]];
  a.sorted_cols[number] = a.cols[a.order[number]];
  if (a.divisors) a.divisors[number] = run_length(a, number);
}
