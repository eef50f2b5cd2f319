#ifndef TRAIND_ENGINE_CUDA_KERNELS_DELTA_RULE_CHUNK_H_
#define TRAIND_ENGINE_CUDA_KERNELS_DELTA_RULE_CHUNK_H_

#include <cstdint>
#include <type_traits>

#include "engine/cuda/kernels/block_product.h"
#include "engine/ops/delta_net.h"

// Where the gated delta rule's kernels find one head's chunk. With S the state before the chunk,
// D[i][j] the decay from token j to token i, e the decay from S and f that to the chunk's end, the
// tokens write the rows U into the state:
//   G = D∘(K·Kᵀ) below the diagonal    P = D∘(Q·Kᵀ)    T = (I + β∘G)⁻¹·diag(β)    W = -T·(e∘K)
//   U = T·V + W·S                      out = (e∘Q)·S + P·U            S ← e[last]·S + (f∘K)ᵀ·U
// Only U and S have to wait for the chunk before.
namespace traind::engine::kernels {

static_assert(kChunkTokens == kTileSize);

// A token's numbers in the scratch. The scales are those of the l2 norms.
enum TokenFactor {
  kBeta,
  kQueryScale,
  kKeyScale,
  kFromStart,
  kMinusFromStart,
  kToEnd,
  kQueryFromStart,
  kMinusKeyFromStart,
  kKeyToEnd,
};
static_assert(kKeyToEnd < DeltaRuleScratch::kTokenFactors);

// D, G, P and T. The backward pass replaces G and P by the gradients of K·Kᵀ and Q·Kᵀ.
enum ChunkMatrix { kDecays, kOverlaps, kScores, kSolver };
static_assert(kSolver + 1 == DeltaRuleScratch::kChunkMatrices);

// Some consecutive heads, with the scratch divided among them.
template <typename T>
struct HeadWave {
  HeadWave(const DeltaRuleArgs& args, Range range)
      : q(args.q),
        k(args.k),
        v(args.v),
        b(args.b),
        a(args.a),
        decay_log(args.decay_log),
        decay_bias(args.decay_bias),
        table(args.forest->device_table()),
        of_tokens(OfTokens(args, range)),
        slots(Slots(args, range)),
        tokens(args.q.rows),
        first_head(range.first),
        heads(range.size()),
        group(args.group()),
        key_dim(static_cast<int>(args.key_dim)),
        value_dim(static_cast<int>(args.value_dim())),
        key_stride(static_cast<int>(args.ScratchOn(DeviceKind::kCuda).key_stride)),
        value_stride(static_cast<int>(args.ScratchOn(DeviceKind::kCuda).value_stride)),
        value_tiles(CeilDiv(value_dim, kTileSize)) {}

  // A row for each token of each head.
  static Matrix OfTokens(const DeltaRuleArgs& args, Range range) {
    return Matrix::Dense(args.scratch.data, DType::kF32, range.size() * args.q.rows,
                         args.ScratchOn(DeviceKind::kCuda).for_token);
  }
  // For each slot: the heads' states, and then their gradients.
  static Matrix Slots(const DeltaRuleArgs& args, Range range) {
    const Matrix before = OfTokens(args, range);
    return {before.row<float>(before.rows), DType::kF32,
            2 * args.forest->slots() * range.size() * args.key_dim, args.value_dim(),
            args.ScratchOn(DeviceKind::kCuda).value_stride};
  }

  TRAIND_DEVICE int32_t at(ChunkTableRow row, int64_t index) const { return *table.at(row, index); }

  View<T> q, k, v, b, a;
  FrozenRow decay_log, decay_bias;
  View<int32_t> table;
  View<float> of_tokens, slots;
  int64_t tokens, first_head, heads, group;
  int key_dim, value_dim, key_stride, value_stride;
  int64_t value_tiles;
};

// Some consecutive tokens of one head of a wave.
template <typename T>
class HeadRows {
 public:
  using Product = BlockProduct<std::is_same_v<T, float>>;

  TRAIND_DEVICE HeadRows(const HeadWave<T>& wave, int64_t place, int64_t first, int rows)
      : wave_(wave), place_(place), first_(first), rows_(rows) {}

  TRAIND_DEVICE int rows() const { return rows_; }
  TRAIND_DEVICE int64_t head() const { return wave_.first_head + place_; }

  TRAIND_DEVICE Submatrix<T> OfKeyHead(const View<T>& like_k) const {
    return Submatrix<T>::Of(like_k, first_, head() / wave_.group * wave_.key_dim, rows_,
                            wave_.key_dim);
  }
  TRAIND_DEVICE Submatrix<T> OfHead(const View<T>& like_v) const {
    return Submatrix<T>::Of(like_v, first_, head() * wave_.value_dim, rows_, wave_.value_dim);
  }
  TRAIND_DEVICE T& Gate(const View<T>& like_b, int row) const {
    return *like_b.at(first_ + row, head());
  }
  TRAIND_DEVICE float BiasedA(int row) const {
    return static_cast<float>(Gate(wave_.a, row)) + wave_.decay_bias[head()];
  }
  TRAIND_DEVICE float DecayRate() const { return -expf(wave_.decay_log[head()]); }
  TRAIND_DEVICE float QueryLength() const { return 1 / sqrtf(static_cast<float>(wave_.key_dim)); }

