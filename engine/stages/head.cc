// The head with its loss, over the targets, a slice of the vocabulary at a time.
//
// The gradient of the head's input is the mean of its rows under the softmax, less the target's
// row, times the target's weight. That mean can be summed along with the softmax, so one visit to
// each slice serves both passes, even where the weights follow from the losses. An adapter's
// gradient needs the finished softmax, and so a second visit.

#include <algorithm>
#include <vector>

#include "engine/stages/linear.h"
#include "engine/stages/norm.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

class Head {
 public:
  Head(const HeadSpec& spec, Pass& pass)
      : spec_(spec),
        pass_(pass),
        ops_(pass.ops),
        projection_(pass, spec.projection),
        runs_(pass.adapter ? pass.adapter->head_runs() : std::span<const TokenRun>()),
        input_(pass(spec.normed)),
        state_(pass(spec.softmax_state)),
        weighted_rows_(pass(spec.weighted_rows)),
        grad_(pass(spec.grad_normed)),
        losses_(AsRow(pass(spec.losses))),
        hits_(AsRow(pass(spec.hits))) {}

  void Forward() const {
    Normalize(pass_, spec_.norm, pass_(spec_.input), {}, input_);
    projection_.ForwardThroughA(input_);
    if (pass_.cached != nullptr) {
      ChooseTargets();
    } else {
      ForEachPart([&](const Part& part) { TakeIntoSoftmax(part); });
    }
    ops_.FinishLoss({.state = state_, .losses = losses_, .soft_cap = spec_.cap, .hits = hits_});
  }

  void Backward() const {
    AddToTotal(losses_, Adapter::kLosses);
    AddToTotal(hits_, Adapter::kHits);
    for (const TokenRun& run : runs_) {
      ForEachChunk([&](int64_t first, int64_t count) {
        const Matrix grad = LogitGradient({run.first_id, run.rows}, first, count);
        Accumulate(ops_, {grad.Transposed(), input_.Rows(first, count)}, run.grads);
      });
    }
    if (projection_.adapted()) {
      BackwardThroughAdapter();
    } else {
      ops_.FinishLoss(
          {state_, losses_, weighted_rows_, grad_, pass_.batch.weights, grad_, spec_.cap});
    }
    NormalizeBackward(pass_, spec_.norm, pass_(spec_.input), grad_, {},
                      pass_.Gradient(spec_.input));
  }

 private:
  // Consecutive tokens' rows of the head.
  struct Part {
    int64_t first_id;
    Matrix weight;
  };

  // Calls `body` with the whole vocabulary in order, trained rows in place of the base's.
  template <typename Body>
  void ForEachPart(const Body& body) const {
    int64_t next = 0;
    const auto take = [&](const Part& from, int64_t until) {
      if (until <= next) return;
      body(Part{next, from.weight.Rows(next - from.first_id, until - next)});
      next = until;
    };
    for (const WeightSpec& weight : spec_.slices) {
      const Part slice{next, WeightOf(pass_, weight)};
      const int64_t end = next + weight.rows;
      for (const TokenRun& run : runs_) {
        take(slice, std::min(end, run.first_id));
        take({run.first_id, run.rows}, std::min(end, run.first_id + run.rows.rows));
      }
      take(slice, end);
    }
  }

  // Calls body(first, count) for as many targets at a time as have room for their logits.
  template <typename Body>
  void ForEachChunk(const Body& body) const {
    const int64_t targets = input_.rows;
    const int64_t size = CeilDiv(targets, CeilDiv(targets, pass_(spec_.logits).rows));
    for (int64_t first = 0; first < targets; first += size) {
      body(first, std::min(size, targets - first));
    }
  }

  Linear LinearOf(const Part& part, int64_t first, int64_t count) const {
    return projection_.Slice(part.first_id, part.weight).Rows(first, count);
  }

  Matrix Logits(const Part& part, int64_t first, int64_t count) const {
    const Matrix logits = pass_(spec_.logits).Top(count).Cols(0, part.weight.rows);
    LinearOf(part, first, count).Project(input_.Rows(first, count), {}, logits);
    return logits;
  }

  Matrix LogitGradient(const Part& part, int64_t first, int64_t count) const {
    const Matrix grad = Logits(part, first, count);
    ops_.LogitGradient({grad, part.first_id, pass_.batch.targets.Cols(first, count),
                        state_.Rows(first, count), pass_.batch.weights.Cols(first, count),
                        spec_.cap});
    return grad;
  }

  // The softmax is then taken in training's slices, which gives training's log-probabilities.
  void ChooseTargets() const {
    const Matrix all = pass_.space.logits().Top(input_.rows), targets = pass_.batch.targets;
    std::vector<Matrix> slices;
    ForEachPart([&](const Part& part) {
      slices.push_back(all.Cols(part.first_id, part.weight.rows));
      const Linear slice = LinearOf(part, 0, all.rows);
      slice.RefreshGains();
      slice.Project(input_, {}, slices.back());
    });
    ops_.ChooseTokens({all, spec_.cap, pass_.cached->host_draws, pass_.cached->draws, targets});
    for (int64_t first_id = 0; const Matrix& slice : slices) {
      ops_.SoftmaxSlice({slice, first_id, targets, state_, {}, spec_.cap});
      first_id += slice.cols;
    }
  }

  void TakeIntoSoftmax(const Part& part) const {
    const bool sums_rows = pass_.trains && !projection_.adapted();
    const Matrix& targets = pass_.batch.targets;
    projection_.Slice(part.first_id, part.weight).RefreshGains();
    ForEachChunk([&](int64_t first, int64_t count) {
      const Matrix logits = Logits(part, first, count), sum = weighted_rows_.Rows(first, count);
      ops_.SoftmaxSlice({logits, part.first_id, targets.Cols(first, count),
                         state_.Rows(first, count), sums_rows ? sum : Matrix{}, spec_.cap});
      if (sums_rows) LinearOf(part, first, count).BackwardThroughBase(logits, sum);
    });
    if (sums_rows) ops_.Copy({part.weight, grad_, CopyArgs::Mode::kGather, targets, part.first_id});
  }

  void BackwardThroughAdapter() const {
    ForEachPart([&](const Part& part) {
      ForEachChunk([&](int64_t first, int64_t count) {
        const Matrix grad = LogitGradient(part, first, count);
        const Linear linear = LinearOf(part, first, count);
        linear.BackwardThroughB(grad);
        linear.BackwardThroughBase(grad, weighted_rows_.Rows(first, count));
      });
    });
    ops_.Copy({.from = weighted_rows_, .to = grad_});
    projection_.AddAdapterInputGradient(grad_);
    projection_.BackwardThroughA(input_);
  }

  void AddToTotal(const Matrix& values, Adapter::Total which) const {
    const Matrix sum = pass_.adapter->total(which);
    ops_.Multiply(
        {.main = {values, pass_.batch.counts}, .addend = sum, .out = sum, .label = kHeadProduct});
  }

  const HeadSpec& spec_;
  Pass& pass_;
  const Ops& ops_;
  Linear projection_;
  std::span<const TokenRun> runs_;
  Matrix input_, state_, weighted_rows_, grad_, losses_, hits_;
};

}  // namespace

void Forward(const HeadSpec& spec, Pass& pass) { Head(spec, pass).Forward(); }

void Backward(const HeadSpec& spec, Pass& pass) { Head(spec, pass).Backward(); }

}  // namespace traind::engine
