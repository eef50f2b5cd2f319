#include "job/requests.h"

#include "job/spec/job_spec.h"
#include "server/sweeps/trial_specs.h"
#include "tests/support/testing.h"

namespace traind {
namespace {

class RequestsTest : public testing::Test {
 protected:
  RequestsTest() {
    spec_ = WithDefaults({});
    run_.mutable_prepared()->set_model_config_json(
        R"({"model_type": "llama", "vocab_size": 64, "hidden_size": 16, "intermediate_size": 32,
            "num_hidden_layers": 2, "num_attention_heads": 2})");
  }

  v1::RunTask run_;
  v1::JobSpec& spec_ = *run_.mutable_prepared()->mutable_spec();
};

TEST_F(RequestsTest, AJobsDefaultsReachTheEngineAndTheReaderOfRows) {
  const engine::JobOptions job = Must(JobOptionsOf(run_));
  EXPECT_EQ(job.train.learning_rate, 2e-4);
  EXPECT_EQ(job.train.schedule, engine::Schedule::kCosine);
  EXPECT_EQ(job.train.guards.explosion, engine::GuardAction::kStopIfDiverged);
  EXPECT_EQ(job.train.guards.loss_spike, engine::GuardAction::kWarn);
  EXPECT_EQ(job.request.offload, Offload::kAuto);
  EXPECT_EQ(job.request.dtype, std::nullopt);
  EXPECT_TRUE(job.request.share_prefixes);
  const DataOptions data = Must(DataOptionsOf(spec_, job.request.model));
  EXPECT_EQ(data.overlong, Overlong::kFail);
  EXPECT_EQ(data.max_length, job.request.model.max_positions);
}

TEST_F(RequestsTest, AJobThatWasStoredWithoutTheKeySharesNoPrefixes) {
  spec_.mutable_train()->clear_share_prefixes();
  EXPECT_FALSE(Must(PlanRequestOf(run_.prepared())).share_prefixes);
}

TEST_F(RequestsTest, EveryChoiceIsTranslatedOrRefused) {
  const v1::JobSpec usual = spec_;
  const ModelConfig model = Must(PlanRequestOf(run_.prepared())).model;
  const auto translate = [&](const JobKey& key, const std::string& choice) {
    key.Set(choice, spec_ = usual);
    absl::Status status = JobOptionsOf(run_).status();
    status.Update(DataOptionsOf(spec_, model).status());
    return status;
  };
  for (const JobKey& key : JobKeys()) {
    // Only the coordinator reads those two.
    if (key.choices.empty() || key.name == "resources.device" || key.name == "sweep.metric")
      continue;
    for (const std::string& choice : key.choices) EXPECT_OK(translate(key, choice));
    EXPECT_THAT(translate(key, "newer"),
                FailsWith(absl::StatusCode::kUnimplemented, key.name + ": newer"));
  }
}

TEST(TrialKeysTest, TrialsShareWhatTheirDifferenceLeavesAlone) {
  const auto shares = [](const char* name, const std::string& value) {
    const v1::JobSpec one = WithDefaults({});
    v1::JobSpec other = one;
    KeyNamed(name).Clear(other);
    KeyNamed(name).Set(value, other);
    return std::pair(server::DataKey(one) == server::DataKey(other),
                     server::ShapeKey(one) == server::ShapeKey(other));
  };
  EXPECT_EQ(shares("train.learning_rate", "1"), std::pair(true, true));
  EXPECT_EQ(shares("guards.loss_spike", "stop"), std::pair(true, true));
  EXPECT_EQ(shares("lora.r", "1"), std::pair(true, false));
  EXPECT_EQ(shares("data.shuffle", "false"), std::pair(true, false));
  EXPECT_EQ(shares("data.max_length", "8"), std::pair(false, false));
  EXPECT_EQ(shares("train.sample_prompts", "Hi"), std::pair(false, false));
}

}  // namespace
}  // namespace traind
