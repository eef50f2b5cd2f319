#include "worker/data/prepare.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "common/status_macros.h"
#include "worker/data/line_reader.h"
#include "worker/data/row_encoder.h"
#include "worker/data/tally.h"
#include "worker/data/token_file.h"

namespace traind {
namespace {

constexpr int kMaxThreads = 16;

int CountThreads() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof(cores), &cores) != 0) return kMaxThreads;
  return std::min(CPU_COUNT(&cores), kMaxThreads);
}

// Lines are taken in order, so every line before the first that fails has its result.
std::vector<absl::StatusOr<std::vector<EncodedRow>>> EncodeAll(RowEncoder& encoder,
                                                               const std::vector<Line>& lines) {
  std::vector<absl::StatusOr<std::vector<EncodedRow>>> rows(lines.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < lines.size(); i = next++) {
      const absl::StatusOr<Json> row = ParseJsonObject(lines[i].text);
      rows[i] = row.ok() ? encoder.Encode(*row) : row.status();
      if (!rows[i].ok()) next = lines.size();
    }
  };
  std::vector<std::jthread> helpers;
  for (int count = CountThreads(); count > 1; --count) helpers.emplace_back(work);
  work();
  helpers.clear();
  return rows;
}

absl::Status Store(int64_t line, absl::StatusOr<std::vector<EncodedRow>>& row, Tally& tally,
                   TokenFileWriter& writer) {
  RETURN_IF_ERROR(row.status());
  for (EncodedRow& piece : *row) {
    ASSIGN_OR_RETURN(const bool kept, tally.Admit(line, piece));
    if (kept) RETURN_IF_ERROR(writer.Add(piece.example));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DataReport> PrepareData(const Path& input, const std::string& shown_name,
                                       const ModelConfig& model, const DataOptions& options,
                                       const Path& output, const ProgressFn& progress) {
  ASSIGN_OR_RETURN(RowParser parser, RowParser::Create(options.fields));
  ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(input));
  ASSIGN_OR_RETURN(TokenFileWriter writer, TokenFileWriter::Create(output));
  RowEncoder encoder(std::move(parser), model, options);
  Tally tally(model, options);
  while (reader.bytes_read() < reader.size()) {
    const absl::StatusOr<std::vector<Line>> lines = reader.Next();
    RETURN_IF_ERROR(At(shown_name, lines.status()));
    std::vector<absl::StatusOr<std::vector<EncodedRow>>> rows = EncodeAll(encoder, *lines);
    RETURN_IF_ERROR(encoder.text_model_status());
    for (size_t i = 0; i < rows.size(); ++i) {
      const int64_t line = (*lines)[i].number;
      const absl::Status stored = Store(line, rows[i], tally, writer);
      if (!stored.ok()) return At(absl::StrCat(shown_name, ": line ", line), stored);
    }
    if (progress) RETURN_IF_ERROR(progress(reader.bytes_read(), reader.size()));
  }
  ASSIGN_OR_RETURN(DataReport report, tally.Finish(shown_name));
  RETURN_IF_ERROR(writer.Finish());
  return report;
}

}  // namespace traind
