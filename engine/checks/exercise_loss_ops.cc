// The head's softmax, a slice at a time, and the choice of tokens.

#include <vector>

#include "common/bytes.h"
#include "common/random.h"
#include "engine/checks/exercise.h"
#include "engine/ops/sampling.h"

namespace traind::engine {
namespace {

float LogitCap(const Exercise& run) { return run.shapes.forms.caps_logits ? 5 : 0; }

// Takes two slices, and gives the state.
Matrix Softmax(Exercise& run, const Ops& ops, const Matrix& weighted_rows) {
  const Matrix state = run.Dense(run.tokens, kSoftmaxColumns),
               targets = run.Spread(2 * run.shapes.vocab_slice);
  ops.SoftmaxSlice(
      {run.Rows(run.shapes.vocab_slice, 6), 0, targets, state, weighted_rows, LogitCap(run)});
  ops.SoftmaxSlice({run.Rows(run.shapes.vocab_slice, 6), run.shapes.vocab_slice, targets, state,
                    weighted_rows, LogitCap(run)});
  return state;
}

}  // namespace

void ExerciseSoftmaxSlice(Exercise& run) {
  Softmax(run, run.ops, run.Dense(run.tokens, run.shapes.hidden));
  Softmax(run, run.ops, {});
}

void ExerciseFinishLoss(Exercise& run) {
  const Matrix state = Softmax(run, run.twins, {}), rows = run.Rows(run.shapes.hidden);
  // By chance alone, hardly any target would have the largest logit.
  const Matrix right = state.Top(CeilDiv(run.tokens, 3));
  run.twins.Copy({right.Cols(kMaxLogit, 1), right.Cols(kTargetLogit, 1)});
  run.ops.FinishLoss(
      {.state = state, .losses = run.Dense(1, run.tokens), .hits = run.Dense(1, run.tokens)});
  run.ops.FinishLoss({state, run.Dense(1, run.tokens), run.Dense(run.tokens, run.shapes.hidden, 9),
                      rows, run.Dense(1, run.tokens), rows, LogitCap(run)});
}

void ExerciseLogitGradient(Exercise& run) {
  run.ops.LogitGradient({run.Rows(run.shapes.vocab_slice, 6), run.shapes.vocab_slice,
                         run.Spread(2 * run.shapes.vocab_slice), Softmax(run, run.twins, {}),
                         run.Dense(1, run.tokens, 10, 50), LogitCap(run)});
}

// Tokens must be equal, and a near tie would part them. So the logits do not depend on the model's
// sizes, and a test shows that these draws are clear of ties.
void ExerciseChooseTokens(Exercise& run) {
  run.tolerance = 0;
  std::vector<Draw> draws = {{0, 0, 0, 1}, {1, 1e-30f, 0, 1}};
  for (const float temperature : {0.3f, 4.f}) {
    for (const int32_t top_k : {0, 40}) {
      for (const float top_p : {1.f, 0.3f}) {
        draws.push_back({Mix(0, draws.size()), temperature, top_k, top_p});
      }
    }
  }
  const int64_t count = std::ssize(draws);
  const void* const placed = run.Hold(draws.data(), std::ssize(std::as_bytes(std::span(draws))));
  for (const int64_t vocabulary : {2056, 131}) {
    run.ops.ChooseTokens({run.Random(run.shapes.activation_dtype, count, vocabulary, 6),
                          LogitCap(run), draws, static_cast<const Draw*>(placed),
                          run.IndexTable(1, count)});
  }
}

}  // namespace traind::engine
