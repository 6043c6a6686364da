// Grouping edges by row, and by column, by counting: `count`, a cumulative sum of `offsets`, `place`.
// Atomics hand out the places, so the order within a row differs from run to run.
typedef long long i64;

struct Arguments {
  const i64 *rows, *cols;
  int* offsets;  // height + 3 zeros, and with `both` sources + 3 more
  int *placed_cols, *placed_rows;
  int *edges_by_row, *edges_by_column;  // null if they are not wanted
  i64 nnz, height, sources, both;
  i64 loops;  // unless negative, the edges' own loops are dropped, and this many are added
};

// A dropped edge goes to one more row and column, past the last.
struct Edge {
  i64 total, number;
  int row = -1, col = -1;

  __device__ explicit Edge(const Arguments& a)
      : total(a.nnz + (a.loops > 0 ? a.loops : 0)), number(blockIdx.x * (i64)blockDim.x + threadIdx.x) {
    if (number >= total) return;
    const bool is_added = number >= a.nnz;
    const i64 target = is_added ? number - a.nnz : a.rows[number], source = is_added ? target : a.cols[number];
    const bool is_inside = target >= 0 && target < a.height && source >= 0 && source < a.sources;
    assert(is_inside && "tunedops: the graph holds an index that is negative, or past the last node");
    const bool is_dropped = !is_inside || (a.loops >= 0 && !is_added && target == source);
    row = is_dropped ? a.height : target;
    col = is_dropped ? a.sources : source;
  }
};

// Adds one to a counter, and with PLACE returns what it was. Neighbours of one key share an atomic.
template <bool PLACE>
__device__ inline int claim(int* counters, int key) {
  const int lane = threadIdx.x % 32, before = __shfl_up_sync(~0u, key, 1);
  const unsigned starts = __ballot_sync(~0u, lane == 0 || key != before), up_to_here = ~0u >> (31 - lane);
  const int first = 31 - __clz(starts & up_to_here);
  const int end = starts & ~up_to_here ? __ffs(starts & ~up_to_here) - 1 : 32;
  int start = 0;
  if (lane == first && key >= 0) start = atomicAdd(counters + key, end - first);
  return PLACE ? __shfl_sync(~0u, start, first) + lane - first : 0;
}

extern "C" __global__ void count(const Arguments a) {
  const Edge edge(a);
  claim<false>(a.offsets + 2, edge.row);
  if (!a.both) return;
  int* of_columns = a.offsets + a.height + 3;
  claim<false>(of_columns + 2, edge.col);
  if (edge.number == 0) of_columns[0] = -edge.total;  // so that the cumulative sum starts again
}

// Each row's start moves on to its end, which is the start of the next.
extern "C" __global__ void place(const Arguments a) {
  const Edge edge(a);
  const int in_row = claim<true>(a.offsets + 1, edge.row);
  const int in_column = a.both ? claim<true>(a.offsets + a.height + 4, edge.col) : 0;
  if (edge.number >= edge.total) return;
  a.placed_cols[in_row] = edge.col;
  if (a.edges_by_row) a.edges_by_row[in_row] = edge.number;
  if (!a.both) return;
  a.placed_rows[in_column] = edge.row;
  if (a.edges_by_column) a.edges_by_column[in_column] = edge.number;
}
