// One thread an element. Every kernel takes all four arrays, so that one argument list serves.
#define KERNEL(name) extern "C" __global__ void name(float* a, float* b, float* c, float* d)

KERNEL(set_start) {
  a[threadIdx.x] = 1;
  b[threadIdx.x] = 2;
  c[threadIdx.x] = 3;
  d[threadIdx.x] = 0;
}
KERNEL(raise_a) { a[threadIdx.x] += 1; }
KERNEL(raise_b) { b[threadIdx.x] += 2; }
KERNEL(raise_c) { c[threadIdx.x] += 3; }
KERNEL(add_up) { d[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x] + c[threadIdx.x]; }
