// One sweep over a schedule's tasks; tuning/schedule.py says what they are.
//   PRODUCT: out[row]   = sum of value * gathered[col]
//   SDDMM:    sddmm[edge] = own[row] . gathered[col], stored as SDDMM_ELEMENT
// A team of LANES threads spans a row, with LOADS vectors each, and gathers UNROLL rows at once.
// A short row has one team. A piece of a long row has all the teams of a block of BLOCK threads.
// With TILED, the grid's second dimension takes one tile of the columns after another, each for all rows.
// With SLICED, `gathered` is a padded copy of some columns, and `out` points at the first of them.
#include "numbers.cuh"

struct Arguments {
  const int4 *tasks, *splits;  // x: row, y: begin, z: end, w: slot
  const int* cols;
  i64 pieces, task_count, width, accumulate;
  const int* edges;
  const T *values, *gathered, *own;
  T* out;
  SDDMM_ELEMENT* sddmm;
  Wide* slots;
  i64 out_width, out_pitch;  // with SLICED: the slice's real columns, and those of a whole row
};

constexpr int kTeams = BLOCK / LANES, kWarps = BLOCK / 32, kStep = LANES * VECTOR;

// Leaves the sum over the block's teams in the first team.
__device__ inline void add_teams(Wide (&sums)[LOADS][VECTOR]) {
  __shared__ Wide shared[kWarps][LOADS][VECTOR][LANES];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  __syncthreads();  // the tile before has been read
#pragma unroll
  for (int k = 0; k < LOADS; ++k)
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) {
#pragma unroll
      for (int other = LANES; other < 32; other *= 2) sums[k][j] += __shfl_xor_sync(~0u, sums[k][j], other);
      if (lane < LANES) shared[warp][k][j][lane] = sums[k][j];
    }
  __syncthreads();
  if (threadIdx.x >= LANES) return;
#pragma unroll
  for (int k = 0; k < LOADS; ++k)
#pragma unroll
    for (int j = 0; j < VECTOR; ++j)
#pragma unroll
      for (int other = 1; other < kWarps; ++other) sums[k][j] += shared[other][k][j][lane];
}

__device__ inline void write(const Arguments& a, int4 task, i64 at, const Wide (&sums)[VECTOR]) {
  if (task.w >= 0) {
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) a.slots[task.w * a.width + at + j] = sums[j];
    return;
  }
  if (SLICED) {  // the output's rows need not be aligned
    T* target = a.out + task.x * a.out_pitch + at;
#pragma unroll
    for (int j = 0; j < VECTOR; ++j)
      if (at + j < a.out_width) narrow(target[j], a.accumulate ? sums[j] + widen(target[j]) : sums[j]);
    return;
  }
  T* target = a.out + task.x * a.width + at;
  Pack pack = {};
  if (a.accumulate) pack = load_once(target);
#pragma unroll
  for (int j = 0; j < VECTOR; ++j) narrow(pack.at[j], sums[j] + widen(pack.at[j]));
  store_once(target, pack);
}

extern "C" __global__ void __launch_bounds__(BLOCK) multiply(const Arguments a) {
  const int team = threadIdx.x / LANES, lane = threadIdx.x % LANES;
  const bool is_piece = blockIdx.x < a.pieces;
  const i64 index = is_piece ? blockIdx.x : a.pieces + (blockIdx.x - a.pieces) * kTeams + team;
  if (index >= a.task_count) return;
  const int4 task = __ldcs(a.tasks + index);
  // Unsigned, because the last stride may pass 2^31.
  const unsigned first = task.y + (is_piece ? team * (unsigned)UNROLL : 0), end = task.z;
  const unsigned stride = is_piece ? kTeams * UNROLL : UNROLL;
  const unsigned team_mask = ~0u >> (32 - LANES) << (threadIdx.x % 32 - lane);

  for (i64 tile = TILED ? blockIdx.y * (LOADS * kStep) : 0; tile < a.width; tile += (TILED ? gridDim.y : 1) * (LOADS * kStep)) {
    const i64 start = tile + lane * VECTOR;
    bool inside[LOADS];
    Wide sums[LOADS][VECTOR] = {};
    Pack own[LOADS] = {};
#pragma unroll
    for (int k = 0; k < LOADS; ++k) {
      inside[k] = start + k * kStep < (SLICED ? a.out_width : a.width);
      if (SDDMM && inside[k] && first < end) own[k] = load_once(a.own + task.x * a.width + start + k * kStep);
    }

    for (unsigned entry = first; entry < end; entry += stride) {
      int cols[UNROLL], edges[UNROLL];
      Wide values[UNROLL];
      Pack rows[UNROLL][LOADS] = {};
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) {
        const unsigned at = min(entry + i, end - 1);
        cols[i] = __ldg(a.cols + at);
        edges[i] = a.edges ? __ldg(a.edges + at) : at;
      }
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) {
        const bool real = entry + i < end;
        values[i] = !real ? 0 : PRODUCT && a.values ? widen(a.values[edges[i]]) : 1;
#pragma unroll
        for (int k = 0; k < LOADS; ++k)
          if (real && inside[k]) rows[i][k] = load(a.gathered + cols[i] * a.width + start + k * kStep);
      }
      Wide sddmm[UNROLL] = {};
#pragma unroll
      for (int i = 0; i < UNROLL; ++i)
#pragma unroll
        for (int k = 0; k < LOADS; ++k)
#pragma unroll
          for (int j = 0; j < VECTOR; ++j) {
            const Wide x = widen(rows[i][k].at[j]);
            if (PRODUCT) sums[k][j] += values[i] * x;
            if (SDDMM) sddmm[i] += widen(own[k].at[j]) * x;
          }
      if (SDDMM) {
#pragma unroll
        for (int other = LANES / 2; other; other /= 2)
#pragma unroll
          for (int i = 0; i < UNROLL; ++i) sddmm[i] += __shfl_xor_sync(team_mask, sddmm[i], other);
#pragma unroll
        for (int i = 0; i < UNROLL; ++i)
          if (lane == i % LANES && entry + i < end)
            narrow(a.sddmm[edges[i]], tile ? sddmm[i] + widen(a.sddmm[edges[i]]) : sddmm[i]);
      }
    }

    if (PRODUCT) {
      if (is_piece) add_teams(sums);
#pragma unroll
      for (int k = 0; k < LOADS; ++k)
        if (inside[k] && (!is_piece || team == 0)) write(a, task, start + k * kStep, sums[k]);
    }
  }
}

// One block for each split row. Its warps share out the slots.
extern "C" __global__ void __launch_bounds__(BLOCK) combine(const Arguments a) {
  __shared__ Wide shared[kWarps][32];
  const int4 split = a.splits[blockIdx.x];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (i64 tile = 0; tile < a.width; tile += 32) {
    const i64 k = tile + lane;
    Wide sum = 0;
    if (k < a.out_width) {
#pragma unroll 8
      for (int slot = split.y + warp; slot < split.z; slot += kWarps) sum += a.slots[slot * a.width + k];
    }
    shared[warp][lane] = sum;
    __syncthreads();
    if (warp == 0 && k < a.out_width) {
      for (int other = 1; other < kWarps; ++other) sum += shared[other][lane];
      T& target = a.out[split.x * a.out_pitch + k];
      narrow(target, a.accumulate ? sum + widen(target) : sum);
    }
    __syncthreads();
  }
}
