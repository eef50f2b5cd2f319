#include "worker/data/set_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/host_resources.h"
#include "common/status_macros.h"
#include "worker/data/pairs.h"
#include "worker/data/report/tally.h"
#include "worker/data/rows/values.h"

namespace traind {
namespace {

// A thread waits while its row is in the template's process, and the second keeps the core busy.
constexpr int kThreadsPerCore = 2;
constexpr int kMaxThreads = 16;

absl::StatusOr<std::vector<EncodedRow>> Encode(RowEncoder& encoder, const RawRow& row) {
  RETURN_IF_ERROR(row.json.status());
  ASSIGN_OR_RETURN(const Json json, ParseRow(*row.json));
  ASSIGN_OR_RETURN(std::vector<EncodedRow> pieces, encoder.Encode(json));
  if (row.lost_nulls) pieces.front().notes.insert(Note::kNullsDropped);
  return pieces;
}

}  // namespace

struct SetReader::Batch {
  Place place;
  std::vector<RawRow> rows;
  std::vector<absl::StatusOr<std::vector<EncodedRow>>> encoded;
};

SetReader::SetReader(RowParser parser, const ModelConfig& model, const DataOptions& options,
                     Path spare_path, Progress progress)
    : parser_(std::move(parser)),
      model_(model),
      options_(options),
      spare_path_(std::move(spare_path)),
      progress_(std::move(progress)),
      encoder_(parser_, model, options),
      pool_(std::min(kThreadsPerCore * UsableCores(), kMaxThreads)) {}

absl::StatusOr<v1::DataReport> SetReader::Read(std::span<const DataFile> files,
                                               const std::string& key, const Sink& sink) {
  Tally tally(files.size() == 1 ? files.front().name : key, model_, options_);
  std::vector<v1::DataFile> reports;
  stored_rows_ = 0;
  for (const DataFile& file : files) {
    ASSIGN_OR_RETURN(reports.emplace_back(), ReadFile(file, tally, sink));
    earlier_bytes_ += file.size;
  }
  ASSIGN_OR_RETURN(v1::DataReport report, tally.Finish(warnings_));
  if (key == kTrainKey) RETURN_IF_ERROR(tally.fields().CheckApplied(options_));
  const std::string templates = text_model() ? text_model()->TemplateSources() : "";
  RETURN_IF_ERROR(tally.fields().ListUnread(templates, report));
  for (const v1::DataFile& file : reports) {
    if (file.rows() == 0) warnings_.push_back(file.name() + " has no rows");
    *report.add_files() = file;
  }
  return report;
}

absl::Status SetReader::Revisit(std::span<const DataFile> files, std::span<const int64_t> sources,
                                const SourceRowFn& visit) const {
  int64_t source = 0;
  for (const DataFile& file : files) {
    if (sources.empty()) break;
    ASSIGN_OR_RETURN(RowFile rows, Open(file));
    for (const int64_t first = source - file.first_row; !rows.ended() && !sources.empty();) {
      ASSIGN_OR_RETURN(const std::vector<RawRow> batch, rows.Next());
      for (const RawRow& row : batch) {
        const int64_t pieces = std::ranges::upper_bound(sources, source++) - sources.begin();
        if (pieces == 0) continue;
        sources = sources.subspan(pieces);
        RETURN_IF_ERROR(row.json.status());
        const int64_t line = rows.has_lines() ? row.number : 0;
        RETURN_IF_ERROR(visit({file.name, line, source - first, *row.json, pieces}));
      }
      RETURN_IF_ERROR(progress_(earlier_bytes_));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<RowFile> SetReader::Open(const DataFile& file) const {
  const auto recognizes = [&](const auto& columns) { return parser_.Recognizes(columns); };
  ASSIGN_OR_RETURN(RowFile rows, RowFile::Open(file.path, {file.name, spare_path_,
                                                           options_.text_rows, recognizes}));
  rows.KeepTo(file.first_row, file.end_row);
  return rows;
}

// While the pool encodes one batch, this thread stores the one before and reads the one after.
absl::StatusOr<v1::DataFile> SetReader::ReadFile(const DataFile& file, Tally& tally,
                                                 const Sink& sink) {
  absl::StatusOr<RowFile> opened = Open(file);
  if (!opened.ok()) return tally.GiveUp(At(file.name, opened.status()));
  v1::DataFile report;
  report.set_name(file.name);
  report.set_format(opened->format());
  report.set_size(file.size);
  report.set_sha256(file.sha256);
  const Place place{.file = file.name, .unit = opened->has_lines() ? "line" : "row"};
  Batch done;
  absl::StatusOr<std::vector<RawRow>> next = std::vector<RawRow>();
  while (next.ok() && !(next->empty() && opened->ended())) {
    Batch batch{.place = place, .rows = *std::exchange(next, std::vector<RawRow>())};
    batch.encoded.resize(batch.rows.size());
    absl::Status stored;
    pool_.Run(
        batch.rows.size(), [&](size_t i) { batch.encoded[i] = Encode(encoder_, batch.rows[i]); },
        [&] {
          stored = Store(done, tally, sink);
          done = {};
          if (stored.ok() && !opened->ended()) next = opened->Next();
        });
    RETURN_IF_ERROR(stored);
    RETURN_IF_ERROR(encoder_.text_model_status());
    report.set_rows(report.rows() + std::ssize(batch.rows));
    done = std::move(batch);
    RETURN_IF_ERROR(progress_(earlier_bytes_ + opened->bytes_read()));
  }
  RETURN_IF_ERROR(Store(done, tally, sink));
  if (!next.ok()) return tally.GiveUp(At(file.name, next.status()));
  return report;
}

absl::Status SetReader::Store(Batch& batch, Tally& tally, const Sink& sink) {
  for (size_t i = 0; i < batch.rows.size(); ++i, ++stored_rows_) {
    batch.place.number = batch.rows[i].number;
    RETURN_IF_ERROR(tally.Admit(batch.place, batch.encoded[i]));
    for (EncodedRow& row : *batch.encoded[i]) {
      const int64_t cut = Truncate(options_.max_length, row.example);
      row.source = stored_rows_;
      RETURN_IF_ERROR(sink(row, cut));
    }
  }
  return absl::OkStatus();
}

}  // namespace traind
