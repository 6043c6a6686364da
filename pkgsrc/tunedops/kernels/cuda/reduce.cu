// The sum, mean, maximum or minimum of each row's messages, and their gradients. KERNEL names one.
// A message is value * gathered[col]. With BY_EDGE there is a value for each edge and head.
// With DOTS, a pass over the transpose also yields the gradient of the values.
#include "rows.cuh"

struct Operands {
  const T *values, *gathered, *own;
  T* out;
  Wide* of_values;
  Wide* ties;              // written by Extreme, unless null; for its gradient, grad_output over them
  const int* row_offsets;  // for the gradient of a mean
  i64 heads_share_values;  // they are slices of one wide row
  double sign;             // -1 for a minimum, which is the maximum of the negated messages
};

struct Weighted {
  const Operands& a;
  const Team& team;

  struct Message {
    Pack row[LOADS];
    T value;
  };

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.gathered, col, message.row);
    if (BY_EDGE) message.value = a.values[a.heads_share_values ? edge : team.of_head(edge)];
  }

  __device__ void follow(int, Message&) const {}

  __device__ Wide weight(const Message& message) const { return BY_EDGE ? widen(message.value) : 1; }

  // A product as torch would hold it, since ties are found by equality.
  __device__ Wide rounded(const Message& message, T x) const {
    if (BY_EDGE) narrow(x, widen(message.value) * widen(x));
    return widen(x);
  }
};

struct Sum : Weighted {
  struct { Wide sums[LOADS][VECTOR]; } state = {};
  Pack own[LOADS];

  __device__ Sum(const Operands& a, const Team& team, int row, bool has_entries) : Weighted{a, team} {
    if (DOTS && has_entries) team.gather(a.own, row, own);
  }

  __device__ void add(int edge, const Message& message, Wide scale = 1) {
    const Wide factor = weight(message) * scale;
    Wide dot = 0;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide x = widen(message.row[k].at[j]);
      state.sums[k][j] += factor * x;
      if (DOTS) dot += widen(own[k].at[j]) * x;
    }
    if (DOTS) team.add_up(a.of_values + team.of_head(edge), dot * scale);
  }

  __device__ void merge(const decltype(state)& other) {
    EACH_LOAD(k) EACH_ELEMENT(j) state.sums[k][j] += other.sums[k][j];
  }

  __device__ void finish(int row, int) const { team.store(a.out, row, state.sums); }
};

struct Mean : Sum {
  using Sum::Sum;
  __device__ void finish(int row, int degree) const { team.store(a.out, row, state.sums, Wide(1) / max(degree, 1)); }
};

__device__ inline float reciprocal(float x) { return __fdividef(1, x); }
__device__ inline double reciprocal(double x) { return 1 / x; }

struct MeanGradient : Sum {
  using Sum::Sum;

  struct Message : Sum::Message {
    int first, last;  // of the target's entries
  };

  __device__ void fetch(int col, int edge, Message& message) const {
    Sum::fetch(col, edge, message);
    message.first = __ldg(a.row_offsets + col);
    message.last = __ldg(a.row_offsets + col + 1);
  }

  __device__ void add(int edge, const Message& message) {
    Sum::add(edge, message, reciprocal(Wide(message.last - message.first)));
  }
};

struct Extreme : Weighted {
  struct { Wide best[LOADS][VECTOR], ties[LOADS][VECTOR]; } state = {};
  const Wide sign;

  __device__ Extreme(const Operands& a, const Team& team, int, bool) : Weighted{a, team}, sign(a.sign) {
    EACH_LOAD(k) EACH_ELEMENT(j) state.best[k][j] = -__int_as_float(0x7f800000);
  }

  __device__ void meet(int k, int j, Wide x, Wide count) {
    Wide &best = state.best[k][j], &ties = state.ties[k][j];
    ties = x > best ? count : x == best ? ties + count : ties;
    best = x > best || x != x ? x : best;
  }

  __device__ void add(int, const Message& message) {
    EACH_LOAD(k) EACH_ELEMENT(j) meet(k, j, sign * rounded(message, message.row[k].at[j]), 1);
  }

  __device__ void merge(const decltype(state)& other) {
    EACH_LOAD(k) EACH_ELEMENT(j) meet(k, j, other.best[k][j], other.ties[k][j]);
  }

  __device__ void finish(int row, int degree) {
    EACH_LOAD(k) EACH_ELEMENT(j) {
      Wide& best = state.best[k][j];
      best = degree ? sign * best + 0 : 0;
      // torch counts the zero that it scatters into.
      state.ties[k][j] = best == best ? state.ties[k][j] + (best == 0) : best;
    }
    team.store(a.out, row, state.best);
    if (a.ties) team.store_wide(a.ties, row, state.ties);
  }
};

__device__ inline bool is_equal_or_nan(double x, double y) { return !(x < y || x > y); }
__device__ inline bool is_equal_or_nan(float x, float y) {  // in one instruction
  unsigned holds;
  asm("{ .reg .pred p; setp.equ.f32 p, %1, %2; selp.u32 %0, 1, 0, p; }" : "=r"(holds) : "f"(x), "f"(y));
  return holds;
}

// `gathered` is the forward pass's output. Few messages equal it, and only those read their share.
struct ExtremeGradient : Sum {
  __device__ ExtremeGradient(const Operands& a, const Team& team, int row, bool has_entries) : Sum(a, team, row, false) {
    if (has_entries) team.gather(a.own, row, own);
  }

  struct Message : Sum::Message {
    WidePack shares[LOADS];
  };

  // An output that is NaN gives its share, which is NaN, to every message, as in torch.
  __device__ bool won(const Message& message, int k, int j) const {
    return is_equal_or_nan(rounded(message, own[k].at[j]), widen(message.row[k].at[j]));
  }

  __device__ void follow(int col, Message& message) const {
    EACH_LOAD(k) {
      bool any = false;
      EACH_ELEMENT(j) any |= won(message, k, j);
      message.shares[k] = any && team.holds(k) ? *(const WidePack*)(a.ties + team.at(col, k)) : WidePack{};
    }
  }

  __device__ void add(int edge, const Message& message) {
    Wide dot = 0;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      if (!won(message, k, j)) continue;
      state.sums[k][j] += weight(message) * message.shares[k].at[j];
      dot += widen(own[k].at[j]) * message.shares[k].at[j];
    }
    if (DOTS) team.add_up(a.of_values + team.of_head(edge), dot);
  }
};

struct Arguments {
  Rows rows;
  Operands operands;
};

extern "C" __global__ void __launch_bounds__(BLOCK) run(const Arguments a) { reduce_rows<KERNEL>(a.rows, a.operands); }
