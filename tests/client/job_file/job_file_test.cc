#include "client/job_file/job_file.h"

#include <cmath>
#include <fstream>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "job/file/key_advice.h"
#include "job/spec/job_spec.h"
#include "job/spec/s3_uri.h"
#include "job/spec/sweep.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"

namespace traind::client {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::UnorderedElementsAre;

constexpr char kLeast[] = "model:\n  source: owner/name\ndata:\n  train: train.jsonl\n";

class JobFileTest : public testing::Test {
 protected:
  JobFileTest() { EXPECT_OK(WriteFile(folder_ / "train.jsonl", "{}\n")); }

  absl::StatusOr<v1::JobSpec> Read(const std::string& text,
                                   const std::vector<std::string>& overrides = {}) {
    std::ofstream(folder_ / "job.yaml") << text;
    ASSIGN_OR_RETURN(const JobFile job, ReadJobFile(folder_ / "job.yaml", overrides));
    return job.spec;
  }

  // `text` starts on line 5.
  absl::StatusOr<v1::JobSpec> ReadMore(const std::string& text) { return Read(kLeast + text); }

  TempFolder folder_;
};

TEST_F(JobFileTest, ZeroAndUnsetAreDifferent) {
  const v1::JobSpec spec = Must(ReadMore("train: {warmup_steps: 0, max_steps: null}\noutput:\n"));
  EXPECT_TRUE(spec.train().has_warmup_steps());
  EXPECT_FALSE(spec.train().has_max_steps());
  EXPECT_FALSE(spec.train().has_seed());
}

TEST_F(JobFileTest, NumbersAreReadAsPeopleWriteThem) {
  const v1::JobSpec spec = Must(ReadMore(
      "train: {learning_rate: 2e-4, max_steps: 1_000, warmup_steps: 1e2, weight_decay: '.5',\n"
      "        seed: 9007199254740993}\n"));
  EXPECT_EQ(spec.train().learning_rate(), 2e-4);
  EXPECT_EQ(spec.train().max_steps(), 1000);
  EXPECT_EQ(spec.train().warmup_steps(), 100);
  EXPECT_EQ(spec.train().weight_decay(), 0.5);
  EXPECT_EQ(spec.train().seed(), 9007199254740993);
}

TEST_F(JobFileTest, AByteOrderMarkAndWindowsLineEndsChangeNothing) {
  const std::string saved = "\xef\xbb\xbf" + absl::StrReplaceAll(kLeast, {{"\n", "\r\n\r\n"}});
  EXPECT_EQ(Must(Read(saved)).SerializeAsString(), Must(Read(kLeast)).SerializeAsString());
  EXPECT_OK(Read(absl::StrReplaceAll(kLeast, {{"\n", "\r"}})));
}

TEST_F(JobFileTest, ANoBreakSpaceIsASpaceAroundAValueAndItselfWithinOne) {
  const std::string job =
      absl::StrCat(kLeast, "output:\n  dir: out # here \r\ntrain:\n  seed: 1 \n",
                   "  sample_prompts:\n    - Hi\n");
  EXPECT_EQ(Must(Read(absl::StrReplaceAll(job, {{" ", "\u00a0"}}))).SerializeAsString(),
            Must(Read(job)).SerializeAsString());
  EXPECT_EQ(Must(ReadMore("  system: \"Oui\u00a0: n\u00a0#1\"\n")).data().system(),
            "Oui\u00a0: n\u00a0#1");
  EXPECT_EQ(Must(ReadMore("  system: |\n\n    Note:\u00a0a\u00a0\n")).data().system(),
            "\nNote:\u00a0a\u00a0\n");
  EXPECT_THAT(ReadMore("train: {seed:\u00a01}\n"),
              IsBadInput(":5: unknown key \"train.seed:<no-break space>1"));
}

TEST_F(JobFileTest, AChoiceMayBeInAnyLetterCase) {
  EXPECT_EQ(Must(ReadMore("train: {schedule: LINEAR}\n")).train().schedule(), "linear");
  v1::JobSpec sent;
  sent.mutable_model()->set_quantization("NF4");
  EXPECT_EQ(WithDefaults(sent).model().quantization(), "nf4");
  EXPECT_THAT(
      ReadMore("train: {schedule: Step}\n"),
      IsBadInput(":5: train.schedule must be one of: constant, linear, cosine; not \"Step"));
}

TEST_F(JobFileTest, TemplateArgumentsKeepTheirTypes) {
  const v1::JobSpec spec = Must(
      Read(absl::StrCat(kLeast, "  template_args: {a: no, b: 'no', c: 3, d: [x, {e: ~}], f: 1}\n"),
           {"data.template_args.f=null", "data.template_args.g=true"}));
  const auto& arguments = spec.data().template_args().fields();
  EXPECT_TRUE(arguments.at("a").has_bool_value() && !arguments.at("a").bool_value());
  EXPECT_EQ(arguments.at("b").string_value(), "no");
  EXPECT_EQ(arguments.at("c").number_value(), 3);
  EXPECT_TRUE(
      arguments.at("d").list_value().values(1).struct_value().fields().at("e").has_null_value());
  EXPECT_FALSE(arguments.contains("f"));
  EXPECT_TRUE(arguments.at("g").bool_value());
  EXPECT_THAT(ReadMore("  template_args: {think=false}\n"), IsBadInput("must name variables"));
  EXPECT_THAT(
      ReadMore("  template_args: {x: " + std::string(17, '[') + std::string(17, ']') + "}\n"),
      IsBadInput("in 16 levels"));
  EXPECT_THAT(ReadMore("sweep: {data.template_args: [{a: 1}]}\n"), IsBadInput("cannot be swept"));
}

TEST_F(JobFileTest, APromptFormatMayStartWithAColumn) {
  EXPECT_EQ(Must(Read(kLeast, {"data.prompt_format={a}: {b}"})).data().prompt_format(), "{a}: {b}");
  EXPECT_THAT(ReadMore("  prompt_format: {a}\n"), IsBadInput("must be text in quotes"));
}

TEST_F(JobFileTest, ASettingThatIsNotSupportedIsNotTakenForASlip) {
  for (const auto& [assignment, advice] : {std::pair{"peft_use_dora=true", "write lora.use_dora"},
                                           {"use_dora=true", "key is lora.use_dora"},
                                           {"lora.lora_bias=true", "it is not supported"},
                                           {"rl=grpo", "write train.objective"},
                                           {"train.loss_type=sigmoid", "dpo (for sigmoid)"},
                                           {"train.pref_beta=0.1", "write train.beta"},
                                           {"rpo_alpha=1", "write train.sft_weight"},
                                           {"reward_funcs=a", "reinforcement learning is not"},
                                           {"finetuning_type=full", "full fine-tuning is not"},
                                           {"sweep.rl_beta=[1]", "write train.beta"},
                                           {"train.use_liger_kernel=true", "no such setting"}}) {
    EXPECT_THAT(Read(kLeast, {assignment}), IsBadInput(advice));
  }
}

TEST_F(JobFileTest, RelativePathsStartAtTheJobFile) {
  ASSERT_OK(CreateFolders(folder_ / "models/tiny"));
  const v1::JobSpec spec = Must(Read(kLeast, {"model.source=models/tiny", "output.dir=./out"}));
  EXPECT_EQ(spec.model().source(), folder_ / "models/tiny");
  EXPECT_EQ(spec.data().train(), folder_ / "train.jsonl");
  EXPECT_EQ(spec.output().dir(), folder_ / "out");
  EXPECT_EQ(Must(Read(kLeast)).model().source(), "owner/name");
}

TEST_F(JobFileTest, AMissingFileIsNamedWithItsLine) {
  EXPECT_THAT(ReadMore("  eval: gone.jsonl\n"),
              AllOf(IsBadInput("job.yaml:5: data.eval"), IsBadInput("gone.jsonl: No such file")));
  EXPECT_THAT(ReadMore("  template: chatlm\n"), IsBadInput("chatml"));
  EXPECT_THAT(ReadMore("lora: {init_from: .}\n"), IsBadInput("adapter_config.json"));
  EXPECT_THAT(Read(kLeast, {"model.source=./gone"}), IsBadInput("neither a hub id"));
  EXPECT_THAT(ReadJobFile(folder_.path(), {}), IsBadInput("Is a directory"));
}

TEST_F(JobFileTest, AnUnknownKeyGivesItsLineAndTheNearestValidKey) {
  EXPECT_THAT(ReadMore("train:\n  seed: 1\n  learnig_rate: 1\n"),
              IsBadInput("job.yaml:7: unknown key \"train.learnig_rate\"; the nearest valid key is "
                         "train.learning_rate"));
  EXPECT_THAT(ReadMore("train: {max_length: 8}\n"), IsBadInput("indented under `data:`"));
  EXPECT_THAT(ReadMore("train.seed: 8\n"), IsBadInput("`seed:` indented under `train:`"));
  EXPECT_THAT(ReadMore("resources: {rank: 2}\n"), IsBadInput("key is resources.ranks"));
}

TEST_F(JobFileTest, APeersKeySaysWhatToWriteInstead) {
  for (const auto& [theirs, ours] : {std::pair{"gradient_accumulation_steps", "global_batch_size"},
                                     {"per_device_train_batch_size", "global_batch_size"},
                                     {"num_train_epochs", "write train.epochs"},
                                     {"lr", "write train.learning_rate"},
                                     {"lora_alpha", "write lora.alpha"}}) {
    EXPECT_THAT(ReadMore(absl::StrCat(theirs, ": 4\n")), IsBadInput(ours));
    EXPECT_THAT(ReadMore(absl::StrCat("lora: {", theirs, ": 4}\n")), IsBadInput(ours));
  }
}

TEST_F(JobFileTest, NothingIsSilentlyIgnored) {
  EXPECT_THAT(ReadMore("  train: other.jsonl\n"),
              AllOf(IsBadInput("job.yaml:5: data.train is a duplicate"), IsBadInput("job.yaml:4")));
  EXPECT_THAT(ReadMore("  fields: {text: a, text: b}\n"), IsBadInput("duplicate key \"text\""));
  EXPECT_THAT(ReadMore("---\ntrain: {seed: 1}\n"), IsBadInput(":6: invalid YAML: a second"));
  EXPECT_THAT(ReadMore("lora: {target_modules: []}\n"), IsBadInput("not an empty list"));
  EXPECT_OK(Read(absl::StrCat("---\n", kLeast, "---\n")));
}

TEST_F(JobFileTest, WrongTypesAreAllListedWithTheirLines) {
  EXPECT_THAT(ReadMore("  shuffle: maybe\nlora:\n  r: 1.5\n  alpha: 0,5\ntrain: 3\nname: [a]\n"),
              AllOf(IsBadInput(":5: data.shuffle must be true or false, not \"maybe\""),
                    IsBadInput(":7: lora.r must be a whole number"),
                    IsBadInput(":8: lora.alpha must be a number"),
                    IsBadInput(":9: train must be a section"),
                    IsBadInput(":10: name must be a single value, not a list")));
  EXPECT_THAT(ReadMore("resources: {ranks: 4294967298}\n"), IsBadInput("at most 9 digits"));
  EXPECT_THAT(ReadMore("name: caf\xe9\n"), IsBadInput(":5: name must be UTF-8"));
}

TEST_F(JobFileTest, AValueOutOfRangeGivesItsLine) {
  EXPECT_THAT(ReadMore("lora:\n  r: 0\n"), IsBadInput("job.yaml:6: lora.r must be at least 1"));
  EXPECT_THAT(ReadMore("train: {learning_rate: nan}\n"), IsBadInput("must be a finite number"));
  EXPECT_THAT(ReadMore("train: {max_steps: 100000001}\n"),
              IsBadInput("must be at most 100000000, not 100000001"));
  EXPECT_THAT(ReadMore("  eval_fraction: 5\n"),
              IsBadInput("must be above 0 and below 1, as in 0.05, not 5"));
  EXPECT_THAT(Read(""), IsBadInput("job.yaml: model.source is required"));
}

TEST_F(JobFileTest, OverridesSetReplaceAndUnsetKeys) {
  const v1::JobSpec spec = Must(
      Read(absl::StrCat(kLeast, "  fields: {prompt: a, completion: b}\n",
                        "lora: {r: 0, target_modules: [o_proj]}\ntrain: {max_steps: 3, seed: 4}\n"),
           {"lora.r=4", "lora.target_modules=[q_proj, v_proj]", "train.max_steps=null",
            "data.fields.prompt=question", "name=a: b=c #d"}));
  EXPECT_EQ(spec.lora().r(), 4);
  EXPECT_THAT(spec.lora().target_modules(), ElementsAre("q_proj", "v_proj"));
  EXPECT_FALSE(spec.train().has_max_steps());
  EXPECT_EQ(spec.train().seed(), 4);
  EXPECT_EQ(spec.data().fields().at("prompt"), "question");
  EXPECT_EQ(spec.data().fields().at("completion"), "b");
  EXPECT_EQ(spec.name(), "a: b=c #d");
}

TEST_F(JobFileTest, LabelsAndSelectorsAreSetAndRemovedByName) {
  const v1::JobSpec spec = Must(Read(absl::StrCat(kLeast, "labels: {team: a, run: 7, old: x}\n",
                                                  "resources: {selector: {gpu: h100}}\n"),
                                     {"labels.team=b", "labels.app.io/name=c", "labels.old=null",
                                      "labels.none=''", "resources.selector.example.com/rack=2"}));
  EXPECT_THAT(spec.labels(), UnorderedElementsAre(Pair("team", "b"), Pair("run", "7"),
                                                  Pair("app.io/name", "c"), Pair("none", "")));
  EXPECT_THAT(spec.resources().selector(),
              UnorderedElementsAre(Pair("gpu", "h100"), Pair("example.com/rack", "2")));
  EXPECT_THAT(ReadMore("resources: {selector: {gpu=h100}}\n"),
              IsBadInput("value for \"gpu=h100\""));
  EXPECT_THAT(ReadMore("labels: {a b: c}\n"), IsBadInput("job.yaml:5: labels must have names"));
  EXPECT_THAT(ReadMore("labels: [a]\n"), IsBadInput("job.yaml:5: labels must be a short mapping"));
}

TEST_F(JobFileTest, AliasesCannotBlowAFileUp) {
  std::string bomb = "name:\n- &n0 [x, x]\n";
  for (int level = 1; level < 64; ++level) {
    absl::StrAppend(&bomb, "- &n", level, " [*n", level - 1, ", *n", level - 1, "]\n");
  }
  EXPECT_THAT(ReadMore(bomb + "labels: {a: *n63}\nlora: {target_modules: *n63}\n"),
              IsBadInput("aliases may stand for at most 1 MiB"));
  std::string wide = "lora: {target_modules: [&long " + std::string(4000, 'x');
  for (int copy = 0; copy < 900; ++copy) wide += ", *long";
  EXPECT_THAT(ReadMore(wide + "]}\n"), IsBadInput("aliases may stand for at most 1 MiB"));
  EXPECT_THAT(Read(kLeast, {"name=[&long " + std::string(2000, 'x') + ", *long]"}),
              IsBadInput("aliases may stand for at most 1 KiB"));
}

TEST_F(JobFileTest, OverridesCannotGrowAMappingWithoutBound) {
  std::vector<std::string> overrides;
  for (int first = 0; first < 3000; first += 600) {
    std::string labels;
    for (int n = first; n < first + 600; ++n) absl::StrAppend(&labels, "k", n, ": v, ");
    overrides.push_back("labels={" + labels + "}");
  }
  EXPECT_THAT(Read(kLeast, overrides), IsBadInput("labels must be a short mapping"));
}

TEST_F(JobFileTest, ABadOverrideIsNamed) {
  EXPECT_THAT(Read(kLeast, {"lora.r"}), IsBadInput("write KEY=VALUE"));
  EXPECT_THAT(Read(kLeast, {"lora.r=-1"}), IsBadInput("--set \"lora.r=-1\": lora.r must be"));
  EXPECT_THAT(Read(kLeast, {"train.max_step=1"}), IsBadInput("key is train.max_steps"));
  EXPECT_THAT(Read(kLeast, {"lora.target_modules=[a"}), IsBadInput("invalid YAML"));
}

TEST_F(JobFileTest, FilesPastTheLimitsAreRefused) {
  EXPECT_THAT(ReadMore(std::string(kMaxJobFileBytes, '#')), IsBadInput("at most 1 MiB"));
  EXPECT_THAT(ReadMore("name: " + std::string(20000, '[')), IsBadInput("nested too deeply"));
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_THAT(ReadMore("name: " + nested(31)), IsBadInput("name must be a single value"));
  EXPECT_THAT(ReadMore("name: " + nested(32)), IsBadInput(":5: this is nested too deeply"));
  EXPECT_THAT(Read(kLeast, {"name=" + nested(33)}), IsBadInput("nested too deeply"));
  EXPECT_THAT(ReadMore("train: &loop {seed: *loop}\n"), IsBadInput("aliases may stand for"));
  EXPECT_THAT(Read(","), IsBadInput("job.yaml"));
}

TEST_F(JobFileTest, RandomValuesSurviveTheFileAndOverridesAlike) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const auto seed = static_cast<int64_t>(random() >> (1 + random() % 63));
    const double rate = std::ldexp(static_cast<double>(random() >> 11), -53 - trial);
    const std::string rate_text = absl::StrFormat("%.17g", rate);
    const v1::JobSpec spec = Must(
        ReadMore(absl::StrCat("train:\n  seed: ", seed, "\n  learning_rate: ", rate_text, "\n")));
    ASSERT_EQ(spec.train().seed(), seed);
    ASSERT_EQ(spec.train().learning_rate(), rate);
    const v1::JobSpec set =
        Must(Read(kLeast, {absl::StrCat("train.seed=", seed), "train.learning_rate=" + rate_text}));
    ASSERT_EQ(set.SerializeAsString(), spec.SerializeAsString());
  }
}

