#ifndef TRAIND_ENGINE_CUDA_KERNELS_DELTA_RULE_H_
#define TRAIND_ENGINE_CUDA_KERNELS_DELTA_RULE_H_

#include <algorithm>
#include <cstdint>

#include "engine/cuda/kernels/delta_rule_chunk.h"
#include "engine/cuda/kernels/gate.h"
#include "engine/cuda/kernels/team.h"

// The gated delta rule's forward pass: all chunks at once, a scan along each tree, and all chunks
// at once again.
namespace traind::engine::kernels {

// What a token leaves of the state. `rate` is -exp(decay_log), and `a` has its bias.
TRAIND_DEVICE float TokenDecay(float rate, float a) {
  return expf(rate * (a > kSoftplusThreshold ? a : log1pf(expf(a))));
}

// A block for each chunk and head. It gets all that does not depend on the state.
template <typename T>
struct PrepareChunksKernel {
  using Product = typename HeadChunk<T>::Product;

  HeadWave<T> wave;
  // For the backward pass, which starts U's gradient as Pᵀ times this.
  View<T> grad_out;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const auto chunk = HeadChunk<T>::Numbered(wave, thread.block);
    if (chunk.rows() == 0) return;
    float* const shared = thread.shared + kBlockWarps;
    ReadTokens(thread, chunk, shared);
    SyncBlock();
    if (thread.index < chunk.rows()) MultiplyDecays(chunk, thread.index, shared);
    SyncBlock();
    ShareSystem(thread, chunk, shared);
    SyncBlock();
    if (thread.index < chunk.rows()) Invert(chunk, thread.index, shared);
    WriteScores(thread, chunk);
    SyncBlock();
    ApplySolver(thread, chunk, chunk.OfHead(wave.v), chunk.Written());
    if (chunk.Before().present()) {
      ApplySolver(thread, chunk, chunk.Keys(kMinusKeyFromStart), chunk.Recalls());
    }
    for (int col = 0; grad_out.present() && col < wave.value_dim; col += kTileSize) {
      Product grad(thread);
      grad.AddLeftTransposed(chunk.Square(kScores), chunk.OfHead(grad_out).Cols(col));
      grad.Write(chunk.GradWritten().Cols(col));
    }
  }

  TRAIND_DEVICE void ReadTokens(const Thread& thread, const HeadChunk<T>& chunk,
                                float* decays) const {
    constexpr int kTeamSize = kBlockThreads / kChunkTokens;
    const Team team(thread, kTeamSize);
    const int row = thread.index / kTeamSize;
    const auto inverse_length = [&](const Submatrix<T>& x) {
      float squares = 0;
      for (int col = team.member() * kWide; col < x.cols; col += kTeamSize * kWide) {
        squares += SumOfSquares(x.Values(row, col));
      }
      return 1 / sqrtf(team.Sum(squares) + kL2NormEpsilon);
    };
    const float of_query = inverse_length(chunk.OfKeyHead(wave.q));
    const float of_key = inverse_length(chunk.OfKeyHead(wave.k));
    if (row >= chunk.rows() || team.member() > 0) return;
    chunk.Factor(kQueryScale).at(row) = of_query * chunk.QueryLength();
    chunk.Factor(kKeyScale).at(row) = of_key;
    chunk.Factor(kBeta).at(row) = Sigmoid(static_cast<float>(chunk.Gate(wave.b, row)));
    decays[row] = TokenDecay(chunk.DecayRate(), chunk.BiasedA(row));
  }

  // One token's column of D, as a running product. Differences of summed logarithms would lose
  // digits to strong decays.
  static TRAIND_DEVICE void MultiplyDecays(const HeadChunk<T>& chunk, int token,
                                           const float* decays) {
    const Submatrix<float> square = chunk.Square(kDecays);
    float from_start = 1, to_end = 0;
    for (int row = 0; row < chunk.rows(); ++row) {
      if (row <= token) from_start *= decays[row];
      square.at(row, token) = to_end = row == token ? 1 : to_end * decays[row];
    }
    const float of_query = chunk.Factor(kQueryScale).at(token);
    const float of_key = chunk.Factor(kKeyScale).at(token);
    chunk.Factor(kFromStart).at(token) = from_start;
    chunk.Factor(kMinusFromStart).at(token) = -from_start;
    chunk.Factor(kToEnd).at(token) = to_end;
    chunk.Factor(kQueryFromStart).at(token) = of_query * from_start;
    chunk.Factor(kMinusKeyFromStart).at(token) = -of_key * from_start;
    chunk.Factor(kKeyToEnd).at(token) = of_key * to_end;
  }

  static constexpr int kSystemStride = kTileStride - 4;

  // Gets G, and leaves β∘G transposed in shared memory.
  TRAIND_DEVICE void ShareSystem(const Thread& thread, const HeadChunk<T>& chunk,
                                 float* system) const {
    const Submatrix<float> decays = chunk.Square(kDecays), betas = chunk.Factor(kBeta);
    Product overlaps(thread);
    overlaps.AddRightTransposed(chunk.Keys(kKeyScale), chunk.Keys(kKeyScale));
    SyncBlock();
    overlaps.ForEach([&](int row, int col, float& sum) {
      sum *= decays.Value(row, col) * (row == col ? 0.f : 1.f);
      system[col * kSystemStride + row] = sum * betas.Value(row, 0);
    });
    if (grad_out.present()) overlaps.Write(chunk.Square(kOverlaps));
  }

