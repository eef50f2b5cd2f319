#include "job/report/report.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/bytes.h"
#include "job/report/layer_deltas.h"
#include "tests/support/testing.h"

namespace traind::report {
namespace {

using Json = nlohmann::json;

v1::Job JobOf(int layers, int modules, int64_t steps) {
  v1::Job job;
  job.add_attempts()->set_number(1);
  job.mutable_last_step()->set_step(steps);
  for (int index = 0; index < layers * modules; ++index) {
    v1::AdaptedModule& module = *job.mutable_preparation()->add_modules();
    module.set_layer(index / modules);
    module.set_module(absl::StrCat("proj_", index % modules));
  }
  return job;
}

v1::Event StepEvent(int64_t step, double loss, int attempt = 1) {
  v1::Event event;
  event.set_attempt(attempt);
  event.mutable_step()->set_step(step);
  event.mutable_step()->set_loss(loss);
  return event;
}

void AddModule(float a, float b, float ratio, v1::Deltas& deltas) {
  deltas.add_a_delta(a);
  deltas.add_b_delta(b);
  deltas.add_adapter_ratio(ratio);
}

// What a browser takes for the data: all up to the first "<".
Json DataOf(const std::string& page) {
  const std::string start = R"(type="application/json">)";
  const size_t from = page.find(start) + start.size();
  return Json::parse(page.substr(from, page.find('<', from) - from));
}

TEST(Report, OfEightyLayersAndAHundredThousandStepsIsSmallAndKeepsASpike) {
  const v1::Job job = JobOf(80, 7, 100'000);
  History history(job);
  v1::Event event = StepEvent(0, 0);
  v1::Step& step = *event.mutable_step();
  // Every figure takes all of its digits.
  for (int index = 0; index < 560; ++index) {
    AddModule(1.2345e-4F, 1.2345e-4F, 1.2345e-4F, *step.mutable_deltas());
  }
  step.set_grad_norm(0.001234567);
  step.set_learning_rate(1.234567e-4);
  step.set_eval_loss(1.234567);
  step.set_tokens(1'000'000);
  step.set_step_seconds(7);
  for (int64_t number = 1; number <= 100'000; ++number) {
    step.set_step(number);
    step.set_loss(number == 54'321 ? 101.2345 : 1.2345);
    history.Add(event);
  }
  const std::string page = Page(job, history);
  EXPECT_LT(std::ssize(page), 600 * kKiB);
  const Json drawn = DataOf(page)["history"];
  EXPECT_NEAR(drawn["loss"]["high"][543], 101.2345, 1e-3);
  EXPECT_EQ(drawn["loss"]["mean"][543], 2.2345);
  EXPECT_EQ(drawn["eval_loss"].back()["step"], 100'000);
  EXPECT_EQ(drawn["layers"].size(), 80);
  EXPECT_NEAR(drawn["layers"][79]["delta"][199], std::sqrt(14) * 1.2345e-4, 1e-7);
  RecordProperty("bytes", page.size());
}

TEST(Report, HasOnlyTheStepsThatStandAndThatTheJobKnows) {
  v1::Job job = JobOf(1, 1, 3);
  job.add_attempts()->set_number(2);
  job.mutable_attempts(1)->set_first_step(2);
  History history(job);
  for (const v1::Event& event :
       {StepEvent(1, 10), StepEvent(2, 99), StepEvent(2, 20, 2), StepEvent(3, 30, 2),
        StepEvent(4, 99, 2), StepEvent(3, 99, 3), v1::Event()}) {
    history.Add(event);
  }
  EXPECT_EQ(DataOf(Page(job, history))["history"]["loss"]["mean"], Json({10, 20, 30}));
}

TEST(Report, LeavesAGapForAValueThatIsNotFinite) {
  const v1::Job job = JobOf(1, 1, 3);
  History history(job);
  for (const v1::Event& event : {StepEvent(1, NAN), StepEvent(2, 1), StepEvent(3, INFINITY)}) {
    history.Add(event);
  }
  EXPECT_EQ(DataOf(Page(job, history))["history"]["loss"]["mean"], Json({nullptr, 1, nullptr}));
}

TEST(Report, TakesFromTheStepsTheScoresThatAnOlderOutcomeLacks) {
  v1::Job job = JobOf(1, 1, 2);
  job.add_findings()->mutable_baseline()->set_loss(9);
  const auto data = [&] {
    History history(job);
    for (const int step : {1, 2}) {
      v1::Event event = StepEvent(step, 1);
      event.mutable_step()->set_eval_loss(step);
      event.mutable_step()->set_eval_token_accuracy(0.25 * step);
      history.Add(event);
    }
    return DataOf(Page(job, history));
  };
  EXPECT_EQ(data()["history"]["eval_loss"][0], Json({{"step", 0}, {"value", 9}}));
  EXPECT_EQ(data()["before_and_after"]["after"]["step"], 2);
  v1::RunOutcome& outcome = *job.add_findings()->mutable_outcome();
  outcome.set_exported_step(1);
  outcome.set_eval_loss(1);
  EXPECT_EQ(data()["before_and_after"]["after"],
            Json({{"step", 1}, {"loss", 1}, {"token_accuracy", 0.25}}));
}

TEST(Report, HoldsAnyTextAsData) {
  const std::string text = "</script><b>\"x\"\n<!--{{script}}\u2028";
  v1::Job job;
  job.mutable_spec()->set_name(text);
  job.add_warnings("\xff");
  const Json shown = DataOf(Page(job, History(job)))["job"];
  EXPECT_EQ(shown["spec"]["name"], text);
  EXPECT_EQ(shown["warnings"][0], "\ufffd");
}

TEST(ByLayer, JoinsALayersModulesInAnyOrder) {
  v1::Preparation preparation;
  for (const int layer : {5, 2, 5}) preparation.add_modules()->set_layer(layer);
  v1::Deltas deltas;
  AddModule(3, 4, 0.5, deltas);
  AddModule(0, 1, 0.125, deltas);
  EXPECT_THAT(ByLayer(deltas, preparation), testing::IsEmpty());
  AddModule(12, 0, 0.25, deltas);
  EXPECT_THAT(ByLayer(deltas, preparation), testing::ElementsAre(testing::FieldsAre(2, 1, 0.125),
                                                                 testing::FieldsAre(5, 13, 0.5)));
}

}  // namespace
}  // namespace traind::report
