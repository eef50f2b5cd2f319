#include "worker/data/prepare.h"

#include <algorithm>
#include <deque>

#include "common/status_macros.h"
#include "plan/token_file.h"
#include "worker/data/hold_out.h"
#include "worker/data/report/token_stats.h"
#include "worker/data/set_reader.h"

namespace traind {
namespace {

constexpr int64_t kRowsBetweenChecks = 1 << 14;

// A token file in the making.
struct Output {
  static absl::StatusOr<Output> Create(const Path& path, const ModelConfig& model, RowKind kind) {
    ASSIGN_OR_RETURN(TokenFileWriter writer, TokenFileWriter::Create(path));
    return Output{std::move(writer), TokenStats(model.vocab_size, kind)};
  }

  absl::Status Add(const Example& example, int64_t truncated_tokens, int64_t source) {
    if (train != nullptr && train->Has(example)) {
      ++overlapping_rows;
      if (drops_overlap) return absl::OkStatus();
    }
    if (train != nullptr) sources.push_back(source);
    stats.Add(example, truncated_tokens);
    return writer.Add(example);
  }

  absl::StatusOr<v1::DataReport> Finish() {
    RETURN_IF_ERROR(writer.Finish());
    v1::DataReport report = stats.Finish();
    report.MergeFrom(reading);
    report.set_overlapping_rows(overlapping_rows);
    return report;
  }

