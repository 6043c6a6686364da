// One warp for each row, its lanes across the width. T is defined by the caller.
typedef long long i64;

__device__ inline i64 warp_index() { return (blockIdx.x * (i64)blockDim.x + threadIdx.x) / 32; }

// out[row] = sum of value * dense[col]; `values` is null for all ones.
extern "C" __global__ void product(const int* offsets, const int* cols, const int* edges,
                                   const T* values, const T* dense, T* out, i64 height, i64 width) {
  const i64 row = warp_index();
  if (row >= height) return;
  for (i64 k = threadIdx.x % 32; k < width; k += 32) {
    T sum = 0;
    for (int entry = offsets[row]; entry < offsets[row + 1]; ++entry)
      sum += (values ? values[edges[entry]] : T(1)) * dense[cols[entry] * width + k];
    out[row * width + k] = sum;
  }
}

// out[edge] = left[row] . right[col]
extern "C" __global__ void dots(const int* offsets, const int* cols, const int* edges,
                                const T* left, const T* right, T* out, i64 height, i64 width) {
  const i64 row = warp_index();
  if (row >= height) return;
  const int lane = threadIdx.x % 32;
  for (int entry = offsets[row]; entry < offsets[row + 1]; ++entry) {
    T sum = 0;
    for (i64 k = lane; k < width; k += 32) sum += left[row * width + k] * right[cols[entry] * width + k];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
    if (lane == 0) out[edges[entry]] = sum;
  }
}