  TRAIND_DEVICE Submatrix<T> Queries(TokenFactor factor) const {
    return OfKeyHead(wave_.q).Times(Factor(factor));
  }
  TRAIND_DEVICE Submatrix<T> Keys(TokenFactor factor) const {
    return OfKeyHead(wave_.k).Times(Factor(factor));
  }

  TRAIND_DEVICE Submatrix<float> Factor(TokenFactor factor) const { return Kept(factor, 1); }
  TRAIND_DEVICE Submatrix<float> Square(ChunkMatrix matrix) const {
    return Kept(DeltaRuleScratch::kTokenFactors + matrix * kChunkTokens, rows_);
  }
  // W. The gradient of K takes its place.
  TRAIND_DEVICE Submatrix<float> Recalls() const { return LikeKeys(0); }
  TRAIND_DEVICE Submatrix<float> GradKeys() const { return LikeKeys(0); }
  TRAIND_DEVICE Submatrix<float> GradQueries() const { return LikeKeys(1); }
  // U, which is T·V until the chunk's state is known.
  TRAIND_DEVICE Submatrix<float> Written() const { return LikeValues(0); }
  // The gradient of V takes its place.
  TRAIND_DEVICE Submatrix<float> GradWritten() const { return LikeValues(1); }

 protected:
  const HeadWave<T>& wave_;
  int64_t place_, first_;
  int rows_;

 private:
  static constexpr int kWideCols =
      DeltaRuleScratch::kTokenFactors + DeltaRuleScratch::kChunkMatrices * kChunkTokens;

  TRAIND_DEVICE Submatrix<float> Kept(int col, int cols) const {
    return Submatrix<float>::Of(wave_.of_tokens, place_ * wave_.tokens + first_, col, rows_, cols);
  }
  TRAIND_DEVICE Submatrix<float> LikeKeys(int index) const {
    return Kept(kWideCols + index * wave_.key_stride, wave_.key_dim);
  }
  TRAIND_DEVICE Submatrix<float> LikeValues(int index) const {
    return Kept(kWideCols + 2 * wave_.key_stride + index * wave_.value_stride, wave_.value_dim);
  }
};

// The tokens of a chunk, with the states around them. One that is not present is zero.
template <typename T>
class HeadChunk : public HeadRows<T> {
 public:
  TRAIND_DEVICE HeadChunk(const HeadWave<T>& wave, int64_t place, int64_t chunk)
      : HeadRows<T>(wave, place, wave.at(kChunkOffsets, chunk),
                    wave.at(kChunkOffsets, chunk + 1) - wave.at(kChunkOffsets, chunk)),
        entry_(wave.at(kEntrySlot, chunk)),
        exit_(wave.at(kExitSlot, chunk)) {}

  // Blocks take the heads of one chunk, and then those of the next.
  static TRAIND_DEVICE HeadChunk Numbered(const HeadWave<T>& wave, int64_t number) {
    return {wave, number % wave.heads, number / wave.heads};
  }

  TRAIND_DEVICE Submatrix<float> Before() const { return Slot(entry_, 0); }
  TRAIND_DEVICE Submatrix<float> After() const { return Slot(exit_, 0); }
  TRAIND_DEVICE Submatrix<float> GradBefore() const { return Slot(entry_, 1); }
  TRAIND_DEVICE Submatrix<float> GradAfter() const { return Slot(exit_, 1); }
  // Whether a later chunk starts from the same state.
  TRAIND_DEVICE bool HasSibling() const { return this->wave_.at(kNextSibling, this->first_) >= 0; }
  TRAIND_DEVICE float WholeDecay() const { return this->Factor(kFromStart).at(this->rows_ - 1); }

 private:
  TRAIND_DEVICE Submatrix<float> Slot(int64_t slot, int half) const {
    const HeadWave<T>& wave = this->wave_;
    if (slot < 0) return {};
    return Submatrix<float>::Of(wave.slots,
                                ((2 * slot + half) * wave.heads + this->place_) * wave.key_dim, 0,
                                wave.key_dim, wave.value_dim);
  }

  int32_t entry_, exit_;
};

// A block's part of a scan: a tile's worth of the values of one head of one tree.
struct ScanPart {
  template <typename T>
  TRAIND_DEVICE ScanPart(const HeadWave<T>& wave, int64_t block)
      : col(static_cast<int>(block % wave.value_tiles) * kTileSize),
        place(block / wave.value_tiles % wave.heads),
        first_chunk(wave.at(kTreeOffsets, block / wave.value_tiles / wave.heads)),
        end_chunk(wave.at(kTreeOffsets, block / wave.value_tiles / wave.heads + 1)) {}

  int col;
  int64_t place, first_chunk, end_chunk;
};

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_DELTA_RULE_CHUNK_H_
