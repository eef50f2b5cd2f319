#include <random>

#include "common/rpc/errors.h"
#include "common/sha256.h"
#include "server/access/gate.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"

namespace traind::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string HashOf(std::string_view token) { return Sha256().Add(token).Finish(); }

std::string Line(std::string_view token, std::string_view rest) {
  return absl::StrCat("sha256:", HashOf(token), " ", rest, "\n");
}

TEST(TokensTest, AFileReadsTheSameHoweverItWasSaved) {
  const TokenList list = ParseTokens("\xEF\xBB\xBF# the team\r\n\r\n  SHA256:" + HashOf("t") +
                                     "\tAdmin   ops@example.org # on call\r\n");
  EXPECT_THAT(list.problems, ElementsAre());
  EXPECT_EQ(list.callers.at(HashOf("t")).name, "ops@example.org");
  EXPECT_EQ(list.callers.at(HashOf("t")).role, Role::kAdmin);
}

TEST(TokensTest, ABadLineIsNamedButNeverQuoted) {
  const TokenList list =
      ParseTokens("secret admin a\n" + Line("t", "secret a") + Line("t", "viewer secret!") +
                  Line("t", "viewer a") + Line("t", "admin a") + "secret");
  EXPECT_THAT(list.problems, ElementsAre(StartsWith("1: "), StartsWith("2: "), StartsWith("3: "),
                                         StartsWith("5: "), StartsWith("6: ")));
  EXPECT_THAT(list.problems, testing::Each(Not(HasSubstr("secret"))));
  EXPECT_EQ(list.callers.at(HashOf("t")).role, Role::kViewer);
}

TEST(TokensTest, NoDamageToAFileRaisesARole) {
  std::mt19937 random(1);
  const std::string text = Line("v", "viewer admin") + Line("a", "admin root");
  int kept = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const TokenList list = ParseTokens(Mutate(text, random));
    const auto viewer = list.callers.find(HashOf("v"));
    if (viewer == list.callers.end()) continue;
    ++kept;
    EXPECT_EQ(viewer->second.role, Role::kViewer);
  }
  EXPECT_GT(kept, 0);
}

TEST(GateTest, TheHeaderMustCarryTheTokenRatherThanItsHash) {
  const TempFolder folder;
  ASSERT_OK(WriteFile(folder / "tokens", Line("t", "viewer a")));
  const Gate gate(Must(TokenFile::Open(folder / "tokens")), 0);
  EXPECT_EQ(Must(gate.Admit("bearer t", Action::kView)).name, "a");
  const auto reason = [&](const std::string& header) {
    return ReasonOf(gate.Admit(header, Action::kView).status());
  };
  EXPECT_EQ(reason("t"), v1::CALL_ERROR_TOKEN_MISSING);
  EXPECT_EQ(reason("Bearer "), v1::CALL_ERROR_TOKEN_UNKNOWN);
  EXPECT_EQ(reason("Bearer " + HashOf("t")), v1::CALL_ERROR_TOKEN_UNKNOWN);
}

}  // namespace
}  // namespace traind::server
