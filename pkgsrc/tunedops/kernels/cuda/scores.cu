// A score for each head and edge, from the features of its two ends. KERNEL names the pass.
//   Score<true>:  sum of vector * leaky_relu(own + gathered), as in GATv2
//   Score<false>: factor * own . gathered, as in a transformer
// Both are symmetric, so one kernel gives either end's gradient. With DOTS it gives the vector's too.
#include "rows.cuh"

struct Operands {
  const T *own, *gathered, *vector;
  Wide* scores;  // or their gradient
  T* of_own;
  Wide* of_vector;  // each row's part
  double factor;    // the leaky ReLU's slope, or the product's scale
};

template <bool ADDITIVE>
struct Score {
  const Operands& a;
  const Team& team;
  const Wide factor;
  Pack own[LOADS], vector[LOADS];
  struct {} state;

  struct Message {
    Pack row[LOADS];
  };

  __device__ Score(const Operands& a, const Team& team, int row, bool has_entries) : a(a), team(team), factor(a.factor) {
    if (has_entries) team.gather_once(a.own, row, own);
    if (has_entries && ADDITIVE) team.gather(a.vector, 0, vector);
  }

  __device__ void fetch(int col, int, Message& message) const { team.gather(a.gathered, col, message.row); }
  __device__ void follow(int, Message&) const {}

  __device__ void add(int edge, const Message& message) const {
    Wide score = 0;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide x = widen(message.row[k].at[j]), y = widen(own[k].at[j]), sum = x + y;
      score += ADDITIVE ? widen(vector[k].at[j]) * (sum > 0 ? sum : sum * factor) : x * y;
    }
    team.add_up(a.scores + team.of_edge(edge), ADDITIVE ? score : score * factor);
  }

  __device__ void merge(const decltype(state)&) const {}
  __device__ void finish(int, int) const {}
};

template <bool ADDITIVE>
struct ScoreGradient {
  const Operands& a;
  const Team& team;
  const Wide factor;
  Pack own[LOADS];
  struct { Sums of_own, of_vector; } state = {};

  struct Message {
    Pack row[LOADS];
    Wide of_score;
  };

  __device__ ScoreGradient(const Operands& a, const Team& team, int row, bool has_entries) : a(a), team(team), factor(a.factor) {
    if (has_entries && ADDITIVE) team.gather_once(a.own, row, own);
  }

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.gathered, col, message.row);
    message.of_score = __ldg(a.scores + team.of_edge(edge));
  }

  __device__ void follow(int, Message&) const {}

  __device__ void add(int, const Message& message) {
    const Wide scaled = message.of_score * factor;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide x = widen(message.row[k].at[j]);
      if (ADDITIVE) {
        const Wide sum = x + widen(own[k].at[j]), of_sum = sum > 0 ? message.of_score : scaled;
        state.of_own.at[k][j] += of_sum;
        if (DOTS) state.of_vector.at[k][j] += of_sum * sum;
      } else {
        state.of_own.at[k][j] += scaled * x;
      }
    }
  }

  __device__ void merge(const decltype(state)& other) {
    state.of_own += other.of_own;
    if (DOTS) state.of_vector += other.of_vector;
  }

  __device__ void finish(int row, int) {
    if (ADDITIVE) {
      Pack vector[LOADS];
      team.gather(a.vector, 0, vector);
      EACH_LOAD(k) EACH_ELEMENT(j) state.of_own.at[k][j] *= widen(vector[k].at[j]);
    }
    team.store(a.of_own, row, state.of_own.at);
    if (DOTS) team.store_wide(a.of_vector, row, state.of_vector.at);
  }
};

struct Arguments {
  Rows rows;
  Operands operands;
};

extern "C" __global__ void __launch_bounds__(BLOCK) run(const Arguments a) { reduce_rows<KERNEL>(a.rows, a.operands); }