TEST_F(JobFileTest, ADamagedFileGivesAValidSpecOrNamesTheFile) {
  const std::string whole =
      absl::StrCat(kLeast, "  fields: {text: body}\nlora:\n  r: 8\n",
                   "  target_modules: [q_proj, v_proj]\ntrain: {seed: 1}\n",
                   "sweep: {lora.layers: [[0-2], 4], train.schedule: [linear]}\n");
  const std::string_view marks = ":-,[]{}&*!|>'\"%#? \n\t\r\\0a\xff";
  std::mt19937 random(2);
  int accepted = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::string text = whole;
    for (int edits = 1 + random() % 3; edits > 0; --edits) {
      text.replace(random() % text.size(), random() % 3, 1, marks[random() % marks.size()]);
    }
    const absl::StatusOr<v1::JobSpec> spec = Read(text);
    accepted += spec.ok();
    if (spec.ok()) {
      ASSERT_THAT(CheckSpec(*spec), testing::IsEmpty()) << text;
    } else {
      ASSERT_THAT(spec, IsBadInput("job.yaml:")) << text;
    }
  }
  EXPECT_GT(accepted, 0);
}

TEST_F(JobFileTest, ListsAndPatternsNameTheirFilesInOrder) {
  ASSERT_OK(CreateFolders(folder_ / "p/folder.csv"));
  for (const char* name : {"p/b.csv", "p/a.csv", "p/.hidden.csv", "odd[1].csv"}) {
    ASSERT_OK(WriteFile(folder_ / name, "text\n"));
  }
  const auto files = [&](const std::string& value) {
    return TrainFiles(Must(Read(kLeast, {"data.train=" + value})));
  };
  EXPECT_THAT(files("[train.jsonl, 'p/*.csv', 's3://rows/c']"),
              ElementsAre(folder_ / "train.jsonl", folder_ / "p/a.csv", folder_ / "p/b.csv",
                          "s3://rows/c"));
  EXPECT_THAT(files("odd[1].csv"), ElementsAre(folder_ / "odd[1].csv"));
  EXPECT_THAT(Must(Read(kLeast, {"data.train=p/a.*"})).data().train_files(), testing::IsEmpty());
  EXPECT_THAT(ReadMore("  eval: q/*.csv\n"), IsBadInput("job.yaml:5: data.eval has the pattern"));
  EXPECT_THAT(ReadMore("  eval: '**/*.csv'\n"), IsBadInput("write */ for each level"));
  EXPECT_THAT(ReadMore("  eval: p\n"), IsBadInput("FOLDER/*.jsonl"));
  EXPECT_THAT(ReadMore("  eval_files: [train.jsonl]\n"), IsBadInput("unknown key"));
}

