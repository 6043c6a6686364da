// Attention whose score needs all the features of an edge's two ends. KERNEL names the pass.
//   ADDITIVE: vector . leaky_relu(key + query), and the keys are the values too, as in GATv2
//   otherwise: factor * key . query, as in a transformer
// A team holds a whole head. The backward pass computes the weights again over the transpose, and
// leaves each score's gradient for a second pass, over the rows.
#include "rows.cuh"

// Of a target and a head. `product` is the output times its gradient.
struct alignas(16) Summary {
  Wide largest, inverse_total, product, unused;
};

struct Operands {
  const T *keys, *queries, *values, *vector, *grad_output;
  const unsigned char* kept;  // dropout's mask, or null
  T *out, *of_keys, *of_queries, *of_values;
  Summary *summaries, *for_backward;
  Wide *of_scores, *of_vector;  // the second gets each row's part
  double factor, rescale;       // the first is the leaky ReLU's slope, or the product's scale
};

typedef Pack Row[LOADS];

template <bool ADDITIVE>
struct Scored {
  const Operands& a;
  const Team& team;
  const Wide factor;
  Row vector;

  __device__ Scored(const Operands& a, const Team& team) : a(a), team(team), factor(a.factor) {
    if (ADDITIVE) team.gather(a.vector, 0, vector);
  }

  __device__ Wide score(const Row& key, const Row& query) const {
    Wide part = 0;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide x = widen(key[k].at[j]), y = widen(query[k].at[j]), sum = x + y;
      part += ADDITIVE ? widen(vector[k].at[j]) * (sum > 0 ? sum : sum * factor) : x * y;
    }
    return team.add_lanes(ADDITIVE ? part : part * factor);
  }

  __device__ Wide kept(int edge) const { return BY_EDGE && a.kept ? a.kept[team.of_head(edge)] * Wide(a.rescale) : 1; }
};

// The softmax is taken as the entries come: a larger score scales down all that was summed before.
template <bool ADDITIVE>
struct PairForward : Scored<ADDITIVE> {
  using Scored<ADDITIVE>::a;
  using Scored<ADDITIVE>::team;
  Row query;
  struct { Sums sums; Wide largest, total; } state = {};

  struct Message {
    Row key, value;
    Wide kept, score;
  };

  __device__ PairForward(const Operands& a, const Team& team, int row, bool has_entries) : Scored<ADDITIVE>(a, team) {
    if (has_entries) team.gather_once(a.queries, row, query);
    state.largest = kLowest;
  }

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.keys, col, message.key);
    if (!ADDITIVE) team.gather(a.values, col, message.value);
    message.kept = this->kept(edge);
  }

  __device__ void follow(int, Message& message) const { message.score = this->score(message.key, query); }

  __device__ void raise_to(Wide score) {
    if (!(score > state.largest)) return;
    const Wide scale = exponential(state.largest - score);
    EACH_LOAD(k) EACH_ELEMENT(j) state.sums.at[k][j] *= scale;
    state.total *= scale;
    state.largest = score;
  }

  __device__ void add(int, const Message& message) {
    raise_to(message.score);
    const Wide weight = exponential(message.score - state.largest), kept = weight * message.kept;
    state.total += weight;
    EACH_LOAD(k) EACH_ELEMENT(j) state.sums.at[k][j] += kept * widen((ADDITIVE ? message.key : message.value)[k].at[j]);
  }

  __device__ void merge(const decltype(state)& other) {
    raise_to(other.largest);
    const Wide scale = exponential(other.largest - state.largest);
    EACH_LOAD(k) EACH_ELEMENT(j) state.sums.at[k][j] += scale * other.sums.at[k][j];
    state.total += scale * other.total;
  }

  __device__ void finish(int row, int degree) const {
    const Wide inverse = degree ? 1 / state.total : 0;
    team.store(a.out, row, state.sums.at, inverse);
    if (team.lane == 0) a.summaries[team.of_head(row)] = {state.largest, inverse};
  }
};

template <bool ADDITIVE>
struct PairSources : Scored<ADDITIVE> {
  using Scored<ADDITIVE>::a;
  using Scored<ADDITIVE>::team;
  using Scored<ADDITIVE>::factor;
  Row key, value;
  struct { Sums of_key, of_value; } state = {};

  struct Message {
    Row query, gradient;
    Summary target;
    Wide kept, score, of_weight;
  };

