// The segmented matmul. The entries are sorted by relation, and each relation has a matrix for each head.
//   product:  out[row] += dense[col] @ matrices[relation] / divisor
//   outer:    out[relation] += dense[col]^T @ grad_output[row] / divisor, which is the matrices' gradient
// Both gather as they multiply and add with atomics, so neither makes a tensor of edges x features.
// A block takes a chunk of entries, whatever their relations, and a tile of TILE_M x TILE_N results at a time.
// The indices have been checked. ELEMENT is float or double.
typedef long long i64;
typedef ELEMENT T;

struct Arguments {
  const i64 *offsets, *rows, *cols, *divisors;  // the last is null for all ones
  const T* dense;
  const T* other;  // the matrices, or grad_output
  T* out;          // zeros
  i64 relations, nnz, heads, inputs, outputs, chunk;
};

#define UNROLLED _Pragma("unroll")

constexpr int kThreadsM = 8, kThreadsN = 16, kThreads = kThreadsM * kThreadsN;
constexpr int kEachM = TILE_M / kThreadsM, kEachN = TILE_N / kThreadsN;
constexpr int kDepth = 16;  // the terms of each sum that are in shared memory at once

struct alignas(16) Factors {
  T left[kDepth][TILE_M + 4];  // padded, to spread a column over the banks
  T right[kDepth][TILE_N];

  // A thread's columns lie kThreadsN apart, so that a warp's atomics are adjacent. Here they lie together.
  __device__ T& right_at(int k, int n) { return right[k][n % kThreadsN * kEachN + n / kThreadsN]; }
};

// One thread's share of a tile.
struct Sums {
  const int first_m = threadIdx.x / kThreadsN * kEachM, first_n = threadIdx.x % kThreadsN;
  T at[kEachM][kEachN] = {};

  // All threads call it, once they have written their part of the factors.
  __device__ void add_product(const Factors& factors) {
    __syncthreads();
    UNROLLED for (int k = 0; k < kDepth; ++k) {
      T left[kEachM], right[kEachN];
      UNROLLED for (int i = 0; i < kEachM; ++i) left[i] = factors.left[k][first_m + i];
      UNROLLED for (int j = 0; j < kEachN; ++j) right[j] = factors.right[k][first_n * kEachN + j];
      UNROLLED for (int i = 0; i < kEachM; ++i)
        UNROLLED for (int j = 0; j < kEachN; ++j) at[i][j] += left[i] * right[j];
    }
    __syncthreads();
  }

  // To a row of the result, of which `columns` are left from the tile's first on.
  __device__ void add_row_to(T* row, int i, int columns, T scale) const {
    UNROLLED for (int j = 0; j < kEachN; ++j) {
      const int n = first_n + j * kThreadsN;
      if (n < columns) atomicAdd(row + n, at[i][j] * scale);
    }
  }
};

// Calls body(relation, first entry, end entry) for each relation that has entries in a chunk.
template <class Body>
__device__ inline void each_segment(const Arguments& a, i64 chunk, Body body) {
  const i64 first = chunk * a.chunk, end = min(first + a.chunk, a.nnz);
  int relation = 0;
  for (int high = a.relations; high - relation > 1;) {
    const int middle = relation + (high - relation) / 2;
    (a.offsets[middle] <= first ? relation : high) = middle;
  }
  for (; relation < a.relations && a.offsets[relation] < end; ++relation) {
    const i64 from = max(first, a.offsets[relation]), to = min(end, a.offsets[relation + 1]);
    if (from < to) body(relation, from, to);
  }
}

__device__ inline T scale_of(const Arguments& a, i64 entry) { return a.divisors ? T(1) / T(a.divisors[entry]) : T(1); }