TEST_F(JobFileTest, LayersTakeRangesAndAPromptIsNotSplit) {
  const v1::JobSpec spec =
      Must(ReadMore("lora: {layers: [7, 0-2, 1]}\ntrain:\n  sample_prompts: Hi, you\n"));
  EXPECT_THAT(spec.lora().layers(), ElementsAre(0, 1, 2, 7));
  EXPECT_THAT(spec.train().sample_prompts(), ElementsAre("Hi, you"));
  for (const char* layers : {"[-1]", "[3-1]", "[0-99999]", "last"}) {
    EXPECT_THAT(ReadMore(absl::StrCat("lora: {layers: ", layers, "}")),
                IsBadInput(":5: lora.layers"));
  }
}

TEST_F(JobFileTest, WhatGoesByEvaluationLossNeedsEvaluationRows) {
  for (const char* text : {"train: {keep_best: true}", "train: {early_stopping_patience: 2}",
                           "sweep: {halving: true, lora.r: [1, 2]}"}) {
    EXPECT_THAT(ReadMore(text), IsBadInput("set data.eval or data.eval_fraction"));
    EXPECT_OK(ReadMore(absl::StrCat("  eval_fraction: 0.1\n", text)));
  }
}

TEST_F(JobFileTest, ASweepIsAGridWhoseAlphaFollowsItsRank) {
  const std::vector<TrialSpec> trials = ExpandSweep(Must(ReadMore(
      "lora: {target_modules: up_proj}\n"
      "sweep:\n  train.learning_rate: [1e-4, 3e-4]\n  lora.r: [8, 32]\n"
      "  lora.target_modules: [[q_proj, v_proj]]\n  train: {seed: [9007199254740993]}\n")));
  ASSERT_EQ(trials.size(), 4);
  EXPECT_THAT(trials[1].settings,
              ElementsAre(Pair("train.learning_rate", "0.0001"), Pair("lora.r", "32"),
                          Pair("lora.target_modules", "q_proj,v_proj"),
                          Pair("train.seed", "9007199254740993")));
  const v1::JobSpec last = WithDefaults(trials[3].spec);
  EXPECT_FALSE(last.has_sweep());
  EXPECT_EQ(last.train().learning_rate(), 3e-4);
  EXPECT_EQ(last.train().seed(), 9007199254740993);
  EXPECT_EQ(last.lora().alpha(), 64);
  EXPECT_THAT(last.lora().target_modules(), ElementsAre("q_proj", "v_proj"));
}

