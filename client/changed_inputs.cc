#include "client/changed_inputs.h"

#include "client/paths.h"
#include "common/printable.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "job/spec/dataset_uri.h"

namespace traind::client {

absl::Status RefuseChangedInputs(const v1::Job& job) {
  const v1::DataSpec& data = job.spec().data();
  const v1::JobInputs& inputs = job.inputs();
  std::vector<std::pair<Path, std::string>> files = {
      {data.train(), inputs.train().sha256()},
      {data.eval(), inputs.eval().sha256()},
      {data.template_(), inputs.chat_template().sha256()}};
  const auto add_list = [&](const auto& names, const auto& uploaded) {
    for (int index = 0; const std::string& name : names) {
      if (!IsRemoteData(name)) files.emplace_back(name, uploaded.at(index++).sha256());
    }
  };
  add_list(data.train_files(), inputs.train_files());
  add_list(data.eval_files(), inputs.eval_files());
  for (const v1::FileRef& file : inputs.adapter_files()) {
    // A model card is there to be edited.
    if (file.name() == "README.md") continue;
    files.emplace_back(Path(job.spec().lora().init_from()) / file.name(), file.sha256());
  }
  for (const auto& [path, submitted] : files) {
    std::error_code ignored;
    if (submitted.empty() || !std::filesystem::is_regular_file(path, ignored)) continue;
    ASSIGN_OR_RETURN(const std::string present, Sha256OfFile(path));
    if (present == submitted) continue;
    return BadInput(Printable(ShownPath(path)), " has changed since job ", job.id(),
                    " was submitted. Submit a new job to train on it; or restore it, or move it "
                    "away, to continue with the data as it was");
  }
  return absl::OkStatus();
}

}  // namespace traind::client
