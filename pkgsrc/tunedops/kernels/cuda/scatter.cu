// out[row] += value * gathered[col] with atomics, for a graph so small that grouping its edges would
// take longer. A thread has one number of one edge. ELEMENT is float or double.
typedef long long i64;

struct Arguments {
  const i64 *rows, *cols;
  const ELEMENT *values, *gathered;  // `values` is null for all ones
  ELEMENT* out;
  i64 nnz, height, sources, width;
};

extern "C" __global__ void scatter(const Arguments a) {
  const unsigned number = blockIdx.x * blockDim.x + threadIdx.x, width = a.width;
  const unsigned edge = number / width, channel = number % width;
  if (edge >= a.nnz) return;
  const i64 row = a.rows[edge], col = a.cols[edge];
  const bool is_inside = row >= 0 && row < a.height && col >= 0 && col < a.sources;
  assert(is_inside && "tunedops: the graph holds an index that is negative, or past the last node");
  if (!is_inside) return;
  const ELEMENT x = a.gathered[col * width + channel];
  atomicAdd(a.out + row * width + channel, a.values ? a.values[edge] * x : x);
}
