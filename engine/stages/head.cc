// The head with its loss, over the targets, a slice of the vocabulary at a time.
//
// The gradient of the head's input is the mean of its rows under the softmax, less the target's
// row, times the target's weight. That mean can be summed along with the softmax, so one visit to
// each slice serves both passes, even where the weights follow from the losses. An adapter's
// gradient needs the finished softmax, and so a second visit.

#include <algorithm>
#include <functional>
#include <vector>

#include "engine/stages/linear.h"
#include "engine/stages/norm.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

// Consecutive tokens' rows of the head.
struct HeadSlice {
  int64_t first_id;
  Matrix weight;
};

// The head, for one adapter's targets. The calls that take a slice want the whole vocabulary in
// order.
class Head {
 public:
  Head(const HeadSpec& spec, Pass& pass, const AppliedAdapter& applied)
      : spec_(spec),
        pass_(pass),
        ops_(pass.ops),
        adapter_(applied.adapter),
        rows_(applied.targets),
        projection_(Linear(pass, spec.projection, applied).Rows(rows_.first, rows_.count)),
        runs_(adapter_ ? adapter_->head_runs() : std::span<const TokenRun>()),
        targets_(rows_.OfVector(pass.batch.targets)),
        weights_(rows_.OfVector(pass.batch.weights)),
        input_(rows_.Of(pass(spec.normed))),
        state_(rows_.Of(pass(spec.softmax_state))),
        weighted_rows_(rows_.Of(pass(spec.weighted_rows))),
        grad_(rows_.Of(pass(spec.grad_normed))),
        losses_(AsRow(rows_.Of(pass(spec.losses)))) {}

  bool adapted() const { return projection_.adapted(); }

  void BeginForward() const { projection_.ForwardThroughA(input_); }

  void TakeIntoSoftmax(const HeadSlice& slice) const {
    const bool sums_rows = pass_.trains && !adapted();
    ForEachPart(slice, [&](const HeadSlice& part) {
      projection_.Slice(part.first_id, part.weight).RefreshGains();
      ForEachChunk([&](int64_t first, int64_t count) {
        const Matrix logits = Logits(part, first, count), sum = weighted_rows_.Rows(first, count);
        ops_.SoftmaxSlice({logits, part.first_id, targets_.Cols(first, count),
                           state_.Rows(first, count), sums_rows ? sum : Matrix{}, spec_.cap});
        if (sums_rows) LinearOf(part, first, count).BackwardThroughBase(logits, sum);
      });
      if (sums_rows)
        ops_.Copy({part.weight, grad_, CopyArgs::Mode::kGather, targets_, part.first_id});
    });
  }

  // Sampling needs whole logits, to choose the targets.
  void KeepLogits(const HeadSlice& slice) {
    ForEachPart(slice, [&](const HeadSlice& part) {
      kept_.push_back(rows_.Of(pass_.space.logits()).Cols(part.first_id, part.weight.rows));
      const Linear linear = LinearOf(part, 0, rows_.count);
      linear.RefreshGains();
      linear.Project(input_, {}, kept_.back());
    });
  }

  // In training's slices, which gives training's log-probabilities.
  void TakeKeptIntoSoftmax() const {
    for (int64_t first_id = 0; const Matrix& logits : kept_) {
      ops_.SoftmaxSlice({logits, first_id, targets_, state_, {}, spec_.cap});
      first_id += logits.cols;
    }
  }

  // Without an adapter on the head, that is all of the backward pass.
  void BeginBackward() const {
    AddToTotal(losses_, Adapter::kLosses);
    AddToTotal(AsRow(rows_.Of(pass_(spec_.hits))), Adapter::kHits);
    for (const TokenRun& run : runs_) {
      ForEachChunk([&](int64_t first, int64_t count) {
        const Matrix grad = LogitGradient({run.first_id, run.rows}, first, count);
        Accumulate(ops_, {grad.Transposed(), input_.Rows(first, count)}, run.grads);
      });
    }
    if (adapted()) return;
    ops_.FinishLoss({state_, losses_, weighted_rows_, grad_, weights_, grad_, spec_.cap});
  }

  void BackwardThroughAdapter(const HeadSlice& slice) const {
    ForEachPart(slice, [&](const HeadSlice& part) {
      ForEachChunk([&](int64_t first, int64_t count) {
        const Matrix grad = LogitGradient(part, first, count);
        const Linear linear = LinearOf(part, first, count);
        linear.BackwardThroughB(grad);
        linear.BackwardThroughBase(grad, weighted_rows_.Rows(first, count));
      });
    });
  }

