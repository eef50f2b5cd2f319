#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "common/host_resources.h"
#include "common/nvidia_cards.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "engine/entry_points.h"
#include "job/requests.h"
#include "model/quantization/packed_layout.h"
#include "worker/data/text/text_codec.h"
#include "worker/rank/devices.h"
#include "worker/rank/local_model.h"

namespace traind::rank {
namespace {

// Nothing stands for the CPU.
absl::StatusOr<std::optional<int>> ChooseGpu(const std::string& device) {
  if (device == "cpu") return std::nullopt;
  const absl::StatusOr<std::optional<int>> gpu = OpenFreestGpu();
  if (!gpu.ok()) return At("only --device cpu can work here", gpu.status());
  if (*gpu) return gpu;
  if (device == "cuda") {
    return BadInput(
        "--device cuda: this machine has no NVIDIA GPU that CUDA_VISIBLE_DEVICES allows");
  }
  if (const std::optional<std::string> warning = WarnOfUnseenCard()) PrintWarning(*warning);
  return std::nullopt;
}

// Prints an answer as it grows.
class AnswerPrinter {
 public:
  explicit AnswerPrinter(std::optional<Channels> channels) : channels_(std::move(channels)) {}

  // A character that is split between tokens decodes as U+FFFD until its last byte comes.
  void Update(std::string_view text) {
    if (!text.ends_with("\uFFFD")) Print(text, /*is_growing=*/true);
  }

  void Finish(std::string_view text) {
    Print(text, /*is_growing=*/false);
    std::cout << "\n";
  }

 private:
  void Print(std::string_view answer, bool is_growing) {
    const std::string text =
        channels_ ? channels_->WithThinkBlock(answer, is_growing) : std::string(answer);
    if (text.size() <= printed_) return;
    const std::string added = text.substr(std::exchange(printed_, text.size()));
    std::cout << (terminal_ ? PrintableLines(added) : added) << std::flush;
  }

  const std::optional<Channels> channels_;
  const bool terminal_ = isatty(STDOUT_FILENO) == 1;
  size_t printed_ = 0;
};

}  // namespace

absl::Status Generate(const GenerateOptions& options) {
  ASSIGN_OR_RETURN(const std::optional<int> gpu, ChooseGpu(options.device));
  ASSIGN_OR_RETURN(const LocalModel model, OpenArgument(options));
  RETURN_IF_ERROR(CheckBase(options, model));
  if (options.quantization == "none" && IsNf4(model.config.stored_quantization)) {
    return BadInput(
        "--quantization is none, but the model holds only 4-bit weights; give the model that it "
        "was made from");
  }
  PlanRequest request{.model = model.config,
                      .device = gpu ? DeviceKind::kCuda : DeviceKind::kCpu,
                      .dtype = DTypeChoices().at(options.dtype)};
  // An adapter that was trained in fp32 does not ask for it: on a GPU that would double the memory.
  if (!request.dtype && model.trained.bf16) request.dtype = DType::kBf16;
  if (options.quantization.empty() ? model.trained.nf4 : options.quantization == "nf4") {
    request.quantization = Quantization::kNf4;
  }
  ASSIGN_OR_RETURN(const auto codec, TextCodec::Open({model.path, options.adapter}));
  ASSIGN_OR_RETURN(const std::vector<int32_t> prompt,
                   codec.EncodePrompt(options.prompt, options.system));
  ASSIGN_OR_RETURN(const auto generator, engine::Generator::Open({.request = request,
                                                                  .model_folder = model.path,
                                                                  .adapter_folder = options.adapter,
                                                                  .cuda_device = gpu.value_or(0),
                                                                  .threads = UsableCores(),
                                                                  .on_warning = PrintWarning}));
  std::vector<int32_t> answer;
  const std::optional<Channels> channels = codec.channels();
  AnswerPrinter printer(channels);
  const auto on_token = [&](int64_t, const engine::Completion& completion) {
    answer.assign(completion.answer().begin(), completion.answer().end());
    // An error here comes again below.
    if (!options.json) printer.Update(codec.Decode(answer).value_or(""));
    return absl::OkStatus();
  };
  const engine::SampleRequest one{
      .prompt = prompt, .max_tokens = options.max_new_tokens, .stop_tokens = codec.StopTokens()};
  RETURN_IF_ERROR(generator->Sample({.requests = {one}, .on_token = on_token}).status());
  ASSIGN_OR_RETURN(const std::string text, codec.Decode(answer));
  if (options.json) {
    nlohmann::ordered_json line{{"text", text}, {"token_ids", answer}, {"prompt_ids", prompt}};
    if (channels) {
      const Channels::Parts parts = channels->Split(text);
      line["reasoning"] = parts.reasoning;
      line["reply"] = parts.reply;
    }
    std::cout << line.dump(-1, ' ', /*ensure_ascii=*/true) << "\n";
  } else {
    printer.Finish(text);
  }
  return absl::OkStatus();
}

}  // namespace traind::rank