  // One token's column of T, by forward substitution in registers.
  static TRAIND_DEVICE void Invert(const HeadChunk<T>& chunk, int token, const float* system) {
    const Submatrix<float> solver = chunk.Square(kSolver);
    const float beta = chunk.Factor(kBeta).at(token);
    float column[kChunkTokens];
    TRAIND_UNROLL
    for (int row = 0; row < kChunkTokens; ++row) column[row] = row == token ? beta : 0;
    TRAIND_UNROLL
    for (int solved = 0; solved < kChunkTokens; ++solved) {
      if (solved == chunk.rows()) break;
      solver.at(solved, token) = column[solved];
      TRAIND_UNROLL
      for (int row = solved + 1; row < kChunkTokens; ++row) {
        column[row] -= system[solved * kSystemStride + row] * column[solved];
      }
    }
  }

  static TRAIND_DEVICE void WriteScores(const Thread& thread, const HeadChunk<T>& chunk) {
    const Submatrix<float> decays = chunk.Square(kDecays);
    Product scores(thread);
    scores.AddRightTransposed(chunk.Queries(kQueryScale), chunk.Keys(kKeyScale));
    scores.ForEach([&](int row, int col, float& sum) { sum *= decays.Value(row, col); });
    scores.Write(chunk.Square(kScores));
  }

  static TRAIND_DEVICE void ApplySolver(const Thread& thread, const HeadChunk<T>& chunk,
                                        const Submatrix<T>& x, const Submatrix<float>& out) {
    for (int col = 0; col < x.cols; col += kTileSize) {
      Product solved(thread);
      solved.Add(chunk.Square(kSolver), x.Cols(col));
      solved.Write(out.Cols(col));
    }
  }
};

// A block for each ScanPart. It finishes U, and keeps the state after each chunk that has another.
template <typename T>
struct ScanStatesKernel {
  using Product = typename HeadChunk<T>::Product;

  HeadWave<T> wave;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const ScanPart part(wave, thread.block);
    for (int64_t index = part.first_chunk; index < part.end_chunk; ++index) {
      const HeadChunk<T> chunk(wave, part.place, index);
      const Submatrix<float> before = chunk.Before(), after = chunk.After();
      const Submatrix<float> written = chunk.Written().Cols(part.col);
      if (before.present()) {
        Product sums(thread);
        sums.AddValues(written);
        sums.Add(chunk.Recalls(), before.Cols(part.col));
        sums.Write(written);
        SyncBlock();
      }
      for (int row = 0; row < after.rows; row += kTileSize) {
        Product state(thread);
        if (before.present()) state.AddValues(before.Rows(row).Cols(part.col), chunk.WholeDecay());
        state.AddLeftTransposed(chunk.Keys(kKeyToEnd).Cols(row), written);
        state.Write(after.Rows(row).Cols(part.col));
      }
      SyncBlock();
    }
  }
};

// A block for each chunk, head and tile of values.
template <typename T>
struct RecallKernel {
  HeadWave<T> wave;
  View<T> out;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const auto chunk = HeadChunk<T>::Numbered(wave, thread.block / wave.value_tiles);
    const int col = static_cast<int>(thread.block % wave.value_tiles) * kTileSize;
    if (chunk.rows() == 0) return;
    typename HeadChunk<T>::Product sums(thread);
    if (chunk.Before().present())
      sums.Add(chunk.Queries(kQueryFromStart), chunk.Before().Cols(col));
    sums.Add(chunk.Square(kScores), chunk.Written().Cols(col));
    sums.Write(chunk.OfHead(out).Cols(col));
  }
};

template <typename T>
inline constexpr int kSharedFloats<PrepareChunksKernel<T>> = kProductSharedFloats;
template <typename T>
inline constexpr int kSharedFloats<ScanStatesKernel<T>> = kProductSharedFloats;
template <typename T>
inline constexpr int kSharedFloats<RecallKernel<T>> = kProductSharedFloats;
// One block computes while the other waits for its factors.
template <typename T>
inline constexpr int kResidentBlocks<PrepareChunksKernel<T>> = 2;

// Calls body(wave) for each wave of heads, once its states are scanned.
template <typename Queue, typename Body>
void WithScannedWaves(const Queue& queue, const DeltaRuleArgs& args, const Matrix& grad_out,
                      const Body& body) {
  const int64_t most = args.WaveOf(args.heads(), DeviceKind::kCuda);
  WithType(args.q.dtype, [&]<typename T>() {
    for (int64_t first = 0; first < args.heads(); first += most) {
      const HeadWave<T> wave(args, {first, std::min(first + most, args.heads())});
      queue.Launch(args.forest->chunks() * wave.heads, PrepareChunksKernel<T>{wave, grad_out});
      queue.Launch(args.forest->trees() * wave.heads * wave.value_tiles, ScanStatesKernel<T>{wave});
      body(wave);
    }
  });
}

template <typename Queue>
void Run(const Queue& queue, const DeltaRuleArgs& args) {
  WithScannedWaves(queue, args, {}, [&]<typename T>(const HeadWave<T>& wave) {
    queue.Launch(args.forest->chunks() * wave.heads * wave.value_tiles,
                 RecallKernel<T>{wave, args.out});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_DELTA_RULE_H_
