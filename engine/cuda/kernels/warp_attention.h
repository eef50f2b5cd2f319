#ifndef TRAIND_ENGINE_CUDA_KERNELS_WARP_ATTENTION_H_
#define TRAIND_ENGINE_CUDA_KERNELS_WARP_ATTENTION_H_

#include <cfloat>
#include <type_traits>

#include "engine/cuda/kernels/block_product.h"
#include "engine/cuda/kernels/soft_cap.h"

// One warp's attention for a tile of queries, on tensor cores and with a running softmax.
//
// The order of a product's depth and of its columns is free. So each lane loads whole packs of keys
// and values straight into the registers that the product reads, and the scores are at once the
// next product's left factor. No shared memory or barrier is needed.
namespace traind::engine::kernels {

inline constexpr int kTileQueries = 16;
inline constexpr int kStepKeys = 32;
// The columns of the output that a warp has registers for.
inline constexpr int kSliceCols = 128;

struct ScoreRule {
  float scale;
  SoftCap cap;
  // Never 0.
  int window;
};

// A lane takes part in two of the tile's queries, its halves: quad and quad + 8.
template <typename T, int N>
class WarpAttention {
 public:
  struct Query {
    const T* values;
    int position;
  };

  TRAIND_DEVICE WarpAttention(int lane, const Query (&queries)[2], int dim, int first_col)
      : queries_{queries[0], queries[1]},
        quad_(lane / 4),
        member_(lane % 4),
        dim_(dim),
        first_col_(first_col) {}

  // Takes the dense rows for kStepKeys positions from `first` on. It reads none after `last`, which
  // no query sees.
  TRAIND_DEVICE void Take(const T* keys, const T* values, int first, int last,
                          const ScoreRule& rule) {
    float scores[kParts][4] = {};
    AddScores(keys, last - first, scores);
    TRAIND_UNROLL
    for (int half = 0; half < 2; ++half) Weigh(half, first, rule, scores);
    TRAIND_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (first_col_ + chunk * kChunkCols < dim_) AddValues(values, last - first, chunk, scores);
    }
  }

  // Every lane must call it, once for each half. Gives the log sum, which is -infinity where the
  // query saw no key.
  TRAIND_DEVICE float Finish(int half) {
    float total = totals_[half];
    total += ShuffleXor(total, 1);
    total += ShuffleXor(total, 2);
    Rescale(half, total == 0 ? 0 : 1 / total);
    return largest_[half] + logf(total);
  }

  template <int kAccess, typename Out>
  TRAIND_DEVICE void Write(int half, Out* row) const {
    TRAIND_UNROLL
    for (int pack = 0; pack < 2 * kChunks; ++pack) {
      Pack<float, kWide> out;
      TRAIND_UNROLL
      for (int i = 0; i < kWide; ++i) out.at[i] = sums_[pack / 2][i][2 * half + pack % 2];
      const int col = first_col_ + pack / 2 * kChunkCols + (2 * member_ + pack % 2) * kWide;
      StoreWithin<kAccess>(out, row, col, dim_);
    }
  }

 private:
  static constexpr bool kExact = std::is_same_v<T, float>;
  // A product has 8 keys. Its values are one element of each quad's pack.
  static constexpr int kParts = kStepKeys / 8;
  static constexpr int kChunkCols = 8 * kWide, kChunks = kSliceCols / kChunkCols;

  TRAIND_DEVICE Pack<float, kWide> Read(const T* rows, int row, int last_row, int col) const {
    return LoadWithin<N>(rows + Smaller(row, last_row) * dim_, col, dim_);
  }

  TRAIND_DEVICE void AddScores(const T* keys, int last_row, float (&scores)[kParts][4]) const {
    TRAIND_DO_NOT_UNROLL
    for (int first = 0; first < dim_; first += 4 * kWide) {
      const int col = first + member_ * kWide;
      const auto upper = LoadWithin<N>(queries_[0].values, col, dim_);
      const auto lower = LoadWithin<N>(queries_[1].values, col, dim_);
      Pack<float, kWide> key[kParts];
      TRAIND_UNROLL
      for (int part = 0; part < kParts; ++part) {
        key[part] = Read(keys, 8 * part + quad_, last_row, col);
      }
      TRAIND_UNROLL
      for (int i = 0; i < kWide; i += 2) {
        const float a[4] = {upper.at[i], lower.at[i], upper.at[i + 1], lower.at[i + 1]};
        TRAIND_UNROLL
        for (int part = 0; part < kParts; ++part) {
          AddProduct<kExact>(a, {key[part].at[i], key[part].at[i + 1]}, scores[part]);
        }
      }
    }
  }

  // Turns one query's scores into weights, relative to the largest so far.
  TRAIND_DEVICE void Weigh(int half, int first, const ScoreRule& rule, float (&scores)[kParts][4]) {
    float largest = largest_[half];
    TRAIND_UNROLL
    for (int i = 0; i < 2 * kParts; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      const int back = queries_[half].position - (first + i / 2 * 8 + 2 * member_ + i % 2);
      score = back >= 0 && back < rule.window ? rule.cap(score * rule.scale) : -INFINITY;
      largest = fmaxf(largest, score);
    }
    largest = fmaxf(largest, ShuffleXor(largest, 1));
    largest = fmaxf(largest, ShuffleXor(largest, 2));
    Rescale(half, expf(largest_[half] - largest));
    largest_[half] = largest;
    TRAIND_UNROLL
    for (int i = 0; i < 2 * kParts; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      totals_[half] += score = expf(score - largest);
    }
  }

  TRAIND_DEVICE void Rescale(int half, float factor) {
    totals_[half] *= factor;
    TRAIND_UNROLL
    for (int i = 0; i < 2 * kChunks * kWide; ++i) {
      sums_[i / 2 / kWide][i / 2 % kWide][2 * half + i % 2] *= factor;
    }
  }

  TRAIND_DEVICE void AddValues(const T* values, int last_row, int chunk,
                               const float (&weights)[kParts][4]) {
    const int col = first_col_ + chunk * kChunkCols + quad_ * kWide;
    TRAIND_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const auto even = Read(values, 8 * part + 2 * member_, last_row, col);
      const auto odd = Read(values, 8 * part + 2 * member_ + 1, last_row, col);
      const float a[4] = {weights[part][0], weights[part][2], weights[part][1], weights[part][3]};
      TRAIND_UNROLL
      for (int i = 0; i < kWide; ++i) {
        AddProduct<kExact>(a, {even.at[i], odd.at[i]}, sums_[chunk][i]);
      }
    }
  }

  Query queries_[2];
  int quad_, member_, dim_, first_col_;
  float largest_[2] = {-FLT_MAX, -FLT_MAX};
  // Of this lane's weights alone.
  float totals_[2] = {};
  float sums_[kChunks][kWide][4] = {};
};

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_WARP_ATTENTION_H_
