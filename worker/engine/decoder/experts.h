#ifndef TRAIND_WORKER_ENGINE_DECODER_EXPERTS_H_
#define TRAIND_WORKER_ENGINE_DECODER_EXPERTS_H_

#include "absl/container/inlined_vector.h"
#include "worker/engine/decoder/pass.h"

namespace traind::engine {

// One block's frozen weights. The experts' lie one above the other.
struct ExpertWeights {
  Matrix router, gate_up, down;
};

// A mixture of experts in place of a block's MLP, in one pass.
//
// Each of a token's choices is a row, and an expert's rows lie together, so each expert takes one
// product for each projection and nothing is padded or dropped. The router's weight scales a row
// before the last projection, which is linear. So the weight's gradient comes with the gate's, and
// no expert's output is kept. A token's rows are summed in the order of its choices.
class Experts {
 public:
  Experts(const Pass& pass, int layer, int64_t tokens, const ExpertWeights& weights);

  // out = the mixture of x + addend, which is optional.
  void Forward(const Matrix& x, const Matrix& addend, const Matrix& out) const;
  // Only what the backward pass needs of that.
  void Recompute(const Matrix& x) const;

  // Whether Backward reads `x`.
  bool needs_input() const { return gate_up_.adapters != nullptr; }
  // Adds to the adapters' gradients, and sets `grad_x`.
  void Backward(const Matrix& grad_out, const Matrix& x, const Matrix& grad_x) const;

 private:
  // The rows of an expert that has any.
  struct Group {
    int64_t expert, first, count;

    Matrix Of(const Matrix& rows) const { return rows.Rows(first, count); }
  };
  using Groups = absl::InlinedVector<Group, 256>;

  // One projection of every expert.
  struct Stack {
    Matrix weights;
    // Null for none.
    const JoinedAdapters* adapters = nullptr;
    // scale·A·x for each row, and its gradient.
    Matrix thin, grad_thin;
  };

  Stack StackOf(Projection projection, const Matrix& weights, int layer) const;
  RouteArgs RoutesIn(const Region& logits) const;
  // Waits for the device, since the host must know the products' sizes.
  Groups Route() const;
  // Leaves the last projection's input in `gated_`.
  Groups ForwardToLastProjection(const Matrix& x) const;
  // Copies each token's row to those of its choices, in `rows_`.
  void Distribute(const Matrix& of_tokens) const;

  void ThroughA(const Stack& stack, const Groups& groups, const Matrix& x) const;
  void Project(const Stack& stack, const Groups& groups, const Matrix& x, const Matrix& out) const;
  // Adds to B's gradient and sets `grad_x`.
  void ProjectBack(const Stack& stack, const Groups& groups, const Matrix& grad_out,
                   const Matrix& grad_x) const;
  void BackThroughA(const Stack& stack, const Groups& groups, const Matrix& x) const;

  Matrix WeightOf(const Stack& stack, const Group& group) const;
  Matrix OwnA(const Matrix& all, const Group& group) const {
    return all.Rows(group.expert * r_, r_);
  }
  Matrix OwnB(const Matrix& all, const Group& group) const {
    return all.Cols(group.expert * r_, r_);
  }

  const Pass& pass_;
  const Ops& ops_;
  int64_t tokens_, choices_, r_;
  float scale_;
  Matrix router_;
  Stack gate_up_, down_;
  RouteArgs routes_;
  // With a row for each choice: one of the hidden size, the gate's input and its output.
  Matrix rows_, ungated_, gated_;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_DECODER_EXPERTS_H_