  void FinishBackwardThroughAdapter() const {
    ops_.Copy({.from = weighted_rows_, .to = grad_});
    projection_.AddAdapterInputGradient(grad_);
    projection_.BackwardThroughA(input_);
  }

 private:
  // Calls `body` with the slice in order, trained rows in place of the base's.
  template <typename Body>
  void ForEachPart(const HeadSlice& slice, const Body& body) const {
    int64_t next = slice.first_id;
    const int64_t end = next + slice.weight.rows;
    const auto take = [&](const HeadSlice& from, int64_t until) {
      if (until <= next) return;
      body(HeadSlice{next, from.weight.Rows(next - from.first_id, until - next)});
      next = until;
    };
    for (const TokenRun& run : runs_) {
      take(slice, std::min(end, run.first_id));
      take({run.first_id, run.rows}, std::min(end, run.first_id + run.rows.rows));
    }
    take(slice, end);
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

  Linear LinearOf(const HeadSlice& part, int64_t first, int64_t count) const {
    return projection_.Slice(part.first_id, part.weight).Rows(first, count);
  }

  Matrix Logits(const HeadSlice& part, int64_t first, int64_t count) const {
    const Matrix logits = pass_(spec_.logits).Top(count).Cols(0, part.weight.rows);
    LinearOf(part, first, count).Project(input_.Rows(first, count), {}, logits);
    return logits;
  }

  Matrix LogitGradient(const HeadSlice& part, int64_t first, int64_t count) const {
    const Matrix grad = Logits(part, first, count);
    ops_.LogitGradient({grad, part.first_id, targets_.Cols(first, count), state_.Rows(first, count),
                        weights_.Cols(first, count), spec_.cap});
    return grad;
  }

  void AddToTotal(const Matrix& values, Adapter::Total which) const {
    const Matrix sum = adapter_->total(which), counts = rows_.Of(pass_.batch.counts);
    ops_.Multiply({.main = {values, counts}, .addend = sum, .out = sum, .label = kHeadProduct});
  }

  const HeadSpec& spec_;
  Pass& pass_;
  const Ops& ops_;
  const Adapter* adapter_;
  BatchRows rows_;
  Linear projection_;
  std::span<const TokenRun> runs_;
  Matrix targets_, weights_, input_, state_, weighted_rows_, grad_, losses_;
  std::vector<Matrix> kept_;
};

std::vector<Head> HeadsOf(const HeadSpec& spec, Pass& pass) {
  std::vector<Head> heads;
  for (const AppliedAdapter& applied : pass.adapters) {
    if (applied.targets.count > 0) heads.emplace_back(spec, pass, applied);
  }
  return heads;
}

// Gives each slice to all the heads while it is at hand.
template <typename Method>
void VisitSlices(const HeadSpec& spec, Pass& pass, std::span<Head> heads, Method method) {
  for (int64_t first_id = 0; const WeightSpec& weight : spec.slices) {
    const HeadSlice slice{first_id, WeightOf(pass, weight)};
    for (Head& head : heads) std::invoke(method, head, slice);
    first_id += weight.rows;
  }
}

}  // namespace

void Forward(const HeadSpec& spec, Pass& pass) {
  Normalize(pass, spec.norm, pass(spec.input), {}, pass(spec.normed));
  std::vector<Head> heads = HeadsOf(spec, pass);
  for (const Head& head : heads) head.BeginForward();
  if (pass.cached == nullptr) {
    VisitSlices(spec, pass, heads, &Head::TakeIntoSoftmax);
  } else {
    VisitSlices(spec, pass, heads, &Head::KeepLogits);
    const Matrix targets = pass.batch.targets;
    pass.ops.ChooseTokens({pass.space.logits().Top(targets.cols), spec.cap, pass.cached->host_draws,
                           pass.cached->draws, targets});
    for (const Head& head : heads) head.TakeKeptIntoSoftmax();
  }
  pass.ops.FinishLoss({.state = pass(spec.softmax_state),
                       .losses = AsRow(pass(spec.losses)),
                       .soft_cap = spec.cap,
                       .hits = AsRow(pass(spec.hits))});
}

void Backward(const HeadSpec& spec, Pass& pass) {
  std::vector<Head> adapted;
  for (const Head& head : HeadsOf(spec, pass)) {
    head.BeginBackward();
    if (head.adapted()) adapted.push_back(head);
  }
  if (!adapted.empty()) VisitSlices(spec, pass, adapted, &Head::BackwardThroughAdapter);
  for (const Head& head : adapted) head.FinishBackwardThroughAdapter();
  NormalizeBackward(pass, spec.norm, pass(spec.input), pass(spec.grad_normed), {},
                    pass.Gradient(spec.input));
}

}  // namespace traind::engine
