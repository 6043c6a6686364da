// GAT's attention in one pass each way, with no weight stored for an edge. KERNEL names the pass.
// With BY_EDGE there is dropout's mask, `kept`, or a further score for each edge and head, or both.
//
// A softmax's gradients add up to zero, so a target's score matters only through the leaky ReLU's bend:
// its gradient is (1 - slope) times that of the positive scores. With FOR_BACKWARD the forward pass
// therefore also keeps their share of the weights and of the output.
#include "rows.cuh"

// Of a target and a head.
struct alignas(16) Summary {
  Wide score, largest, inverse_total;
  union {
    Wide positive_weight;  // from the forward pass
    Wide product;          // for the backward pass: the output times its gradient
  };
};

struct Operands {
  const Wide *source_scores, *target_scores, *edge_scores;
  const T *dense, *grad_output;
  const unsigned char* kept;
  T *out, *of_dense;
  Summary *summaries, *for_backward;
  Wide *positive_out, *of_sources, *of_targets, *of_edges;
  double slope, rescale;
};

// The softmax is taken as the entries come: a larger score scales down all that was summed before.
struct Forward {
  const Operands& a;
  const Team& team;
  const Wide slope, own_score;
  struct { Wide sums[LOADS][VECTOR], positive[LOADS][VECTOR], largest, total, positive_total; } state = {};

  struct Message {
    Pack row[LOADS];
    Wide score;
    unsigned char kept;
  };

  __device__ Forward(const Operands& a, const Team& team, int row, bool)
      : a(a), team(team), slope(a.slope), own_score(a.target_scores[team.of_head(row)]) {
    state.largest = kLowest;
  }

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.dense, col, message.row);
    message.score = __ldg(a.source_scores + team.of_head(col));
    if (BY_EDGE) message.kept = a.kept ? a.kept[team.of_head(edge)] : 1;
    if (BY_EDGE && a.edge_scores) message.score += __ldg(a.edge_scores + team.of_head(edge));
  }

  __device__ void raise_to(Wide score) {
    if (!(score > state.largest)) return;
    const Wide scale = exponential(state.largest - score);
    EACH_LOAD(k) EACH_ELEMENT(j) {
      state.sums[k][j] *= scale;
      state.positive[k][j] *= scale;
    }
    state.total *= scale;
    state.positive_total *= scale;
    state.largest = score;
  }

  __device__ void follow(int, Message&) const {}

  __device__ void add(int, const Message& message) {
    const Wide sum = message.score + own_score, score = sum > 0 ? sum : sum * slope;
    raise_to(score);
    const Wide weight = exponential(score - state.largest), kept = BY_EDGE ? weight * message.kept : weight;
    const Wide positive = sum > 0 ? kept : 0;
    state.total += weight;
    if (FOR_BACKWARD) state.positive_total += sum > 0 ? weight : 0;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide x = widen(message.row[k].at[j]);
      state.sums[k][j] += kept * x;
      if (FOR_BACKWARD) state.positive[k][j] += positive * x;
    }
  }

  __device__ void merge(const decltype(state)& other) {
    raise_to(other.largest);
    const Wide scale = exponential(other.largest - state.largest);
    EACH_LOAD(k) EACH_ELEMENT(j) {
      state.sums[k][j] += scale * other.sums[k][j];
      state.positive[k][j] += scale * other.positive[k][j];
    }
    state.total += scale * other.total;
    state.positive_total += scale * other.positive_total;
  }

  __device__ void finish(int row, int degree) const {
    const Wide inverse = degree ? 1 / state.total : 0, scale = BY_EDGE ? inverse * Wide(a.rescale) : inverse;
    team.store(a.out, row, state.sums, scale);
    if (!FOR_BACKWARD) return;
    team.store_wide(a.positive_out, row, state.positive, scale);
    if (team.lane == 0) a.summaries[team.of_head(row)] = {own_score, state.largest, inverse, {state.positive_total * inverse}};
  }
};