  TokenFileWriter writer;
  TokenStats stats;
  v1::DataReport reading;
  // Set for evaluation rows, to find those that are also training rows. It must be finished first.
  const TokenStats* train = nullptr;
  bool drops_overlap = false;
  int64_t overlapping_rows = 0;
  // For evaluation rows: each one's EncodedRow::source.
  std::vector<int64_t> sources;
};

absl::StatusOr<v1::DataReport> Fill(SetReader& reader, std::span<const DataFile> files,
                                    const std::string& key, Output& output) {
  const auto add = [&](const EncodedRow& row, int64_t cut) {
    return output.Add(row.example, cut, row.source);
  };
  ASSIGN_OR_RETURN(output.reading, reader.Read(files, key, add));
  return output.Finish();
}

// The training files' rows, before any is set aside.
struct Unsplit {
  v1::DataReport reading;
  std::deque<uint64_t> fingerprints;
  std::deque<int32_t> truncated_tokens;
  std::deque<int64_t> sources;
};

absl::StatusOr<Unsplit> ReadUnsplit(SetReader& reader, std::span<const DataFile> files,
                                    const Path& path) {
  ASSIGN_OR_RETURN(TokenFileWriter writer, TokenFileWriter::Create(path));
  Unsplit all;
  const auto add = [&](const EncodedRow& row, int64_t cut) {
    all.fingerprints.push_back(row.fingerprint);
    all.truncated_tokens.push_back(static_cast<int32_t>(cut));
    all.sources.push_back(row.source);
    return writer.Add(row.example);
  };
  ASSIGN_OR_RETURN(all.reading, reader.Read(files, kTrainKey, add));
  RETURN_IF_ERROR(writer.Finish());
  return all;
}

// An exact share can only be chosen once every row is known, so the tokens are written twice.
absl::Status FillBoth(SetReader& reader, const DataRequest& request, RowKind kind, Output& train,
                      Output& eval, const std::function<absl::Status()>& check_stop,
                      PreparedData& data) {
  const Path path = request.train_tokens.native() + ".unsplit";
  ASSIGN_OR_RETURN(const Unsplit all, ReadUnsplit(reader, request.train, path));
  ASSIGN_OR_RETURN(const std::vector<uint64_t> held,
                   ChooseHeldOut(all.fingerprints, *request.eval_fraction,
                                 kind == RowKind::kAnswer ? "rows" : "prompts"));
  ASSIGN_OR_RETURN(const TokenFile file, TokenFile::Open(path));
  std::filesystem::remove(path);
  const auto fill = [&](Output& side) -> absl::StatusOr<v1::DataReport> {
    for (int64_t row = 0; row < file.size(); ++row) {
      if (row % kRowsBetweenChecks == 0) RETURN_IF_ERROR(check_stop());
      if (std::ranges::binary_search(held, all.fingerprints[row]) != (&side == &eval)) continue;
      ASSIGN_OR_RETURN(const Example example, file.Read(row));
      RETURN_IF_ERROR(side.Add(example, all.truncated_tokens[row], all.sources[row]));
    }
    return side.Finish();
  };
  train.reading = all.reading;
  eval.reading.set_has_text(all.reading.has_text());
  eval.reading.set_reading(all.reading.reading());
  ASSIGN_OR_RETURN(data.train, fill(train));
  ASSIGN_OR_RETURN(data.eval, fill(eval));
  return absl::OkStatus();
}

absl::Status NameAddedTokens(const Tokenizer& tokenizer, const std::vector<bool>& seen_ids,
                             std::map<int32_t, std::string>& tokens) {
  for (int32_t id = 0; id < std::ssize(seen_ids); ++id) {
    if (!seen_ids[id] || !tokenizer.IsAdded(id)) continue;
    ASSIGN_OR_RETURN(tokens[id], tokenizer.Decode({&id, 1}));
  }
  return absl::OkStatus();
}

absl::Status ReportOverlap(bool dropped, const v1::DataReport& eval,
                           std::vector<std::string>& warnings) {
  const int64_t overlap = eval.overlapping_rows();
  if (overlap == 0) return absl::OkStatus();
  if (eval.rows() == 0) {
    return BadInput("every evaluation row is also a training row, so none is left to evaluate on; ",
                    "give other rows as data.eval, or set data.eval_fraction in its place, or set ",
                    "data.eval_overlap to keep to evaluate on them all the same, as for a job's "
                    "held_out.jsonl");
  }
  warnings.push_back(absl::StrCat(
      overlap, " of the ", eval.rows() + (dropped ? overlap : 0), " evaluation rows ",
      overlap == 1 ? "is" : "are", " also trained on, ",
      dropped ? "and left out of the evaluation"
              : "and kept, as data.eval_overlap asks, which flatters the evaluation loss"));
  return absl::OkStatus();
}

int64_t CountBytes(std::span<const DataFile> files) {
  int64_t bytes = 0;
  for (const DataFile& file : files) bytes += file.size;
  return bytes;
}

}  // namespace

absl::StatusOr<PreparedData> PrepareData(const DataRequest& request, const ModelConfig& model,
                                         const DataOptions& options, const ProgressFn& progress) {
  const int64_t total = CountBytes(request.train) + CountBytes(request.eval);
  const auto report = [&](int64_t done) {
    return progress ? progress(done, total) : absl::OkStatus();
  };
  RETURN_IF_ERROR(report(0));
  ASSIGN_OR_RETURN(RowParser parser, RowParser::Create(options.fields, options));
  SetReader reader(std::move(parser), model, options, request.train_tokens.native() + ".unpacked",
                   report);
  ASSIGN_OR_RETURN(Output train, Output::Create(request.train_tokens, model, options.row_kind));
  std::optional<Output> eval;
  if (request.eval_fraction || !request.eval.empty()) {
    ASSIGN_OR_RETURN(eval, Output::Create(request.eval_tokens, model, options.row_kind));
    eval->train = &train.stats;
    eval->drops_overlap = options.drop_eval_overlap;
  }
  PreparedData data;
  if (request.eval_fraction) {
    const auto check_stop = [&] { return report(total); };
    RETURN_IF_ERROR(FillBoth(reader, request, options.row_kind, train, *eval, check_stop, data));
  } else {
    ASSIGN_OR_RETURN(data.train, Fill(reader, request.train, kTrainKey, train));
  }
  if (!request.eval.empty()) {
    ASSIGN_OR_RETURN(data.eval, Fill(reader, request.eval, "data.eval", *eval));
  }
  data.warnings = reader.warnings();
  if (data.eval)
    RETURN_IF_ERROR(ReportOverlap(options.drop_eval_overlap, *data.eval, data.warnings));
  if (eval && request.on_eval_row) {
    const auto& files = request.eval_fraction ? request.train : request.eval;
    RETURN_IF_ERROR(reader.Revisit(files, eval->sources, request.on_eval_row));
  }
  if (const TextModel* text = reader.text_model()) {
    RETURN_IF_ERROR(NameAddedTokens(text->tokenizer, train.stats.seen_ids(), data.added_tokens));
  }
  RETURN_IF_ERROR(report(total));
  return data;
}

}  // namespace traind
