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
  double sign;             // -1 for a minimum, which is the maximum of the negated messages
};

struct Weighted {
  const Operands& a;
  const Team& team;

  struct Message {
    Pack row[LOADS];
    T value;
    int first, last;  // of the column's own entries
  };

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.gathered, col, message.row);
    if (BY_EDGE) message.value = a.values[team.of_head(edge)];
  }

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

  __device__ void add(int, int edge, const Message& message, Wide scale = 1) {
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

struct MeanGradient : Sum {
  using Sum::Sum;

  __device__ void fetch(int col, int edge, Message& message) const {
    Sum::fetch(col, edge, message);
    message.first = __ldg(a.row_offsets + col);
    message.last = __ldg(a.row_offsets + col + 1);
  }

  __device__ void add(int col, int edge, const Message& message) {
    Sum::add(col, edge, message, Wide(1) / (message.last - message.first));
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

  __device__ void add(int, int, const Message& message) {
    EACH_LOAD(k) EACH_ELEMENT(j) meet(k, j, sign * rounded(message, message.row[k].at[j]), 1);
  }

  __device__ void merge(const decltype(state)& other) {
    EACH_LOAD(k) EACH_ELEMENT(j) meet(k, j, other.best[k][j], other.ties[k][j]);
  }

  __device__ void finish(int row, int degree) {
    EACH_LOAD(k) EACH_ELEMENT(j) {
      Wide& best = state.best[k][j];
      best = degree ? sign * best + 0 : 0;
      state.ties[k][j] += best == 0;  // torch counts the zero that it scatters into
    }
    team.store(a.out, row, state.best);
    if (a.ties) team.store_wide(a.ties, row, state.ties);
  }
};

// `gathered` is the forward pass's output. Few messages equal it, and only those read their share.
struct ExtremeGradient : Sum {
  __device__ ExtremeGradient(const Operands& a, const Team& team, int row, bool has_entries) : Sum(a, team, row, false) {
    if (has_entries) team.gather(a.own, row, own);
  }

  __device__ void add(int col, int edge, const Message& message) {
    Wide dot = 0;
    EACH_LOAD(k) {
      bool won[VECTOR], any = false;
      EACH_ELEMENT(j) any |= won[j] = rounded(message, own[k].at[j]) == widen(message.row[k].at[j]);
      if (!any || !team.holds(k)) continue;
      const WidePack shares = *(const WidePack*)(a.ties + team.at(col, k));
      EACH_ELEMENT(j) {
        const Wide share = won[j] ? shares.at[j] : 0;
        state.sums[k][j] += weight(message) * share;
        dot += widen(own[k].at[j]) * share;
      }
    }
    if (DOTS) team.add_up(a.of_values + team.of_head(edge), dot);
  }
};

struct Arguments {
  Rows rows;
  Operands operands;
};

extern "C" __global__ void __launch_bounds__(BLOCK) run(const Arguments a) { reduce_rows<KERNEL>(a.rows, a.operands); }
