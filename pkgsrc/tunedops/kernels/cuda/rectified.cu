// Each row's sum of value * relu(dense[col] + features[edge]), and its gradients. KERNEL names one.
// `values` is null for all ones. With DOTS they get a gradient.
#include "rows.cuh"

struct Operands {
  const T *values, *features, *gathered, *own;
  T *out, *of_features;  // the second is null unless it is wanted
  Wide* of_values;
};

struct Rectified {
  const Operands& a;
  const Team& team;
  Sums state = {};

  struct Message {
    Pack row[LOADS], features[LOADS];
    Wide value;
  };

  __device__ Rectified(const Operands& a, const Team& team, int, bool) : a(a), team(team) {}

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather_once(a.features, edge, message.features);
    team.gather(a.gathered, col, message.row);
    message.value = a.values ? widen(a.values[edge]) : 1;
  }

  __device__ void follow(int, Message&) const {}

  __device__ void add(int, const Message& message) {
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide sum = widen(message.row[k].at[j]) + widen(message.features[k].at[j]);
      state.at[k][j] += message.value * (sum <= 0 ? 0 : sum);  // which keeps a NaN
    }
  }

  __device__ void merge(const Sums& other) { state += other; }
  __device__ void finish(int row, int) const { team.store(a.out, row, state.at); }
};

// Over the transpose: `gathered` is the output's gradient, and `own` is the dense matrix.
struct RectifiedGradient : Rectified {
  Pack own[LOADS];

  __device__ RectifiedGradient(const Operands& a, const Team& team, int row, bool has_entries) : Rectified(a, team, row, false) {
    if (has_entries) team.gather_once(a.own, row, own);
  }

  __device__ void add(int edge, const Message& message) {
    Sums of_sum;
    Wide dot = 0;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide sum = widen(own[k].at[j]) + widen(message.features[k].at[j]), gradient = widen(message.row[k].at[j]);
      of_sum.at[k][j] = sum <= 0 ? 0 : message.value * gradient;
      if (DOTS) dot += gradient * (sum <= 0 ? 0 : sum);
    }
    state += of_sum;
    if (a.of_features) team.store(a.of_features, edge, of_sum.at);
    if (DOTS) team.add_up(a.of_values + edge, dot);
  }
};

struct Arguments {
  Rows rows;
  Operands operands;
};

extern "C" __global__ void __launch_bounds__(BLOCK) run(const Arguments a) { reduce_rows<KERNEL>(a.rows, a.operands); }
