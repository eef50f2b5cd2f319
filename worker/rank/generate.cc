#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "common/host_resources.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "worker/data/text/text_codec.h"
#include "worker/engine/engine.h"
#include "worker/rank/local_model.h"

namespace traind::rank {
namespace {

absl::StatusOr<DeviceKind> ChooseDevice(const std::string& wanted) {
  if (wanted == "cpu") return DeviceKind::kCpu;
  ASSIGN_OR_RETURN(const std::vector<engine::GpuInfo> gpus, engine::ListGpus());
  if (!gpus.empty()) return DeviceKind::kCuda;
  if (wanted == "auto") return DeviceKind::kCpu;
  return BadInput("--device cuda: this machine has no NVIDIA GPU that CUDA_VISIBLE_DEVICES allows");
}

// Prints an answer as it grows.
class AnswerPrinter {
 public:
  // A character that is split between tokens decodes as U+FFFD until its last byte comes.
  void Update(std::string_view text) {
    if (!text.ends_with("\uFFFD")) Print(text);
  }

  void Finish(std::string_view text) {
    Print(text);
    std::cout << "\n";
  }

 private:
  void Print(std::string_view text) {
    if (text.size() <= printed_) return;
    const std::string_view added = text.substr(std::exchange(printed_, text.size()));
    std::cout << (terminal_ ? PrintableLines(added) : std::string(added)) << std::flush;
  }

  const bool terminal_ = isatty(STDOUT_FILENO) == 1;
  size_t printed_ = 0;
};

}  // namespace

absl::Status Generate(const GenerateOptions& options) {
  ASSIGN_OR_RETURN(const DeviceKind device, ChooseDevice(options.device));
  ASSIGN_OR_RETURN(const ModelFolder model, OpenArgument(options.model));
  ASSIGN_OR_RETURN(const auto codec, TextCodec::Open(model.path, options.adapter));
  ASSIGN_OR_RETURN(const std::vector<int32_t> prompt, codec->EncodePrompt(options.prompt));
  const engine::GenerateTask task{.model = model.config,
                                  .model_folder = model.path,
                                  .adapter_folder = options.adapter,
                                  .device = device,
                                  .threads = UsableCores(),
                                  .prompt = prompt,
                                  .stop_tokens = codec->StopTokens(),
                                  .max_new_tokens = options.max_new_tokens,
                                  .on_warning = [](const std::string& message) {
                                    std::cerr << "warning: " << message << "\n";
                                  }};
  std::vector<int32_t> answer;
  AnswerPrinter printer;
  RETURN_IF_ERROR(engine::Generate(task, [&](int32_t token) {
    answer.push_back(token);
    // An error here comes again below.
    if (!options.json) printer.Update(codec->Decode(answer).value_or(""));
  }));
  ASSIGN_OR_RETURN(const std::string text, codec->Decode(answer));
  if (options.json) {
    std::cout << nlohmann::ordered_json{{"text", text},
                                        {"token_ids", answer},
                                        {"prompt_ids", prompt}}
                     .dump(-1, ' ', /*ensure_ascii=*/true)
              << "\n";
  } else {
    printer.Finish(text);
  }
  return absl::OkStatus();
}

}  // namespace traind::rank
