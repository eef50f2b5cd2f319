#include "client/trainctl/arguments.h"

#include <CLI/CLI.hpp>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/trainctl/data_mapping.h"
#include "client/trainctl/examples.h"
#include "client/trainctl/syntax.h"
#include "client/trainctl/verbs.h"
#include "common/status_macros.h"
#include "job/spec/job_keys.h"

namespace traind::trainctl {
namespace {

constexpr char kExitCodes[] = R"(

Each verb's --help has its flags and more examples.

Exit codes: 0 success, 1 the job or call failed, 2 bad usage or input,
3 the coordinator could not be reached.)";

CLI::Validator AtLeast(int64_t least) {
  return {[least](const std::string& text) {
            int64_t value = 0;
            if (absl::SimpleAtoi(text, &value) && value >= least) return std::string();
            return absl::StrCat("must be a whole number of at least ", least, ", not ", text);
          },
          ""};
}

// `wanted` follows "must be".
template <typename Number>
CLI::Validator Within(Number least, Number most, const char* wanted) {
  return {[=](const std::string& text) {
            Number value = 0;
            // CLI11's own reading drops commas, so that 0,7 would be 7.
            const bool is_number =
                !absl::StrContains(text, ',') && CLI::detail::lexical_cast(text, value);
            if (is_number && value >= least && value <= most) return std::string();
            return absl::StrCat("must be ", wanted, ", not ", text);
          },
          ""};
}

class Grammar {
 public:
  Grammar(CLI::App& app, Arguments& arguments) : app_(app), to_(arguments) {
    app_.name("trainctl")->description("Fine-tunes language models with LoRA.");
    app_.set_version_flag("--version", "trainctl " TRAIND_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(Examples("") + kExitCodes);
    app_.get_formatter()->enable_footer_formatting(false);
    AddGlobalFlags(app_);
    AddJobFileVerbs();
    AddEvalVerb();
    AddJobVerbs();
    AddClusterVerbs();
    AddModelVerbs();
    AddSetUpVerbs();
  }

 private:
  using Run = absl::Status (*)(const Arguments&);

  // Each verb has them too, so that they work after it and its help shows them.
  void AddGlobalFlags(CLI::App& app) {
    app.add_option("--server", to_.server,
                   "The coordinator; default: $TRAIND_SERVER, or else a private cluster")
        ->type_name("HOST:PORT");
    to_.dial.AddFlags(app);
    app.add_flag("--json", to_.json, "Print results as JSON");
  }

  CLI::App& Verb(const char* name, Run run, const char* help) {
    CLI::App& verb = *app_.add_subcommand(name, help)->group("VERBS")->footer(Examples(name));
    verb.parse_complete_callback([this, run] { to_.verb = run; });
    AddGlobalFlags(verb);
    return verb;
  }

  CLI::App& JobFileVerb(const char* name, Run run, const char* help) {
    CLI::App& verb = Verb(name, run, help);
    verb.add_option("FILE", to_.job_file, "The job's YAML file")->required()->type_name("");
    verb.add_option("--set", to_.overrides, "Change a key of the job, as in train.max_steps=10")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    return verb;
  }

  CLI::App& JobVerb(const char* name, Run run, const char* help) {
    CLI::App& verb = Verb(name, run, help);
    verb.add_option("JOB", to_.job_id, "The job's id")->required()->type_name("");
    return verb;
  }

  void AddJobFileVerbs() {
    CLI::App& init = Verb("init", Init, "Write a commented job file, its schema and a few rows");
    init.add_option("PATH", to_.job_file, "A .yaml file, or a folder for job.yaml; default: here")
        ->type_name("");
    init.add_flag("--overwrite", to_.overwrite, "Replace the job file and the schema, never rows");
    CLI::App& submit = JobFileVerb("submit", Submit, "Run a job, follow it and fetch its results");
    submit.add_flag("--detach", to_.detach, "Print the job's id and return; needs a server");
    submit.add_flag("--overwrite", to_.overwrite, "Replace the results in output.dir");
    submit.add_flag("--profile", to_.profile, "Time every op, and write trace.json");
    submit
        .add_option("--request-id", to_.request_id,
                    "Submitting again with this id gives the same job; needs a server")
        ->type_name("ID")
        ->check([](const std::string& id) { return id.empty() ? "must not be empty" : ""; });
    JobFileVerb("validate", Validate, "Check a job without training, and print its memory plan")
        .add_option("--devices", to_.devices, "Plan for these GPUs: 8x80GiB, or 1x80GiB,2x40GiB")
        ->type_name("LIST");
    AddPreviewFlags(
        JobFileVerb("preview", Preview, "Show rows as the model sees them, trained tokens marked"));
  }

  void AddPreviewFlags(CLI::App& preview) {
    preview
        .add_option("--rows", to_.rows, "How many, or 0 for all; default: 5, or all with --json")
        ->check(AtLeast(0));
    preview.add_flag("--eval", to_.previews_eval, "Show the evaluation rows, each with its place");
  }

  void AddEvalVerb() {
    CLI::App& eval = JobFileVerb("eval", Eval, "Score and answer a job's evaluation rows");
    eval.add_option("--adapter", to_.adapter, "A PEFT adapter; default: what the job starts from")
        ->type_name("DIR");
    eval.add_option("--out", to_.out, "Write the predictions here, a line for each row")
        ->type_name("FILE")
        ->check([](const std::string& out) { return out.empty() ? "must not be empty" : ""; });
    eval.add_flag("--overwrite", to_.overwrite, "Replace the file that --out names");
    eval.add_option("--max-new-tokens", to_.max_new_tokens,
                    "The longest answer; default: twice the expected one's, and 32")
        ->check(AtLeast(1));
  }

  void AddJobVerbs() {
    JobVerb("get", Get, "Describe a job");
    JobVerb("watch", Watch, "Follow a job to its end")
        .add_option("--after", to_.after, "Skip the events up to this one")
        ->type_name("SEQUENCE")
        ->check(AtLeast(0));
    JobVerb("wait", Wait, "Wait quietly for a job to end");
    JobVerb("logs", Logs, "Print a job's log")
        .add_flag("-f,--follow", to_.follow, "Go on until the job ends");
    CLI::App& deltas = JobVerb("deltas", Deltas, "Draw how far each layer's adapters have moved");
    deltas.add_option("--step", to_.step, "Default: the latest, or all with --json")
        ->check(AtLeast(1));
    deltas.add_option("--measure", to_.measure, "What to draw; default: adapter_ratio")
        ->check(CLI::IsMember({"adapter_ratio", "adapter_norm", "a_delta", "b_delta"}));
    CLI::App& report =
        JobVerb("report", Report, "Write a job's report as one web page, at any time");
    report.add_option("--out", to_.out, "A file, or a folder for report-JOB.html; default: here")
        ->type_name("PATH");
    report.add_flag("--overwrite", to_.overwrite, "Replace the file that --out names");
    CLI::App& compare = Verb("compare", Compare, "Rank jobs, with what differs between them");
    compare.add_option("JOB", to_.job_ids, "The jobs' ids; a sweep stands for its trials")
        ->required()
        ->type_name("");
    compare
        .add_option("--metric", to_.compared_metric,
                    "Default: a sweep's own, reward_accuracy for preferences, or else loss")
        ->type_name("")
        ->check(CLI::IsMember(KeyNamed("sweep.metric").choices));
    compare.add_option("--out", to_.out, "Also write a web page: a file, or a folder for it")
        ->type_name("PATH");
    compare.add_flag("--overwrite", to_.overwrite, "Replace the file that --out names");
    JobVerb("cancel", Cancel, "Stop a job, and wait until it has stopped");
    JobVerb("pause", Pause, "Checkpoint a job and free its ranks, and wait until it has");
    CLI::App& resume = JobVerb("resume", Resume, "Continue a paused job from its checkpoint");
    resume.add_option("--ranks", to_.ranks, "Default: as many as before")->check(AtLeast(1));
    resume.add_flag("--overwrite", to_.overwrite, "Replace the results in a private job's folder");
    JobVerb("delete", Delete, "Remove a job that has ended, with its checkpoints and results");
    CLI::App& fetch = JobVerb("fetch", Fetch, "Download a job's results");
    fetch.add_option("--checkpoint", to_.checkpoint, "Get the adapter of a step that `get` lists")
        ->type_name("STEP")
        ->check(AtLeast(0));
    fetch.add_option("--out", to_.out, "The folder for them")->required()->type_name("DIR");
    fetch.add_flag("--overwrite", to_.overwrite, "Replace the results in that folder");
  }

  void AddClusterVerbs() {
    CLI::App& list = Verb("list", List, "List jobs, newest first");
    list.add_option("--limit", to_.limit, "How many at most; default: 100")->check(AtLeast(1));
    list.add_option("--state", to_.states, "Only those in any of these states: queued,running")
        ->type_name("STATES")
        ->delimiter(',');
    list.add_option("--owner", to_.owner, "Only those submitted with this name's tokens")
        ->type_name("NAME");
    list.add_option("--label", to_.labels, "Only those with this label; may be repeated")
        ->type_name("NAME=VALUE");
    list.add_option("--parent", to_.parent, "Only this sweep's trials")->type_name("JOB");
    Verb("workers", Workers, "List the workers and what they have free");
    Verb("backup", Backup, "Copy a running coordinator's jobs, checkpoints and results")
        .add_option("--out", to_.out, "A new folder, which traind can take as its --state-dir")
        ->required()
        ->type_name("PATH");
    CLI::App& token = Verb("token", Token, "Make a token, print it once, and store its hash");
    token.add_option("NAME", to_.token_name, "Who owns its jobs")->required()->type_name("");
    token.add_option("--role", to_.role, "What it may do")
        ->required()
        ->type_name("")
        ->check(CLI::IsMember({"viewer", "submitter", "admin", "worker"}));
    token.add_option("--tokens-file", to_.tokens_file, "The coordinator's; created if missing")
        ->required()
        ->type_name("FILE");
  }

  CLI::Option* PassOn(CLI::App& verb, const std::string& flag, const char* type, const char* help) {
    const auto pass = [this, flag](const std::string& value) {
      to_.rank_command.insert(to_.rank_command.end(), {flag, value});
    };
    return verb.add_option_function<std::string>(flag, pass, help)->type_name(type);
  }

  // It takes the choices of that key of a job.
  void PassChoiceOn(CLI::App& verb, const std::string& flag, const char* key, const char* help) {
    PassOn(verb, flag, "", help)->check(CLI::IsMember(KeyNamed(key).choices));
  }

  CLI::App& ModelVerb(const char* name, Run run, const char* help) {
    CLI::App& verb = Verb(name, run, help);
    PassOn(verb, "--model", "MODEL", "The base: a hub id or a folder; by default the adapter's");
    PassOn(verb, "--revision", "NAME",
           "A hub model's branch, tag or commit; by default the adapter's");
    verb.add_flag_callback(
        "--allow-other-base", [this] { to_.rank_command.emplace_back("--allow-other-base"); },
        "Accept other weights than the adapter was trained on");
    return verb;
  }

  // It takes what that key of a job's `data` takes.
  void PassMappingOn(CLI::App& verb, const std::string& flag, const std::string& key,
                     const char* help) {
    PassOn(verb, flag, "MAPPING", help)->transform([key](const std::string& yaml) {
      const absl::StatusOr<std::string> json = DataMappingAsJson(key, yaml);
      if (!json.ok()) throw CLI::ValidationError(std::string(json.status().message()));
      return *json;
    });
  }

  void AddPromptFlags(CLI::App& verb) {
    PassOn(verb, "--system", "TEXT", "The system prompt; by default the job's data.system");
    PassOn(verb, "--prompt-format", "TEXT", "As in 'Route this: {message}'; by default the job's");
    PassOn(verb, "--template", "TEMPLATE",
           "A chat template, as in data.template, in place of the model's");
    PassMappingOn(verb, "--template-args", "template_args",
                  "Variables for the template, as in '{enable_thinking: true}'");
  }

  void AddSamplingFlags(CLI::App& verb) {
    PassOn(verb, "--max-new-tokens", "INT", "The longest answer; default: 256")->check(AtLeast(1));
    PassOn(verb, "--temperature", "NUMBER", "Above 0, tokens are drawn at random; default: 0")
        ->check(Within(0.0, 100.0, "a number from 0 to 100"));
    PassOn(verb, "--top-k", "INT", "Draw from only this many likeliest tokens; default: all")
        ->check(Within(0, INT32_MAX, "a whole number of tokens, or 0 for all"));
    PassOn(verb, "--top-p", "NUMBER",
           "Draw from only the likeliest tokens with this sum; default: 1")
        ->check(Within(1e-30, 1.0, "a number above 0, and at most 1"));
    PassOn(verb, "--seed", "INT", "Makes the draws repeatable; default: a random one")
        ->check(AtLeast(0));
    PassOn(verb, "--stop", "TEXT", "End an answer before this text; may be repeated")
        ->trigger_on_parse();
    verb.add_flag_callback(
        "--logprobs", [this] { to_.rank_command.emplace_back("--logprobs"); },
        "Print JSON, with each token's log-probability");
  }

  // What `generate` and `chat` both take.
  void AddAnswerFlags(CLI::App& verb) {
    PassOn(verb, "--adapter", "DIR", "A PEFT adapter to apply");
    AddPromptFlags(verb);
    AddSamplingFlags(verb);
    PassChoiceOn(verb, "--device", "resources.device", "Default: auto");
    PassChoiceOn(verb, "--quantization", "model.quantization",
                 "Default: what the adapter was trained against");
    PassChoiceOn(verb, "--dtype", "model.dtype",
                 "Default: auto, which is bf16 if the adapter was trained so");
  }

  void AddGenerateFlags(CLI::App& verb) {
    const auto is_named = [](const std::string& path) {
      return path.empty() ? "must name a file" : "";
    };
    CLI::Option* prompt =
        PassOn(verb, "--prompt", "TEXT", "The user's turn; default: standard input");
    PassOn(verb, "--prompts", "FILE",
           "A data file with a prompt in each row, or - for standard input")
        ->check(is_named)
        ->excludes(prompt);
    PassMappingOn(verb, "--fields", "fields",
                  "That file's columns, as in '{prompt: question}'; by default the job's");
    CLI::Option* out =
        PassOn(verb, "--out", "FILE", "Write JSON lines here; a second run goes on with them");
    verb.add_flag("--overwrite", to_.overwrite, "Replace the file that --out names")
        ->needs(out->check(is_named));
    PassOn(verb, "--tools", "FILE", "A JSON list of tools, for prompts that have none")
        ->check(is_named);
    PassOn(verb, "--samples", "INT", "How many answers each prompt gets; default: 1")
        ->check(Within(1, 4096, "a whole number from 1 to 4096"));
    AddAnswerFlags(verb);
  }

  void AddModelVerbs() {
    AddGenerateFlags(
        ModelVerb("generate", Generate, "Answer a prompt or a file of them, on this machine"));
    AddAnswerFlags(ModelVerb("chat", Chat, "Hold a conversation, on this machine"));

    CLI::App& merge = ModelVerb("merge", Merge, "Add an adapter into its base, on this machine");
    PassOn(merge, "--adapter", "DIR", "A PEFT adapter")->required();
    PassOn(merge, "--out", "DIR", "The folder for the merged model")->required();
    PassOn(merge, "--format", "", "Default: safetensors. gguf is for llama.cpp and Ollama")
        ->check(CLI::IsMember({"safetensors", "gguf"}));
    PassChoiceOn(
        merge, "--dtype", "output.gguf_dtype",
        "Default: auto, which is the base's, or 16 bits for gguf. fp16 and q8_0 need gguf");
    PassOn(merge, "--system", "TEXT",
           "For gguf: the system prompt. Default: the job's data.system");
    PassChoiceOn(merge, "--into", "output.merge_into",
                 "Default: what the adapter was trained against");
    merge.add_flag("--overwrite", to_.overwrite, "Replace the model in that folder");
  }

  void AddSetUpVerbs() {
    Verb("doctor", Doctor, "Check this machine, and the way to the coordinator");
    Verb("completion", Completion, "Print the script by which a shell completes trainctl")
        .add_option("SHELL", to_.shell, "The shell")
        ->required()
        ->type_name("")
        ->check(CLI::IsMember({"bash", "zsh", "fish"}));
  }

  CLI::App& app_;
  Arguments& to_;
};

// Goes by what the help shows: a name such as FILE, or choices such as {a,b}.
ValueSyntax ValueOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  if (const size_t brace = type.find('{'); brace != type.npos) {
    return {ValueSyntax::kChoice,
            absl::StrSplit(type.substr(brace), absl::ByAnyChar("{,}"), absl::SkipEmpty())};
  }
  const std::string name = option.get_positional() ? option.get_name() : type;
  if (name == "FILE" || name == "PATH") return {ValueSyntax::kFile};
  return {name == "DIR" || name == "MODEL" ? ValueSyntax::kFolder : ValueSyntax::kText};
}

CommandSyntax SyntaxOf(const CLI::App& app) {
  CommandSyntax command{.name = app.get_name(), .help = app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) {
      command.positional = ValueOf(*option);
      continue;
    }
    command.flags.push_back({option->get_name(), option->get_description()});
    if (option->get_items_expected_max() > 0) command.flags.back().value = ValueOf(*option);
  }
  for (const CLI::App* verb : app.get_subcommands(nullptr))
    command.verbs.push_back(SyntaxOf(*verb));
  return command;
}

}  // namespace

CommandSyntax Syntax() {
  Arguments unused;
  CLI::App app;
  const Grammar grammar(app, unused);
  return SyntaxOf(app);
}

absl::StatusOr<Arguments> ParseArguments(int argc, char** argv) {
  Arguments arguments;
  arguments.server = absl::NullSafeStringView(getenv("TRAIND_SERVER"));
  arguments.dial = DialOptions::FromEnvironment();
  // They are meant for a server, and not for a private cluster's processes.
  DialOptions::ClearEnvironment();
  CLI::App app;
  const Grammar grammar(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Arguments();
  } catch (const CLI::ParseError& error) {
    const auto verbs = app.get_subcommands();
    return BadInput(error.what(), "; see trainctl ",
                    verbs.empty() ? "" : verbs.front()->get_name() + " ", "--help");
  }
  if (arguments.verb == nullptr) return BadInput("a verb is needed\n\n", app.help());
  return arguments;
}

}  // namespace traind::trainctl
