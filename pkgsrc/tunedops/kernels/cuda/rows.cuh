// What the kernels share that take a graph row by row, with no schedule and no atomics.
// A team of LANES threads takes one head of one row, with LOADS vectors each, UNROLL entries at a time.
//
// The host does not know the degrees, so the entries are cut at every multiple of `piece`. A first
// launch reduces the pieces that continue a long row, each into its slot. In the second, a row's team
// reduces what comes before them, and merges the slots in their order.
//
// With BY_HEAD, the grid's second dimension takes one head after another, so that a head's channels stay in L2.
#pragma once
#include "numbers.cuh"

struct Rows {
  const int *offsets, *cols, *edges;
  void* slots;
  i64 height, heads, channels, piece;
  i64 pieces;  // 0 in the second launch
};

struct alignas(sizeof(Wide) * VECTOR < 16 ? sizeof(Wide) * VECTOR : 16) WidePack {
  Wide at[VECTOR];
};

constexpr int kTile = LOADS * LANES * VECTOR;  // the channels that a team holds at once

#define UNROLLED _Pragma("unroll")
#define EACH_LOAD(k) UNROLLED for (int k = 0; k < LOADS; ++k)
#define EACH_ELEMENT(j) UNROLLED for (int j = 0; j < VECTOR; ++j)

// A thread's place. A task is a row, or in the first launch a piece.
struct Team {
  const Rows& g;
  const int lane = threadIdx.x % LANES;
  i64 task;
  int head, tile = 0;  // the tile's first channel

  __device__ explicit Team(const Rows& g) : g(g) {
    const i64 number = (blockIdx.x * (i64)blockDim.x + threadIdx.x) / LANES;
    task = BY_HEAD || g.heads == 1 ? number : number / g.heads;
    head = BY_HEAD ? blockIdx.y : number - task * g.heads;
  }

  // In an array with a number for each node, or edge, and head.
  __device__ i64 of_head(int node) const { return (i64)node * (int)g.heads + head; }
  __device__ bool holds(int k) const { return tile + (k * LANES + lane) * VECTOR < (int)g.channels; }
  __device__ i64 at(int node, int k) const {
    return (i64)node * (int)(g.heads * g.channels) + (head * (int)g.channels + tile + (k * LANES + lane) * VECTOR);
  }

  __device__ void gather(const T* matrix, int node, Pack (&packs)[LOADS]) const {
    EACH_LOAD(k) packs[k] = holds(k) ? load(matrix + at(node, k)) : Pack{};
  }

  __device__ void gather_once(const T* matrix, int node, Pack (&packs)[LOADS]) const {
    EACH_LOAD(k) packs[k] = holds(k) ? load_once(matrix + at(node, k)) : Pack{};
  }

  __device__ void store(T* matrix, int node, const Wide (&numbers)[LOADS][VECTOR], Wide scale = 1) const {
    EACH_LOAD(k) {
      Pack pack;
      EACH_ELEMENT(j) narrow(pack.at[j], numbers[k][j] * scale);
      if (holds(k)) store_once(matrix + at(node, k), pack);
    }
  }

  __device__ void store_wide(Wide* matrix, int node, const Wide (&numbers)[LOADS][VECTOR], Wide scale = 1) const {
    EACH_LOAD(k) {
      WidePack pack;
      EACH_ELEMENT(j) pack.at[j] = numbers[k][j] * scale;
      if (holds(k)) *(WidePack*)(matrix + at(node, k)) = pack;
    }
  }

  __device__ Wide add_lanes(Wide x) const {
    const unsigned mask = ~0u >> (32 - LANES) << (threadIdx.x % 32 - lane);
    UNROLLED for (int other = LANES / 2; other; other /= 2) x += __shfl_xor_sync(mask, x, other);
    return x;
  }

  // For a sum over a head's channels, which goes on from tile to tile.
  __device__ void add_up(Wide* total, Wide x) const {
    x = add_lanes(x);
    if (lane == 0) *total = tile ? *total + x : x;
  }
};

__device__ inline int row_of(const Rows& g, int entry) {
  int low = 0, high = g.height;
  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    (g.offsets[middle] <= entry ? low : high) = middle;
  }
  return low;
}

// The state of most reductions.
struct Sums {
  Wide at[LOADS][VECTOR];

  __device__ void operator+=(const Sums& other) { EACH_LOAD(k) EACH_ELEMENT(j) at[k][j] += other.at[k][j]; }
};

// A Reduction has a `state` of STATE numbers. It can `fetch` an entry's message from its column and
// edge, `follow` that with loads that depend on it, `add` it, `merge` another state, and `finish` a row
// of some degree.
template <class Reduction, class Operands>
__device__ inline void reduce_rows(const Rows& g, const Operands& operands) {
  typedef decltype(Reduction::state) State;
  static_assert(sizeof(State) <= STATE * sizeof(Wide), "the host allocates the slots");
  Team team(g);
  const unsigned piece = g.piece;  // unsigned, because the last stride may pass 2^31
  const bool is_piece = g.pieces;
  if (is_piece ? team.task >= g.pieces || (team.task + 1) * piece >= g.offsets[g.height] : team.task >= g.height) return;
  const unsigned cut = (team.task + 1) * piece;
  const int row = is_piece ? row_of(g, cut) : team.task;
  const unsigned row_begin = g.offsets[row], row_end = g.offsets[row + 1];
  const bool is_long = row_end - row_begin > piece;
  if (is_piece && (!is_long || row_begin == cut)) return;
  const unsigned begin = is_piece ? cut : row_begin;
  const unsigned end = is_long ? min(row_end, (begin / piece + 1) * piece) : row_end;

  for (; team.tile < g.channels; team.tile += kTile) {
    Reduction reduction(operands, team, row, begin < end);
    for (unsigned entry = begin; entry < end; entry += UNROLL) {
      int cols[UNROLL], edges[UNROLL];
      typename Reduction::Message messages[UNROLL];
      UNROLLED for (int i = 0; i < UNROLL; ++i) {
        const unsigned at = min(entry + i, end - 1);
        cols[i] = __ldg(g.cols + at);
        edges[i] = BY_EDGE && g.edges ? __ldg(g.edges + at) : at;
      }
      UNROLLED for (int i = 0; i < UNROLL; ++i) reduction.fetch(cols[i], edges[i], messages[i]);
      UNROLLED for (int i = 0; i < UNROLL; ++i) reduction.follow(cols[i], messages[i]);
      UNROLLED for (int i = 0; i < UNROLL; ++i)
        if (entry + i < end) reduction.add(edges[i], messages[i]);
    }
    const i64 tiles = (g.channels + kTile - 1) / kTile, stride = g.heads * tiles * LANES;
    State* slots = (State*)g.slots + (team.head * tiles + team.tile / kTile) * LANES + team.lane;
    if (is_piece) {
      slots[team.task * stride] = reduction.state;
      continue;
    }
    if (is_long) {
      const int last = (row_end - 1) / piece;
#pragma unroll(sizeof(State) <= 20 ? 4 : 2)
      for (int slot = row_begin / piece; slot < last; ++slot) reduction.merge(slots[slot * stride]);
    }
    reduction.finish(row, row_end - row_begin);
  }
}
