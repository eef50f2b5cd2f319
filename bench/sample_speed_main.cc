// Times the sampler of `trainctl generate` on a loaded model, with no stop token.

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "common/host_resources.h"
#include "common/status_macros.h"
#include "engine/device/profiler.h"
#include "engine/entry_points.h"

namespace traind::engine {
namespace {

struct Options {
  Path model, adapter, prompts;
  int64_t tokens = 0;
  bool fp32 = false;
};

absl::Status Measure(const Options& options) {
  GeneratorOptions open{
      .model_folder = options.model, .adapter_folder = options.adapter, .threads = UsableCores()};
  ASSIGN_OR_RETURN(const std::string config, ReadFile(options.model / "config.json"));
  ASSIGN_OR_RETURN(open.request.model, ParseModelConfig(config));
  open.request.dtype = options.fp32 ? DType::kF32 : DType::kBf16;
  ASSIGN_OR_RETURN(const auto generator, Generator::Open(open));
  ASSIGN_OR_RETURN(const std::string prompts, ReadFile(options.prompts));
  Sampling sampling;
  for (const TokenRows rows = nlohmann::json::parse(prompts); const auto& prompt : rows) {
    sampling.requests.push_back({.prompt = prompt, .max_tokens = options.tokens});
  }
  // There is no warm-up, since that would leave the prompts in the cache.
  const Stopwatch watch;
  double first = 0;
  sampling.on_token = [&](int64_t, const Completion&) {
    if (first == 0) first = watch.seconds();
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const std::vector<Completion> completions, generator->Sample(sampling));
  nlohmann::json result{{"seconds", watch.seconds()}, {"first_token_seconds", first}};
  for (const Completion& completion : completions) result["tokens"].push_back(completion.tokens);
  std::cout << result << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace traind::engine

int main(int argc, char** argv) {
  CLI::App app("Times greedy decoding, and prints JSON");
  traind::engine::Options options;
  app.add_option("--model", options.model, "A model's folder")->required();
  app.add_option("--adapter", options.adapter);
  app.add_option("--prompts", options.prompts, "A JSON list of lists of ids")->required();
  app.add_option("--tokens", options.tokens, "New tokens for each")->required();
  app.add_flag("--fp32", options.fp32);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = traind::engine::Measure(options);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 2;
}