// Over the transpose, with the weights computed again.
struct Backward {
  const Operands& a;
  const Team& team;
  const Wide slope, rescale, own_score;
  Pack own[LOADS];
  struct { Wide sums[LOADS][VECTOR], of_score; } state = {};

  struct Message {
    Pack row[LOADS];
    Summary target;
    Wide score;
    unsigned char kept;
  };

  __device__ Backward(const Operands& a, const Team& team, int row, bool has_entries)
      : a(a), team(team), slope(a.slope), rescale(a.rescale), own_score(a.source_scores[team.of_head(row)]) {
    if (has_entries) team.gather(a.dense, row, own);
  }

  __device__ void fetch(int col, int edge, Message& message) const {
    team.gather(a.grad_output, col, message.row);
    message.target = a.for_backward[team.of_head(col)];
    if (BY_EDGE) message.kept = a.kept ? a.kept[team.of_head(edge)] : 1;
    message.score = BY_EDGE && a.edge_scores ? own_score + __ldg(a.edge_scores + team.of_head(edge)) : own_score;
  }

  __device__ void follow(int, Message&) const {}

  __device__ void add(int edge, const Message& message) {
    const Summary& target = message.target;
    const Wide sum = message.score + target.score, score = sum > 0 ? sum : sum * slope;
    const Wide weight = exponential(score - target.largest) * target.inverse_total;
    const Wide kept = BY_EDGE ? weight * message.kept * rescale : weight;
    Wide dot = 0;
    EACH_LOAD(k) EACH_ELEMENT(j) {
      const Wide x = widen(message.row[k].at[j]);
      state.sums[k][j] += kept * x;
      dot += widen(own[k].at[j]) * x;
    }
    // Each lane keeps its own part of the sum, and one of them has the product.
    const Wide product = team.lane == 0 && team.tile == 0 ? target.product : 0;
    const Wide of_score = (sum > 0 ? 1 : slope) * (kept * dot - weight * product);
    state.of_score += of_score;
    if (BY_EDGE && a.of_edges) team.add_up(a.of_edges + team.of_head(edge), of_score);
  }

  __device__ void merge(const decltype(state)& other) {
    EACH_LOAD(k) EACH_ELEMENT(j) state.sums[k][j] += other.sums[k][j];
    state.of_score += other.of_score;
  }

  __device__ void finish(int row, int) const {
    team.store(a.of_dense, row, state.sums);
    team.add_up(a.of_sources + team.of_head(row), state.of_score);
  }
};

struct Arguments {
  Rows rows;
  Operands operands;
};

extern "C" __global__ void __launch_bounds__(BLOCK) run(const Arguments a) { reduce_rows<KERNEL>(a.rows, a.operands); }

// Before Backward: the gradients of the targets' scores, and their summaries with the products.
extern "C" __global__ void __launch_bounds__(BLOCK) targets(const Arguments arguments) {
  const Operands& a = arguments.operands;
  Team team(arguments.rows);
  if (team.task >= team.g.height) return;
  Wide product = 0, positive = 0;
  for (; team.tile < team.g.channels; team.tile += kTile) {
    EACH_LOAD(k) {
      if (!team.holds(k)) continue;
      const i64 at = team.at(team.task, k);
      const Pack gradient = load(a.grad_output + at), out = load_once(a.out + at);
      const WidePack positive_out = *(const WidePack*)(a.positive_out + at);
      EACH_ELEMENT(j) {
        product += widen(gradient.at[j]) * widen(out.at[j]);
        positive += widen(gradient.at[j]) * positive_out.at[j];
      }
    }
  }
  product = team.add_lanes(product);
  positive = team.add_lanes(positive);
  if (team.lane) return;
  const i64 own = team.of_head(team.task);
  Summary summary = a.summaries[own];
  a.of_targets[own] = Wide(1 - a.slope) * (positive - product * summary.positive_weight);
  summary.product = product;
  a.for_backward[own] = summary;
}