  __device__ PairSources(const Operands& a, const Team& team, int row, bool has_entries) : Scored<ADDITIVE>(a, team) {
    if (has_entries) team.gather_once(a.keys, row, key);
    if (has_entries && !ADDITIVE) team.gather_once(a.values, row, value);
  }

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.queries, col, message.query);
    team.gather(a.grad_output, col, message.gradient);
    message.target = a.for_backward[team.of_head(col)];
    message.kept = this->kept(edge);
  }

  __device__ void follow(int, Message& message) const {
    Wide part = 0;
    EACH_LOAD(k) EACH_ELEMENT(j) part += widen((ADDITIVE ? key : value)[k].at[j]) * widen(message.gradient[k].at[j]);
    message.of_weight = team.add_lanes(part) * message.kept;
    message.score = this->score(key, message.query);
  }

  __device__ void add(int edge, const Message& message) {
    const Summary& target = message.target;
    const Wide weight = exponential(message.score - target.largest) * target.inverse_total, kept = weight * message.kept;
    const Wide of_score = weight * (message.of_weight - target.product), scaled = of_score * factor;
    if (team.lane == 0) a.of_scores[team.of_head(edge)] = of_score;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide query = widen(message.query[k].at[j]), of_value = kept * widen(message.gradient[k].at[j]);
      if (ADDITIVE) {
        const Wide of_sum = widen(key[k].at[j]) + query > 0 ? of_score : scaled;
        state.of_key.at[k][j] += of_sum * widen(this->vector[k].at[j]) + of_value;
      } else {
        state.of_key.at[k][j] += scaled * query;
        state.of_value.at[k][j] += of_value;
      }
    }
  }

  __device__ void merge(const decltype(state)& other) {
    state.of_key += other.of_key;
    if (!ADDITIVE) state.of_value += other.of_value;
  }

  __device__ void finish(int row, int) const {
    team.store(a.of_keys, row, state.of_key.at);
    if (!ADDITIVE) team.store(a.of_values, row, state.of_value.at);
  }
};

template <bool ADDITIVE>
struct PairTargets {
  const Operands& a;
  const Team& team;
  const Wide factor;
  Row query;
  struct { Sums of_query, of_vector; } state = {};

  struct Message {
    Row key;
    Wide of_score;
  };

  __device__ PairTargets(const Operands& a, const Team& team, int row, bool has_entries) : a(a), team(team), factor(a.factor) {
    if (has_entries && ADDITIVE) team.gather_once(a.queries, row, query);
  }

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.keys, col, message.key);
    message.of_score = __ldg(a.of_scores + team.of_head(edge));
  }

  __device__ void follow(int, Message&) const {}

  __device__ void add(int, const Message& message) {
    const Wide scaled = message.of_score * factor;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide key = widen(message.key[k].at[j]);
      if (ADDITIVE) {
        const Wide sum = key + widen(query[k].at[j]), of_sum = sum > 0 ? message.of_score : scaled;
        state.of_query.at[k][j] += of_sum;
        state.of_vector.at[k][j] += of_sum * sum;
      } else {
        state.of_query.at[k][j] += scaled * key;
      }
    }
  }

  __device__ void merge(const decltype(state)& other) {
    state.of_query += other.of_query;
    if (ADDITIVE) state.of_vector += other.of_vector;
  }

  __device__ void finish(int row, int) {
    if (ADDITIVE) {
      Row vector;
      team.gather(a.vector, 0, vector);
      EACH_LOAD(k) EACH_ELEMENT(j) state.of_query.at[k][j] *= widen(vector[k].at[j]);
      team.store_wide(a.of_vector, row, state.of_vector.at);
    }
    team.store(a.of_queries, row, state.of_query.at);
  }
};

struct Arguments {
  Rows rows;
  Operands operands;
};

extern "C" __global__ void __launch_bounds__(BLOCK) run(const Arguments a) { reduce_rows<KERNEL>(a.rows, a.operands); }

// Before PairSources: the summaries, with their products.
extern "C" __global__ void __launch_bounds__(BLOCK) targets(const Arguments arguments) {
  const Operands& a = arguments.operands;
  const Team team(arguments.rows);
  if (team.task >= team.g.height) return;
  Row gradient, out;
  team.gather(a.grad_output, team.task, gradient);
  team.gather_once(a.out, team.task, out);
  Wide part = 0;
  EACH_LOAD(k) EACH_ELEMENT(j) part += widen(gradient[k].at[j]) * widen(out[k].at[j]);
  Summary summary = a.summaries[team.of_head(team.task)];
  summary.product = team.add_lanes(part);
  if (team.lane == 0) a.for_backward[team.of_head(team.task)] = summary;
}
