#include "engine/train/initial_values.h"

#include <algorithm>

#include "common/status_macros.h"
#include "engine/stages/adapter.h"
#include "model/adapters/peft_adapter.h"

namespace traind::engine {

absl::StatusOr<std::vector<float>> InitialValues(const RankTask& task, const Path& folder,
                                                 const std::vector<float>& base_rows) {
  if (task.rank != 0) return std::vector<float>();
  const ModelConfig& model = task.request.model;
  const LoraConfig& wanted = task.request.lora;
  std::vector<float> values =
      FreshAdapterValues(LayOutAdapters(model, wanted), task.train.batches.seed);
  std::vector<float> rows = base_rows;
  if (!folder.empty()) {
    ASSIGN_OR_RETURN(const LoraConfig saved, ReadAdapterConfig(folder, model));
    LoraConfig lora = wanted;
    lora.tokens = saved.tokens;
    lora.head_rows &= saved.head_rows;
    const std::vector<int32_t>& ids = wanted.tokens;
    if (!std::ranges::includes(ids, lora.tokens)) {
      return BadInput("lora.init_from has trained tokens that the job lacks");
    }
    const AdapterLayout layout = LayOutAdapters(model, lora);
    RETURN_IF_ERROR(ReadAdapterValues(folder, model, lora, std::span(values).first(layout.elements),
                                      HeldRows(wanted, base_rows)));
    for (const TokenSlot& slot : layout.token_slots) {
      for (int64_t i = 0; i < slot.rows; ++i) {
        const int64_t place = std::ranges::lower_bound(ids, lora.tokens[i]) - ids.begin();
        std::copy_n(&values[slot.offset + i * slot.cols], slot.cols,
                    &rows[(place + (slot.of_head ? std::ssize(ids) : 0)) * slot.cols]);
      }
    }
  }
  std::ranges::copy_backward(rows, values.end());
  return values;
}

}  // namespace traind::engine
