#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "absl/strings/str_split.h"
#include "client/terminal/charts.h"
#include "client/terminal/table.h"
#include "client/terminal/text.h"
#include "client/terminal/units.h"
#include "common/printable.h"

namespace traind::terminal {
namespace {

TEST(TextTest, ControlCharactersAndBrokenBytesBecomeVisible) {
  EXPECT_EQ(Printable("a\x1b[2Jb\n\r\x7f"), "a\\x1b[2Jb\\n\\r\\x7f");
  EXPECT_EQ(Printable("\u009b \u202e \x9b \xe6\x97"), "\\u009b \\u202e \\x9b \\xe6\\x97");
  EXPECT_EQ(Printable("naïve 日本"), "naïve 日本");
  EXPECT_EQ(PrintableLines("a\n\ab"), "a\n\\x07b");
}

TEST(TextTest, WidthCountsColumnsAndNotColours) {
  EXPECT_EQ(Width("é日本"), 5);
  EXPECT_EQ(Width(Screen{.colour = true}.Paint(Style::kRed, "abc")), 3);
  EXPECT_EQ(Clip("日本語", 4), "日…");
  EXPECT_EQ(Clip("\x1b[31mabcdef\x1b[0m", 3), "\x1b[31mab…\x1b[0m");
}

TEST(TextTest, AnyBytesBecomeHarmlessAndFitAnyWidth) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes(random() % 40, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string shown = Printable(bytes);
    ASSERT_TRUE(std::ranges::none_of(shown, [](unsigned char c) { return c < 32 || c == 127; }));
    const int width = random() % 30;
    const std::string clipped = Clip(shown, width);
    ASSERT_LE(Width(clipped), width);
    ASSERT_EQ(Printable(clipped), clipped);
  }
}

TEST(UnitsTest, CountsAndTimesAreRoundedForReading) {
  EXPECT_EQ(FormatCount(1234567), "1,234,567");
  EXPECT_EQ(FormatCount(-123), "-123");
  EXPECT_EQ(FormatSeconds(0.035), "35ms");
  EXPECT_EQ(FormatSeconds(59.7), "1m00s");
  EXPECT_EQ(FormatSeconds(7500), "2h05m");
}

TEST(ChartsTest, ASparklineSpansItsValuesAndAveragesToFit) {
  EXPECT_EQ(Sparkline(std::vector<double>{8, 4, 0}, 10), "█▅▁");
  EXPECT_EQ(Sparkline(std::vector<double>{0, 8, 1, 1, 0, 0}, 3), "█▃▁");
  EXPECT_EQ(Sparkline(std::vector<double>{2, 2}, 10), "▁▁");
}

TEST(ChartsTest, AHeatMapShadesFromZeroToItsLargestCell) {
  EXPECT_EQ(Draw(HeatMap{{"q", "v"}, {"0", "head"}, {{0, 2}, {NAN, 1}}}, Screen{}),
            "      q         v\n"
            "   0 ·0.00e+00 █2.00e+00\n"
            "head           ▒1.00e+00\n\n"
            "     0 ·░▒▓█ 2.00e+00\n");
}

TEST(ChartsTest, AHeatMapFitsANarrowWindow) {
  const HeatMap map{{"q", "k", "v", "o", "gate", "up", "down"}, {"0"}, {{1, 2, 3, 4, 5, 6, 7}}};
  for (const bool colour : {false, true}) {
    const std::string text = Draw(map, {.interactive = true, .colour = colour, .columns = 30});
    for (std::string_view line : absl::StrSplit(text, '\n')) EXPECT_LE(Width(line), 30);
  }
}

TEST(TableTest, ColumnsLineUpAndOnlyATerminalCutsThem) {
  const std::vector<Row> rows = {{"日本", "1"}, {"a", "1000"}};
  EXPECT_EQ(Table({"ID", ">N"}, rows, {.columns = 4}), "ID       N\n日本     1\na     1000\n");
  EXPECT_EQ(Table({"ID", ">N"}, rows, {.interactive = true, .columns = 5}),
            "ID  …\n日本…\na   …\n");
}

TEST(FactsTest, OnlyATerminalWrapsLongValues) {
  const Facts facts = Facts().Add("a", "one two three").Add("empty", "").Add("bb", "x\ny");
  EXPECT_EQ(facts.Draw({.columns = 11}), "a   one two three\nbb  x\n    y\n");
  EXPECT_EQ(facts.Draw({.interactive = true, .columns = 11}),
            "a   one two\n    three\nbb  x\n    y\n");
}

}  // namespace
}  // namespace traind::terminal
