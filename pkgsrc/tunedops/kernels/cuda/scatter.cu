// A sum of messages, edge by edge and with atomics, for a graph so small that grouping its edges would take longer:
//   out[row] = bias + (1 + eps) * dense[row] + the sum of coefficient * value * message
// A message is dense[col], or relu(dense[col] + features[edge]). Every operand but `dense` may be null.
// The forward pass is `start`, `count` if there are degrees, and `scatter`. The backward pass is `start` and `scatter_back`.
#include "numbers.cuh"

// What an edge's coefficient is.
enum Scaling {
  kNone,
  kMean,       // 1 over its row's degree
  kSymmetric,  // GCN's: the graph's loops are dropped, each node gets one, and both ends' degrees count
};

struct Arguments {
  const i64 *rows, *cols;
  i64 step;  // from one index to the next
  i64 nnz, height, sources, width, scaling;
  i64 lanes;  // the threads that share an edge; a power of two up to 32
  const T *values, *dense, *features, *eps, *bias;
  const T* grad_output;  // null in the forward pass
  int* degrees;
  Wide* out;  // in the backward pass the gradient of `dense`, or null
  T *of_values, *of_features;
};

__device__ inline i64 thread_number() { return blockIdx.x * (i64)blockDim.x + threadIdx.x; }

// The numbers past the graph's own edges are the loops that kSymmetric adds.
struct Edge {
  i64 number, row, col;
  bool counts = false;

  __device__ Edge(const Arguments& a, i64 number) : number(number) {
    if (number >= a.nnz) {
      row = col = number - a.nnz;
      counts = a.scaling == kSymmetric && row < a.height;
      return;
    }
    row = a.rows[number * a.step];
    col = a.cols[number * a.step];
    const bool is_inside = row >= 0 && row < a.height && col >= 0 && col < a.sources;
    assert(is_inside && "tunedops: the graph holds an index that is negative, or past the last node");
    counts = is_inside && !(a.scaling == kSymmetric && row == col);
  }

  __device__ Wide coefficient(const Arguments& a) const {
    if (a.scaling == kMean) return Wide(1) / a.degrees[row];
    if (a.scaling == kSymmetric) return 1 / sqrt(Wide(a.degrees[row]) * Wide(a.degrees[col]));
    return 1;
  }

  __device__ Wide value(const Arguments& a) const { return a.values ? widen(a.values[number]) : 1; }

  __device__ Wide message(const Arguments& a, i64 channel) const {
    const Wide x = widen(a.dense[col * a.width + channel]);
    if (!a.features) return x;
    const Wide sum = x + widen(a.features[number * a.width + channel]);
    return sum <= 0 ? 0 : sum;  // which keeps a NaN
  }
};

// A thread writes one number of `out`: all of it that comes from no edge.
extern "C" __global__ void start(const Arguments a) {
  const i64 number = thread_number();
  const bool is_forward = !a.grad_output;
  if (number >= (is_forward ? a.height : a.sources) * a.width) return;
  Wide x = 0;
  if (a.eps) x = (1 + widen(*a.eps)) * widen((is_forward ? a.dense : a.grad_output)[number]);
  if (a.bias) x += widen(a.bias[number % a.width]);
  a.out[number] = x;
  if (is_forward && a.degrees && number < a.height) a.degrees[number] = 0;
}

extern "C" __global__ void count(const Arguments a) {
  const Edge edge(a, thread_number());
  if (edge.counts) atomicAdd(a.degrees + edge.row, 1);
}

extern "C" __global__ void scatter(const Arguments a) {
  const Edge edge(a, thread_number() / a.lanes);
  if (!edge.counts) return;
  const Wide weight = edge.coefficient(a) * edge.value(a);
  for (i64 channel = threadIdx.x % a.lanes; channel < a.width; channel += a.lanes)
    atomicAdd(a.out + edge.row * a.width + channel, weight * edge.message(a, channel));
}

// `dense` is null unless there are features, or the values get a gradient.
extern "C" __global__ void scatter_back(const Arguments a) {
  const Edge edge(a, thread_number() / a.lanes);
  const int lane = threadIdx.x % a.lanes;
  Wide dot = 0;
  if (edge.counts) {
    const Wide coefficient = edge.coefficient(a), value = edge.value(a);
    for (i64 channel = lane; channel < a.width; channel += a.lanes) {
      const Wide gradient = coefficient * widen(a.grad_output[edge.row * a.width + channel]);
      const Wide message = a.features || a.of_values ? edge.message(a, channel) : 0;
      const Wide of_message = a.features && message <= 0 ? 0 : value * gradient;
      if (a.out) atomicAdd(a.out + edge.col * a.width + channel, of_message);
      if (a.of_features) narrow(a.of_features[edge.number * a.width + channel], of_message);
      dot += gradient * message;
    }
  }
  if (!a.of_values) return;
  for (int other = a.lanes / 2; other; other /= 2) dot += __shfl_xor_sync(~0u, dot, other);
  if (edge.counts && lane == 0) narrow(a.of_values[edge.number], dot);
}
