#include "worker/rank/generate/answerer.h"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "common/host_resources.h"
#include "common/nvidia_cards.h"
#include "common/random.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "job/requests.h"
#include "job/spec/adapter_files.h"
#include "model/adapters/peft_adapter.h"
#include "model/quantization/packed_layout.h"
#include "model/weights/checkpoint.h"
#include "worker/rank/devices.h"
#include "worker/rank/generate/console.h"
#include "worker/rank/generate/prompt_settings.h"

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

absl::StatusOr<engine::GeneratorOptions> LoadingOf(const AnswerOptions& options,
                                                   const LocalModel& model,
                                                   std::optional<int> gpu) {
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
  return engine::GeneratorOptions{.request = request,
                                  .model_folder = model.path,
                                  .adapter_folder = options.adapter,
                                  .cuda_device = gpu.value_or(0),
                                  .threads = UsableCores(),
                                  .on_warning = PrintWarning};
}

absl::Status CheckSampling(const SamplingFlags& flags) {
  for (const std::string& stop : flags.stops) {
    if (stop.empty()) return BadInput("--stop is empty; give the text that ends an answer");
    RETURN_IF_ERROR(At("--stop", CheckIsText(stop)));
  }
  if (flags.temperature == 0 && (flags.top_k > 0 || flags.top_p < 1 || flags.samples > 1)) {
    PrintWarning(
        "without --temperature the likeliest token is always taken, so --top-k, --top-p and "
        "--samples change no answer; add --temperature 0.7, say");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Answerer>> Answerer::Open(const AnswerOptions& options,
                                                         int64_t now) {
  RETURN_IF_ERROR(CheckSampling(options.sampling));
  ASSIGN_OR_RETURN(const std::optional<int> gpu, ChooseGpu(options.device));
  ASSIGN_OR_RETURN(LocalModel model, OpenArgument(options));
  RETURN_IF_ERROR(CheckBase(options, model));
  ASSIGN_OR_RETURN(engine::GeneratorOptions loading, LoadingOf(options, model, gpu));
  const Path& trained = options.adapter.empty() ? model.path : options.adapter;
  ASSIGN_OR_RETURN(PromptSettings settings, ReadPromptSettings(options.prompting, trained));
  absl::StatusOr<PromptRows> rows = PromptRows::Create(settings.columns);
  RETURN_IF_ERROR(WithFlagsAsCures(rows.status()));
  absl::StatusOr<TextCodec> codec =
      TextCodec::Open({model.path, options.adapter}, settings.templates, now);
  RETURN_IF_ERROR(WithFlagsAsCures(codec.status()));
  std::unique_ptr<Answerer> answerer(new Answerer(options, std::move(model), std::move(loading),
                                                  *std::move(codec), *std::move(rows),
                                                  std::move(settings.defaults)));
  RETURN_IF_ERROR(WithFlagsAsCures(answerer->encoder_.CheckDefaults()));
  return answerer;
}

Answerer::Answerer(const AnswerOptions& options, LocalModel model, engine::GeneratorOptions loading,
                   TextCodec codec, PromptRows rows, PromptDefaults defaults)
    : flags_(options.sampling),
      model_(std::move(model)),
      loading_(std::move(loading)),
      codec_(std::move(codec)),
      rows_(std::move(rows)),
      encoder_(codec_, model_.config, std::move(defaults)),
      seed_(flags_.seed ? *flags_.seed : std::random_device()()) {}

absl::Status Answerer::Load() {
  ASSIGN_OR_RETURN(generator_, engine::Generator::Open(loading_));
  return absl::OkStatus();
}

void Answerer::WarnOfUnusedFormat() const {
  if (!rows_.NeedsColumns()) return;
  PrintWarning(
      "the prompt format names several columns, so what you type is not put into it; type the "
      "whole prompt, or give a file with those columns to generate --prompts");
}

std::optional<int64_t> Answerer::seed() const {
  return flags_.temperature > 0 ? std::optional(seed_) : std::nullopt;
}

absl::StatusOr<std::string> Answerer::HashSettings() const {
  ASSIGN_OR_RETURN(const auto weights, OpenCheckpoint(model_.path, model_.config));
  ASSIGN_OR_RETURN(const WeightsFingerprint base, FingerprintOf(model_.config, *weights));
  Json settings = {model_.config_json,
                   base.all,
                   NameOf(BaseDType(loading_.request)),
                   IsNf4(BaseQuantization(loading_.request)),
                   codec_.StopTokens(),
                   flags_.max_new_tokens,
                   flags_.temperature,
                   flags_.top_k,
                   flags_.top_p,
                   flags_.stops,
                   flags_.samples,
                   flags_.logprobs};
  if (const Path& adapter = loading_.adapter_folder; !adapter.empty()) {
    for (const Path& file : {adapter / kAdapterConfigFile, AdapterWeightsIn(adapter)}) {
      ASSIGN_OR_RETURN(const std::string hash, Sha256OfFile(file));
      settings.push_back(hash);
    }
  }
  return Sha256().Add(CompactJson(settings)).Finish().substr(0, 16);
}

// With one key for all prompts, their answers would all take the same chances.
uint64_t Answerer::NextKey(const Ids& prompt) {
  if (!seed()) return 0;
  uint64_t key = Mix(seed_, prompt.size());
  for (const int32_t id : prompt) key = Mix(key, id);
  return Mix(key, times_asked_[key]++);
}

absl::Status Answerer::Answer(std::span<const Ids> prompts, const OnToken& on_token) {
  engine::Sampling sampling{
      .decode = [&](std::span<const int32_t> ids) { return codec_.Decode(ids); },
      .on_token = on_token};
  for (const Ids& prompt : prompts) {
    const uint64_t key = NextKey(prompt);
    for (int64_t sample = 0; sample < flags_.samples; ++sample) {
      sampling.requests.push_back(
          {.prompt = prompt,
           .max_tokens = std::min(flags_.max_new_tokens, context() - std::ssize(prompt)),
           .temperature = flags_.temperature,
           .seed = Mix(key, sample),
           .top_k = flags_.top_k,
           .top_p = flags_.top_p,
           .stop_tokens = codec_.StopTokens(),
           .stop_strings = flags_.stops});
    }
  }
  return generator_->Sample(sampling).status();
}

absl::StatusOr<std::string> Answerer::TextOf(const engine::Completion& answer) const {
  ASSIGN_OR_RETURN(const std::string text, codec_.Decode(answer.answer()));
  return std::string(
      BeforeStop(text, flags_.stops, answer.end == engine::Completion::End::kNotYet));
}

absl::StatusOr<AnswerText> Answerer::ReadingOf(const Ids& prompt) const {
  // Enough for any marker, even where each byte is a token.
  constexpr size_t kEndTokens = 48;
  const size_t count = codec_.model().chat_template ? std::min(prompt.size(), kEndTokens) : 0;
  ASSIGN_OR_RETURN(const std::string end, codec_.Decode(std::span(prompt).last(count)));
  return AnswerText(codec_.channels(), end);
}

absl::StatusOr<std::string> Answerer::Show(const Ids& prompt,
                                           const engine::Completion& answer) const {
  ASSIGN_OR_RETURN(const AnswerText reading, ReadingOf(prompt));
  ASSIGN_OR_RETURN(const std::string text, TextOf(answer));
  return reading.Shown(text, answer.end == engine::Completion::End::kNotYet);
}

std::string_view Answerer::FinishReasonOf(const engine::Completion& answer) const {
  using enum engine::Completion::End;
  switch (answer.end) {
    case kStopToken:
      return "stop";
    case kStopString:
      return "stop_string";
    case kLength:
      return std::ssize(answer.tokens) < flags_.max_new_tokens ? "context" : "length";
    case kNotYet:
      break;
  }
  return "interrupted";
}

absl::StatusOr<Json> Answerer::Describe(const AnswerText& reading,
                                        const engine::Completion& answer) const {
  ASSIGN_OR_RETURN(const std::string text, TextOf(answer));
  const std::span<const int32_t> ids = answer.answer();
  Json object = {{"text", text},
                 {"token_ids", Ids(ids.begin(), ids.end())},
                 {"finish_reason", FinishReasonOf(answer)}};
  if (const std::optional<AnswerText::Parts> parts = reading.Split(text)) {
    object["reasoning"] = parts->reasoning;
    object["reply"] = parts->reply;
  }
  if (flags_.logprobs) {
    const std::vector<float>& all = answer.log_probs;
    object["logprobs"] = std::vector(all.begin(), all.begin() + std::ssize(ids));
    if (all.size() > ids.size()) object["stop_logprob"] = all.back();
  }
  return object;
}

absl::StatusOr<Json> Answerer::LineOf(const Ids& prompt,
                                      std::span<const engine::Completion> samples) const {
  ASSIGN_OR_RETURN(const AnswerText reading, ReadingOf(prompt));
  Json all = Json::array();
  for (const engine::Completion& sample : samples) {
    ASSIGN_OR_RETURN(Json object, Describe(reading, sample));
    all.push_back(std::move(object));
  }
  Json line = all.front();
  line["prompt_ids"] = prompt;
  if (seed()) line["seed"] = *seed();
  if (all.size() > 1) line["samples"] = std::move(all);
  return line;
}

void Answerer::ExplainCut(const engine::Completion& answer) const {
  if (answer.end != engine::Completion::End::kLength) return;
  PrintNote(
      FinishReasonOf(answer) == "length"
          ? absl::StrCat("(cut off at --max-new-tokens, which is ", flags_.max_new_tokens, ")")
          : absl::StrCat("(cut off at the end of the model's context, ", context(), " tokens)"));
}

std::string JsonLine(const Json& line) { return line.dump(-1, ' ', /*ensure_ascii=*/true) + "\n"; }

}  // namespace traind::rank