TEST_F(JobFileTest, ASampleHasDistinctTrialsAndFollowsItsSeed) {
  const auto draw = [&](int sample, int seed) {
    std::set<std::vector<std::pair<std::string, std::string>>> drawn;
    for (const TrialSpec& trial : ExpandSweep(Must(ReadMore(
             absl::StrCat("sweep: {lora.r: [1, 2, 3, 4], train.seed: [1, 2, 3], sample: ", sample,
                          ", seed: ", seed, "}"))))) {
      drawn.insert(trial.settings);
    }
    return drawn;
  };
  for (int sample = 1; sample < 15; ++sample)
    EXPECT_EQ(draw(sample, 0).size(), std::min(sample, 12));
  EXPECT_EQ(draw(5, 1), draw(5, 1));
  EXPECT_NE(draw(5, 1), draw(5, 2));
}

TEST_F(JobFileTest, ASweepsFaultsGiveTheirLines) {
  for (const auto& [line, complaint] :
       {std::pair{"learning_rate: [1]", "the nearest valid key is train.learning_rate"},
        {"lora.r: 8", ":6: sweep.lora.r must be a list"},
        {"lora.r: [8, big]", ":6: sweep.lora.r must be a whole number"},
        {"lora.r: [8, 0]", ":6: sweep.lora.r must be at least 1"},
        {"lora.r: [8, 8]", ":6: sweep.lora.r has the value 8 twice"},
        {"lora.r: [8]\n  lora: {r: [4]}", ":7: sweep.lora.r is a duplicate"},
        {"resources.ranks: [1, 2]", ":6: sweep.resources.ranks cannot be swept"},
        {"sample: 2", ":5: sweep must have 1 to 16 job keys"}}) {
    EXPECT_THAT(ReadMore(absl::StrCat("sweep:\n  ", line)), IsBadInput(complaint));
  }
  const std::string values = "[1, 2, 3, 4, 5, 6, 7]";
  EXPECT_THAT(ReadMore(absl::StrCat("sweep: {lora.r: ", values, ", lora.alpha: ", values,
                                    ", train.seed: ", values, "}")),
              IsBadInput("has 343 combinations"));
}

