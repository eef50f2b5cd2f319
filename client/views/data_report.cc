#include "client/views/data_report.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/terminal/charts.h"

namespace traind::views {
namespace {

constexpr int kFilesListed = 10;
constexpr int kBarWidth = 30;

void AddFiles(const v1::DataReport& data, std::vector<Row>& rows) {
  for (int index = 0; index < std::min(data.files_size(), kFilesListed); ++index) {
    const v1::DataFile& file = data.files(index);
    rows.push_back({Printable(file.name()), Printable(file.format()), FormatBytes(file.size()),
                    FormatCount(file.rows())});
  }
  if (const int more = data.files_size() - kFilesListed; more > 0) {
    rows.push_back({absl::StrCat("and ", FormatCount(more), " more"), "", "", ""});
  }
}

std::string FileTable(const v1::Preparation& preparation, const Screen& screen) {
  std::vector<Row> rows;
  AddFiles(preparation.train(), rows);
  AddFiles(preparation.eval(), rows);
  return rows.empty() ? "" : "\n" + Table({"FILE", "FORMAT", ">SIZE", ">ROWS"}, rows, screen);
}

std::string Histogram(const v1::DataReport& data, const Screen& screen) {
  if (data.lengths().empty()) return "";
  const auto share = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
  };
  const int64_t fullest = std::ranges::max(data.lengths(), {}, &v1::LengthBucket::rows).rows();
  std::vector<Row> rows;
  for (const v1::LengthBucket& bucket : data.lengths()) {
    rows.push_back(
        {absl::StrCat(FormatCount(bucket.min_tokens()), "-", FormatCount(bucket.max_tokens())),
         FormatCount(bucket.rows()),
         absl::StrFormat("%.1f%%", 100 * share(bucket.rows(), data.rows())),
         terminal::ProgressBar(share(bucket.rows(), fullest), kBarWidth, screen)});
  }
  const bool has_pairs = data.has_tied_pairs() && !data.has_undesirable_rows();
  return absl::StrCat("\nLengths of the training ", has_pairs ? "pairs' longer sides" : "rows",
                      ":\n") +
         Table({">TOKENS", ">ROWS", ">SHARE", ""}, rows, screen);
}

std::string CountTable(const v1::Preparation& preparation, const Screen& screen) {
  const bool evaluates = preparation.has_eval();
  std::vector<Row> rows;
  const auto add = [&](const char* label, int64_t (v1::DataReport::*count)() const) {
    rows.push_back({label, FormatCount((preparation.train().*count)()),
                    evaluates ? FormatCount((preparation.eval().*count)()) : ""});
  };
  if (preparation.train().has_undesirable_rows()) {
    add("labelled bad", &v1::DataReport::undesirable_rows);
  }
  if (preparation.train().has_tied_pairs() || preparation.eval().has_tied_pairs()) {
    add("left out for equal answers", &v1::DataReport::tied_pairs);
  }
  add("duplicates, which are kept", &v1::DataReport::duplicate_rows);
  add("truncated", &v1::DataReport::truncated_rows);
  add("  tokens cut off", &v1::DataReport::truncated_tokens);
  add("split into several", &v1::DataReport::split_rows);
  add("dropped", &v1::DataReport::dropped_rows);
  add("skipped as bad", &v1::DataReport::skipped_rows);
  if (evaluates) {
    rows.push_back(
        {"overlap with training", "", FormatCount(preparation.eval().overlapping_rows())});
  }
  return "\n" + Table({"ROWS", ">TRAIN", evaluates ? ">EVAL" : ""}, rows, screen);
}

std::string UnreadTable(const v1::Preparation& preparation, const Screen& screen) {
  std::map<std::string, std::array<int64_t, 2>> counts;
  for (const v1::UnreadField& field : preparation.train().unread()) {
    counts[field.name()][0] = field.rows();
  }
  for (const v1::UnreadField& field : preparation.eval().unread()) {
    counts[field.name()][1] = field.rows();
  }
  if (counts.empty()) return "";
  const bool has_eval = !preparation.eval().files().empty();
  std::vector<Row> rows;
  for (const auto& [name, count] : counts) {
    rows.push_back({Printable(name), FormatCount(count[0]), has_eval ? FormatCount(count[1]) : ""});
  }
  return "\nColumns and keys that were not read, and the rows that have them:\n" +
         Table({"NOT READ", ">TRAIN", has_eval ? ">EVAL" : ""}, rows, screen);
}

std::string SkippedRows(const v1::DataReport& data) {
  if (data.bad_rows().empty()) return "";
  std::string text = "\nSkipped:\n";
  for (const v1::BadRow& row : data.bad_rows()) {
    absl::StrAppend(&text, "  ", Printable(row.place()), ": ", Printable(row.problem()), "\n");
  }
  const int64_t more = data.skipped_rows() - data.bad_rows_size();
  return more > 0 ? absl::StrCat(text, "  and ", FormatCount(more), " more\n") : text;
}

}  // namespace

std::string DataReport(const v1::Preparation& preparation, const Screen& screen) {
  if (!preparation.has_train()) return "";
  return FileTable(preparation, screen) + Histogram(preparation.train(), screen) +
         CountTable(preparation, screen) + UnreadTable(preparation, screen) +
         SkippedRows(preparation.train()) + SkippedRows(preparation.eval());
}

}  // namespace traind::views
