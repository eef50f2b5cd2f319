#include <CLI/CLI.hpp>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "common/printable.h"
#include "worker/rank/commands.h"
#include "worker/rank/generate/options.h"

namespace traind::rank {
namespace {

// trainctl has the help for these flags, and has checked their choices.
CLI::App& AddModelCommand(CLI::App& app, const std::string& name, ModelArguments& to) {
  CLI::App& command = *app.add_subcommand(name, "For trainctl " + name);
  command.add_option("--model", to.source);
  command.add_option("--revision", to.revision);
  command.add_flag("--allow-other-base", to.allow_other_base);
  command.add_option("--adapter", to.adapter);
  command.add_option("--dtype", to.dtype);
  command.add_flag("--json", to.json);
  return command;
}

// CLI11 would take an empty text for an absent one.
void AddText(CLI::App& command, const std::string& flag, std::optional<std::string>& to) {
  command.add_option_function<std::string>(flag, [&to](const std::string& text) { to = text; });
}

CLI::App& AddAnswerCommand(CLI::App& app, const std::string& name, AnswerOptions& options) {
  CLI::App& command = AddModelCommand(app, name, options);
  command.add_option("--device", options.device);
  command.add_option("--quantization", options.quantization);
  AddText(command, "--system", options.prompting.system);
  AddText(command, "--prompt-format", options.prompting.prompt_format);
  AddText(command, "--template-args", options.prompting.template_args);
  command.add_option("--template", options.prompting.chat_template);
  SamplingFlags& sampling = options.sampling;
  command.add_option("--max-new-tokens", sampling.max_new_tokens);
  command.add_option("--temperature", sampling.temperature);
  command.add_option("--top-k", sampling.top_k);
  command.add_option("--top-p", sampling.top_p);
  command.add_option("--seed", sampling.seed);
  const auto add_stop = [&sampling](const std::string& stop) { sampling.stops.push_back(stop); };
  command.add_option_function<std::string>("--stop", add_stop)->trigger_on_parse();
  command.add_flag("--logprobs", sampling.logprobs);
  return command;
}

CLI::App& AddGenerate(CLI::App& app, GenerateOptions& options) {
  CLI::App& command = AddAnswerCommand(app, "generate", options);
  AddText(command, "--prompt", options.prompt);
  AddText(command, "--prompts", options.prompts);
  AddText(command, "--fields", options.prompting.fields);
  command.add_option("--tools", options.prompting.tools);
  command.add_option("--samples", options.sampling.samples);
  command.add_option("--out", options.out);
  command.add_flag("--overwrite", options.overwrite);
  return command;
}

CLI::App& AddMerge(CLI::App& app, MergeOptions& options) {
  CLI::App& command = AddModelCommand(app, "merge", options);
  command.add_option("--out", options.out);
  command.add_option("--into", options.into);
  command.add_option("--format", options.format);
  AddText(command, "--system", options.system);
  command.add_flag("--overwrite", options.overwrite);
  return command;
}

int Main(int argc, char** argv) {
  CLI::App app("The engine's process. traind-worker and trainctl start it.", "traind-rank");
  app.set_version_flag("--version", "traind-rank " TRAIND_VERSION);
  app.require_subcommand(1);
  absl::Status status;
  GenerateOptions generate;
  AnswerOptions chat;
  MergeOptions merge;
  app.add_subcommand("run", "Run a rank for a worker")->allow_extras()->callback([&] {
    // The arguments lie end to end in memory.
    char* const end = argv[argc - 1] + std::strlen(argv[argc - 1]);
    status = RunForWorker({argc > 2 ? argv[2] : end, end});
  });
  app.add_subcommand("devices", "List the GPUs, as JSON")->callback([&] {
    status = PrintDevices();
  });
  AddGenerate(app, generate).callback([&] { status = Generate(generate); });
  AddAnswerCommand(app, "chat", chat).callback([&] { status = Chat(chat); });
  AddMerge(app, merge).callback([&] { status = Merge(merge); });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (!std::cout.flush()) status.Update(absl::InternalError("cannot write to standard output"));
  if (status.ok()) return 0;
  std::cerr << "error: " << PrintableLines(status.message()) << "\n";
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace
}  // namespace traind::rank

int main(int argc, char** argv) {
  const int code = traind::rank::Main(argc, argv);
  std::cout.flush();
  // The libraries' destructors can hang on a communicator whose peer is gone.
  std::_Exit(code);
}