TEST_F(JobFileTest, ASweepOverTheObjectivesKeysIsNotRankedByTheLoss) {
  const std::string job =
      absl::StrCat(kLeast, "train: {objective: dpo}\nsweep:\n  train.beta: [0.1, 1]");
  const std::string rows = "data.eval_fraction=0.1";
  EXPECT_EQ(WithDefaults(Must(Read(job, {rows}))).sweep().metric(), "reward_accuracy");
  EXPECT_OK(Read(job, {rows, "sweep.metric=exact_match"}).status());
  EXPECT_OK(Read(job, {"sweep.train.beta=[1]", "sweep.lora.r=[1, 2]"}).status());
  EXPECT_THAT(Read(job), IsBadInput(":7: sweep.train.beta changes the scale of the loss"));
  EXPECT_THAT(Read(job), IsBadInput("set data.eval or data.eval_fraction"));
  EXPECT_THAT(Read(job, {rows, "sweep.metric=Loss"}),
              IsBadInput("set sweep.metric: reward_accuracy"));
  EXPECT_THAT(Read(job, {rows, "train.objective=sft"}),
              IsBadInput(":7: sweep.train.beta means nothing"));
  EXPECT_THAT(Read(job, {rows, "sweep.train.simpo_gamma=[0, 1]"}),
              IsBadInput("sweep.train.simpo_gamma means nothing"));
}

