// The p-norm of the difference of each pair of rows. TEAM threads, a warp or a block, take one of
// a row's parts. POWER is SQUARE, LARGEST or GENERAL.
#include "numbers.cuh"

enum { SQUARE, LARGEST, GENERAL };
constexpr int kUnroll = 4;

struct Arguments {
  const T *a, *b;
  T* out;
  double* sums;  // one for each part; null if a row is one part
  i64 rows, length, a_stride, b_stride, parts;
  double p;
};

template <class F>
__device__ inline F merge(F total, F more) {
  if (POWER != LARGEST) return total + more;
  return more > total || more != more ? more : total;  // NaN must survive
}

template <class F>
__device__ inline F term(T a, T b, F p) {
  const F difference = F(widen(a)) - F(widen(b)), size = fabs(difference);
  if (POWER == SQUARE) return difference * difference;
  if (POWER == LARGEST) return size;
  if (p > 16 || p != floor(p)) return pow(size, p);
  F power = size;
  for (int times = 1; times < p; ++times) power *= size;
  return power;
}

template <class F>
__device__ inline F terms(const Pack (&a)[kUnroll], const Pack (&b)[kUnroll], F p) {
  F sum = 0;
#pragma unroll
  for (int i = 0; i < kUnroll; ++i)
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) sum = merge(sum, term(a[i].at[j], b[i].at[j], p));
  return sum;
}

// The result is valid in the team's first thread.
__device__ inline double over_team(double total) {
  for (int other = 16; other; other /= 2) total = merge(total, __shfl_xor_sync(~0u, total, other));
  if (TEAM == 32) return total;
  __shared__ double shared[TEAM / 32];
  if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int warp = 1; warp < TEAM / 32; ++warp) total = merge(total, shared[warp]);
  return total;
}

__device__ inline void write_root(T& out, double total, double p) {
  narrow(out, Wide(POWER == SQUARE ? sqrt(total) : POWER == LARGEST ? total : pow(total, 1 / p)));
}

extern "C" __global__ void __launch_bounds__(256) distance(const Arguments x) {
  const i64 index = (blockIdx.x * (i64)blockDim.x + threadIdx.x) / TEAM;
  const i64 row = index / x.parts, part = index % x.parts, packs = x.length / VECTOR;
  if (row >= x.rows) return;
  const int lane = threadIdx.x % TEAM;
  const T *left = x.a + row * x.a_stride, *right = x.b + row * x.b_stride;
  double total = 0;
  for (i64 first = part * TEAM * kUnroll + lane; first < packs; first += x.parts * TEAM * kUnroll) {
    Pack a[kUnroll] = {}, b[kUnroll] = {};
#pragma unroll
    for (int i = 0; i < kUnroll; ++i)
      if (first + i * TEAM < packs) {
        a[i] = load_once(left + (first + i * TEAM) * VECTOR);
        b[i] = load_once(right + (first + i * TEAM) * VECTOR);
      }
    const Wide sum = terms(a, b, Wide(x.p));
    // Where float32 may have overflowed or underflowed, the registers are summed again.
    const bool safe = sizeof(Wide) == 8 || (sum > 1e-30f && sum < 3e38f);
    total = merge(total, safe ? double(sum) : terms(a, b, x.p));
  }
  const i64 tail = packs * VECTOR + lane;
  if (part == 0 && tail < x.length) total = merge(total, term(left[tail], right[tail], x.p));
  total = over_team(total);
  if (lane) return;
  if (x.sums) x.sums[index] = total;
  else write_root(x.out[row], total, x.p);
}

// One block for each row of several parts.
extern "C" __global__ void __launch_bounds__(256) finish(const Arguments x) {
  double total = 0;
#pragma unroll 8
  for (i64 part = threadIdx.x; part < x.parts; part += TEAM) total = merge(total, x.sums[blockIdx.x * x.parts + part]);
  total = over_team(total);
  if (threadIdx.x == 0) write_root(x.out[blockIdx.x], total, x.p);
}
