#include "worker/engine/train/vocabulary.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/engine/checks/verdict.h"
#include "worker/model/json.h"

namespace traind::engine {
namespace {

// Weight decay leaves a row that never had a gradient near 1e-21, not at 0.
constexpr float kZero = 1e-12f;
constexpr size_t kMostNamed = 8;

// Shows rank 0 each row of the embedding, or of the head, on the host and in the base's dtype.
absl::Status VisitRows(Gang& gang, bool of_head,
                       absl::FunctionRef<void(int32_t id, std::string_view row)> visit) {
  const ModelConfig& model = gang.request.model;
  const BaseLayout& layout = gang.base->layout();
  std::vector<int> units(layout.slices());
  for (int slice = 0; slice < layout.slices(); ++slice) {
    units[slice] = of_head ? layout.HeadUnit(slice) : layout.EmbeddingUnit(slice);
  }
  gang.base->Follow(units);
  if (gang.ranks.rank() != 0) return gang.base->FinishPass();
  const int64_t row_bytes = model.hidden_size * SizeOf(layout.dtype());
  const int64_t piece_rows = CeilDiv(kMiB, row_bytes);
  std::string host(piece_rows * row_bytes, '\0');
  for (int32_t id = 0; const int unit : units) {
    ASSIGN_OR_RETURN(const char* data, gang.base->Next(unit));
    const int64_t rows = std::min(layout.slice_rows(), model.vocab_size - id);
    for (int64_t first = 0; first < rows; first += piece_rows) {
      const int64_t count = std::min(piece_rows, rows - first);
      gang.device.Download(data + first * row_bytes, host.data(), count * row_bytes);
      for (int64_t row = 0; row < count; ++row) {
        visit(id++, std::string_view(host).substr(row * row_bytes, row_bytes));
      }
    }
  }
  return gang.base->FinishPass();
}

bool IsZero(std::string_view row, DType dtype) {
  std::vector<float> values(row.size() / SizeOf(dtype));
  ConvertElements(row.data(), dtype, values.data(), DType::kF32, std::ssize(values));
  return std::ranges::all_of(values, [](float value) { return std::abs(value) < kZero; });
}

// Adds what is wrong with the rows of `ids`, by id, unless a fault is known already.
absl::Status FindFaults(Gang& gang, bool of_head, const std::set<int32_t>& ids,
                        std::map<int32_t, std::string>& faults) {
  const std::string whose = of_head ? "its row of the head" : "its embedding";
  std::vector<uint64_t> hashes;
  RETURN_IF_ERROR(VisitRows(gang, of_head, [&](int32_t id, std::string_view row) {
    hashes.push_back(XXH3_64bits(row.data(), row.size()));
    if (ids.contains(id) && IsZero(row, gang.base->layout().dtype())) {
      faults.emplace(id, whose + " is zero");
    }
  }));
  for (const int32_t id : ids) {
    for (int32_t other = 0; other < std::ssize(hashes); ++other) {
      if (other == id || hashes[other] != hashes[id]) continue;
      faults.emplace(id, absl::StrCat(whose, " is the same as that of token ", other));
      break;
    }
  }
  return absl::OkStatus();
}

std::string DescribeFaults(std::span<const NamedToken> tokens,
                           const std::map<int32_t, std::string>& faults) {
  std::vector<std::string> named;
  std::vector<int32_t> ids;
  for (const NamedToken& token : tokens) {
    if (!faults.contains(token.id)) continue;
    ids.push_back(token.id);
    if (named.size() == kMostNamed) continue;
    named.push_back(absl::StrCat(Quote(token.text), " (", faults.at(token.id), ")"));
  }
  if (ids.size() > kMostNamed) named.push_back(absl::StrCat(ids.size() - kMostNamed, " more"));
  return absl::StrCat("the rows use tokens that the base never learned: ",
                      absl::StrJoin(named, ", "), ". Add their ids, [", absl::StrJoin(ids, ", "),
                      "], to lora.trainable_tokens, or start from the model's instruct version");
}

}  // namespace

absl::Status ReadBaseRows(Gang& gang, const Adapters& adapters, std::span<float> values) {
  const std::vector<int32_t>& ids = adapters.config().tokens;
  for (const TokenSlot& slot : adapters.layout().token_slots) {
    int64_t next = 0;
    RETURN_IF_ERROR(VisitRows(gang, slot.of_head, [&](int32_t id, std::string_view row) {
      if (next == slot.rows || ids[next] != id) return;
      ConvertElements(row.data(), gang.base->layout().dtype(),
                      &values[slot.offset + next++ * slot.cols], DType::kF32, slot.cols);
    }));
  }
  return absl::OkStatus();
}

absl::Status CheckTokensLearned(Gang& gang, std::span<const NamedToken> tokens,
                                Observer& observer) {
  std::set<int32_t> frozen;
  for (const NamedToken& token : tokens) frozen.insert(token.id);
  for (const int32_t id : gang.request.lora.tokens) frozen.erase(id);
  if (frozen.empty()) return absl::OkStatus();
  std::map<int32_t, std::string> faults;
  RETURN_IF_ERROR(FindFaults(gang, /*of_head=*/false, frozen, faults));
  if (!gang.request.model.tied) RETURN_IF_ERROR(FindFaults(gang, /*of_head=*/true, frozen, faults));
  if (gang.ranks.rank() != 0) return absl::OkStatus();
  const Verdict verdict{observer, kTokensCheck};
  if (!faults.empty()) return verdict.Warn(DescribeFaults(tokens, faults));
  return verdict.Pass("the base has a row of its own for each special token that stays frozen");
}

}  // namespace traind::engine