TEST_F(JobFileTest, OverridesReplaceAndRemoveSweptKeys) {
  const std::string job = absl::StrCat(kLeast, "sweep: {lora.r: [1, 2], train.seed: [1, 2]}");
  EXPECT_EQ(ExpandSweep(Must(Read(job, {"sweep.lora.r=[1, 2, 4]"}))).size(), 6);
  EXPECT_EQ(ExpandSweep(Must(Read(job, {"sweep.lora.r=null"}))).size(), 2);
  EXPECT_FALSE(Must(Read(job, {"sweep=null"})).has_sweep());
}

TEST(SpecTextTest, ADamagedValueIsReadWithinItsRangeOrRefused) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto size = ParseByteSize(Mutate("1.5 GiB", random));
    if (size.ok()) {
      ASSERT_GE(*size, 1);
    }
    const auto time = ParseDuration(Mutate("2d1h30m", random));
    if (time.ok()) {
      ASSERT_GE(*time, absl::Seconds(1));
    }
    const auto uri = S3Uri::Parse(Mutate("s3://bucket/a b/rows.jsonl", random));
    if (uri.ok()) {
      ASSERT_EQ(Must(S3Uri::Parse(uri->text())).key, uri->key);
    }
  }
}

// Whether the key alone is accepted with this value, under some objective.
bool Accepts(const JobKey& key, const std::string& text) {
  return std::ranges::any_of(
      KeyNamed("train.objective").choices, [&](const std::string& objective) {
        v1::JobSpec spec;
        spec.mutable_train()->set_objective(objective);
        if (key.name != "data.eval_fraction") spec.mutable_data()->set_eval_fraction(0.5);
        key.Set(text, spec);
        return std::ranges::count(CheckSpec(spec), key.name, &SpecProblem::field) == 0;
      });
}

