#include "server/sweeps/halving.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace traind::server {
namespace {

// What a trial will do, whenever it is run.
struct Fate {
  // At each rung, and then at its end.
  std::vector<double> losses;
  // On the way to that loss.
  int fails_before = -1;
  int succeeds_before = -1;
};

struct Race {
  std::vector<Contender> contenders;
  std::vector<bool> stopped;
};

std::vector<Fate> DrawFates(int trials, int factor, bool troubled, std::mt19937& random) {
  const int rungs = CountRungs(trials, factor);
  std::vector<Fate> fates(trials);
  for (Fate& fate : fates) {
    // Few values, so that there are ties.
    for (int rung = 0; rung <= rungs; ++rung) fate.losses.push_back(random() % 8);
    if (!troubled) continue;
    if (random() % 8 == 0) fate.losses[random() % (rungs + 1)] = NAN;
    if (random() % 3 == 0) fate.fails_before = static_cast<int>(random() % (rungs + 1));
    if (random() % 8 == 0) fate.succeeds_before = static_cast<int>(random() % (rungs + 1));
  }
  return fates;
}

void Train(const Fate& fate, const HalvingDecision& decision, Contender& contender) {
  const int goal = decision.rung.value_or(static_cast<int>(fate.losses.size()) - 1);
  if (fate.fails_before >= 0 && fate.fails_before <= goal) {
    contender.state = Contender::kOut;
  } else if (!decision.rung || fate.succeeds_before == goal) {
    contender.state = Contender::kSucceeded;
    contender.at_end = {fate.losses[goal]};
  } else {
    EXPECT_EQ(std::ssize(contender.at_rungs), goal);
    contender.at_rungs.push_back({fate.losses[goal]});
  }
}

// Carries out one decision at a time, chosen at random.
Race RunRace(const std::vector<Fate>& fates, int factor, std::mt19937& random) {
  Race race{std::vector<Contender>(fates.size()), std::vector<bool>(fates.size())};
  while (std::ranges::count(race.contenders, Contender::kLive, &Contender::state) > 0) {
    const std::vector<HalvingDecision> decisions = DecideHalving(race.contenders, factor);
    std::vector<size_t> due;
    for (size_t index = 0; index < fates.size(); ++index) {
      const HalvingDecision::Kind kind = decisions[index].kind;
      EXPECT_EQ(kind == HalvingDecision::kNone, race.contenders[index].state != Contender::kLive);
      if (kind == HalvingDecision::kTrain || kind == HalvingDecision::kStop) due.push_back(index);
    }
    if (due.empty()) throw std::logic_error("every live trial waits");
    const size_t next = due[random() % due.size()];
    if (decisions[next].kind == HalvingDecision::kTrain) {
      Train(fates[next], decisions[next], race.contenders[next]);
    } else {
      race.contenders[next].state = Contender::kOut;
      race.stopped[next] = true;
    }
  }
  return race;
}

void ForEachRace(bool troubled, void (*check)(const std::vector<Fate>&, int, std::mt19937&)) {
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int trials = 1 + seed % 20, factor = 2 + seed % 3;
    check(DrawFates(trials, factor, troubled, random), factor, random);
  }
}

TEST(HalvingTest, RungsLieAtPowersOfTheFactor) {
  EXPECT_EQ(CountRungs(1, 3), 0);
  EXPECT_EQ(CountRungs(9, 3), 2);
  EXPECT_EQ(CountRungs(10, 3), 3);
  EXPECT_EQ(RungStep(0, 6, 3, 90), 10);
  EXPECT_EQ(RungStep(1, 6, 3, 100), 34);
  EXPECT_EQ(RungStep(0, 256, 2, 5), 1);
}

TEST(HalvingTest, WithoutAFactorEveryLiveTrialTrainsToItsEnd) {
  const Contender contenders[] = {{}, {Contender::kOut}, {Contender::kSucceeded}, {}};
  const HalvingDecision train{HalvingDecision::kTrain}, none;
  EXPECT_THAT(DecideHalving(contenders, std::nullopt),
              testing::ElementsAre(train, none, none, train));
}

TEST(HalvingTest, TheBestShareOfEachRungGoesOnAndOneSucceeds) {
  ForEachRace(false, [](const std::vector<Fate>& fates, int factor, std::mt19937& random) {
    const Race race = RunRace(fates, factor, random);
    auto expected = std::ssize(fates);
    for (size_t rung = 0; expected > 1; ++rung) {
      std::vector<double> promoted, dropped;
      for (const Contender& trial : race.contenders) {
        if (trial.at_rungs.size() <= rung) continue;
        const bool on = trial.at_rungs.size() > rung + 1 || trial.state == Contender::kSucceeded;
        (on ? promoted : dropped).push_back(trial.at_rungs[rung].loss);
      }
      expected = (expected + factor - 1) / factor;
      ASSERT_EQ(std::ssize(promoted), expected);
      EXPECT_LE(std::ranges::max(promoted), std::ranges::min(dropped));
    }
    EXPECT_EQ(std::ranges::count(race.contenders, Contender::kSucceeded, &Contender::state), 1);
  });
}

TEST(HalvingTest, TheOrderInWhichTrialsRunChangesNothing) {
  ForEachRace(true, [](const std::vector<Fate>& fates, int factor, std::mt19937& random) {
    const Race one = RunRace(fates, factor, random), other = RunRace(fates, factor, random);
    EXPECT_EQ(one.stopped, other.stopped);
    for (size_t index = 0; index < fates.size(); ++index) {
      EXPECT_EQ(one.contenders[index].state, other.contenders[index].state);
      EXPECT_EQ(one.contenders[index].at_rungs.size(), other.contenders[index].at_rungs.size());
    }
  });
}

TEST(HalvingTest, NoTrialIsStoppedUnlessAnotherSucceeds) {
  ForEachRace(true, [](const std::vector<Fate>& fates, int factor, std::mt19937& random) {
    const Race race = RunRace(fates, factor, random);
    if (std::ranges::count(race.contenders, Contender::kSucceeded, &Contender::state) > 0) return;
    EXPECT_THAT(race.stopped, testing::Each(false));
    for (const Fate& fate : fates) EXPECT_GE(fate.fails_before, 0);
  });
}

TEST(HalvingTest, ALossThatIsNoNumberIsTheWorst) {
  const Contender contenders[] = {{.at_rungs = {{NAN, 1}}}, {.at_rungs = {{1e30, 0}}}};
  EXPECT_THAT(DecideHalving(contenders, 2),
              testing::ElementsAre(HalvingDecision{HalvingDecision::kStandBy},
                                   HalvingDecision{HalvingDecision::kTrain}));
}

}  // namespace
}  // namespace traind::server
