#ifndef TRAIND_WORKER_RANK_GENERATE_PROMPT_SETTINGS_H_
#define TRAIND_WORKER_RANK_GENERATE_PROMPT_SETTINGS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "worker/data/prompts/prompt_rows.h"
#include "worker/data/text/template_files.h"
#include "worker/rank/generate/options.h"

namespace traind::rank {

struct PromptSettings {
  PromptColumns columns;
  PromptDefaults defaults;
  // Unset leaves the model's own.
  std::optional<ChatTemplates> templates;
};

// The flags, over the settings of the job that made `folder`, an adapter or a model. Its template,
// with data.template_args, is in the folder already, and its model card has data.fields. The card
// is made to be published, so data.system and data.prompt_format come from the job's summary.json.
absl::StatusOr<PromptSettings> ReadPromptSettings(const PromptFlags& flags, const Path& folder);

// The readers of rows give a job's keys as cures. This gives the flags of the same names.
absl::Status WithFlagsAsCures(const absl::Status& status);

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_GENERATE_PROMPT_SETTINGS_H_