TEST(JobKeysTest, EachKeyTakesItsDefaultAndItsChoices) {
  for (const JobKey& key : JobKeys()) {
    const std::string& fixed = key.setting.default_();
    EXPECT_TRUE(fixed.empty() || Accepts(key, fixed)) << key.name;
    for (const std::string& choice : key.choices) EXPECT_TRUE(Accepts(key, choice)) << key.name;
    EXPECT_TRUE(key.choices.empty() || !Accepts(key, "other")) << key.name;
  }
}

TEST(JobKeysTest, EachRangeEndsWhereItSays) {
  for (const JobKey& key : JobKeys()) {
    const std::string& range = key.setting.range();
    if (range.empty()) continue;
    const auto takes = [&](double value) { return Accepts(key, absl::StrFormat("%.17g", value)); };
    EXPECT_EQ(takes(key.low), range.front() == '[') << key.name;
    EXPECT_FALSE(takes(key.low - 1)) << key.name;
    if (std::isinf(key.high)) continue;
    EXPECT_EQ(takes(key.high), range.back() == ']') << key.name;
    EXPECT_FALSE(takes(key.high + 1)) << key.name;
  }
}

TEST(JobKeysTest, DefaultsMakeNoSweepAndLeaveAnAdapterItsKeys) {
  v1::JobSpec spec;
  EXPECT_FALSE(WithDefaults(spec).has_sweep());
  EXPECT_THAT(WithDefaults(spec).lora().target_modules(), ElementsAre("all-linear"));
  spec.mutable_lora()->set_init_from("/adapter");
  spec = WithDefaults(spec);
  for (const char* name : {"model.quantization", "lora.r", "lora.alpha", "lora.dropout",
                           "lora.target_modules", "lora.use_rslora"}) {
    EXPECT_THAT(KeyNamed(name).TextsIn(spec), testing::IsEmpty()) << name;
  }
}

TEST(JobKeysTest, TheManualHasEveryKey) {
  const std::string manual = Must(ReadFile(Path(TRAIND_SOURCE_DIR) / "docs/job.md"));
  for (const std::string& key : job_file::AllKeys()) EXPECT_THAT(manual, HasSubstr("`" + key));
}

}  // namespace
}  // namespace traind::client