// A tile is TILE_M entries by TILE_N outputs. The blocks count through the columns of tiles, the heads and the chunks.
extern "C" __global__ void __launch_bounds__(kThreads) product(const Arguments a) {
  __shared__ Factors factors;
  __shared__ int rows[TILE_M], cols[TILE_M];
  __shared__ T scales[TILE_M];
  const int inputs = a.inputs, outputs = a.outputs, heads = a.heads, tiles = (outputs + TILE_N - 1) / TILE_N;
  const int first_output = blockIdx.x % tiles * TILE_N, head = blockIdx.x / tiles % heads;
  const int columns = outputs - first_output;

  each_segment(a, blockIdx.x / tiles / heads, [&](int relation, i64 from, i64 to) {
    const T* matrix = a.other + ((i64)relation * heads + head) * inputs * outputs + first_output;
    for (i64 first = from; first < to; first += TILE_M) {
      const int entries = min(to - first, (i64)TILE_M);
      __syncthreads();  // the tile before has been written
      if (threadIdx.x < entries) {
        rows[threadIdx.x] = a.rows[first + threadIdx.x];
        cols[threadIdx.x] = a.cols[first + threadIdx.x];
        scales[threadIdx.x] = scale_of(a, first + threadIdx.x);
      }
      __syncthreads();
      Sums sums;
      for (int first_k = 0; first_k < inputs; first_k += kDepth) {
        UNROLLED for (int place = 0; place < TILE_M * kDepth; place += kThreads) {
          const int m = (place + threadIdx.x) / kDepth, k = threadIdx.x % kDepth;
          const bool is_real = m < entries && first_k + k < inputs;
          factors.left[k][m] = is_real ? __ldg(a.dense + ((i64)cols[m] * heads + head) * inputs + first_k + k) : 0;
        }
        UNROLLED for (int place = 0; place < TILE_N * kDepth; place += kThreads) {
          const int k = (place + threadIdx.x) / TILE_N, n = threadIdx.x % TILE_N;
          const bool is_real = n < columns && first_k + k < inputs;
          factors.right_at(k, n) = is_real ? __ldg(matrix + (i64)(first_k + k) * outputs + n) : 0;
        }
        sums.add_product(factors);
      }
      UNROLLED for (int i = 0; i < kEachM; ++i) {
        const int m = sums.first_m + i;
        if (m < entries) sums.add_row_to(a.out + ((i64)rows[m] * heads + head) * outputs + first_output, i, columns, scales[m]);
      }
    }
  });
}

// A tile is TILE_M inputs by TILE_N outputs. The blocks count through the tiles, the heads and the chunks.
extern "C" __global__ void __launch_bounds__(kThreads) outer(const Arguments a) {
  __shared__ Factors factors;
  __shared__ int rows[kThreads], cols[kThreads];
  __shared__ T scales[kThreads];
  const int inputs = a.inputs, outputs = a.outputs, heads = a.heads;
  const int across = (outputs + TILE_N - 1) / TILE_N, tiles = across * ((inputs + TILE_M - 1) / TILE_M);
  const int tile = blockIdx.x % tiles, head = blockIdx.x / tiles % heads;
  const int first_input = tile / across * TILE_M, first_output = tile % across * TILE_N;
  const int columns = outputs - first_output;

  each_segment(a, blockIdx.x / tiles / heads, [&](int relation, i64 from, i64 to) {
    Sums sums;
    for (i64 first = from; first < to; first += kThreads) {
      const int entries = min(to - first, (i64)kThreads);
      if (threadIdx.x < entries) {
        rows[threadIdx.x] = a.rows[first + threadIdx.x];
        cols[threadIdx.x] = a.cols[first + threadIdx.x];
        scales[threadIdx.x] = scale_of(a, first + threadIdx.x);
      }
      __syncthreads();
      for (int first_k = 0; first_k < entries; first_k += kDepth) {
        UNROLLED for (int place = 0; place < TILE_M * kDepth; place += kThreads) {
          const int k = (place + threadIdx.x) / TILE_M, m = threadIdx.x % TILE_M, entry = first_k + k;
          const bool is_real = entry < entries && first_input + m < inputs;
          factors.left[k][m] = is_real ? scales[entry] * __ldg(a.dense + ((i64)cols[entry] * heads + head) * inputs + first_input + m) : 0;
        }
        UNROLLED for (int place = 0; place < TILE_N * kDepth; place += kThreads) {
          const int k = (place + threadIdx.x) / TILE_N, n = threadIdx.x % TILE_N, entry = first_k + k;
          const bool is_real = entry < entries && n < columns;
          factors.right_at(k, n) = is_real ? __ldg(a.other + ((i64)rows[entry] * heads + head) * outputs + first_output + n) : 0;
        }
        sums.add_product(factors);
      }
    }
    T* matrix = a.out + ((i64)relation * heads + head) * inputs * outputs + first_output;
    UNROLLED for (int i = 0; i < kEachM; ++i) {
      const int input = first_input + sums.first_m + i;
      if (input < inputs) sums.add_row_to(matrix + (i64)input * outputs, i, columns, 1);
    }
  });
}
