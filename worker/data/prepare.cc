#include "worker/data/prepare.h"

#include <algorithm>
#include <deque>

#include "common/status_macros.h"
#include "worker/data/hold_out.h"
#include "worker/data/report/census.h"
#include "worker/data/set_reader.h"
#include "worker/data/token_file.h"

namespace traind {
namespace {

constexpr int64_t kRowsBetweenChecks = 1 << 14;

// A token file in the making.
struct Output {
  static absl::StatusOr<Output> Create(const Path& path, const ModelConfig& model) {
    ASSIGN_OR_RETURN(TokenFileWriter writer, TokenFileWriter::Create(path));
    return Output{std::move(writer), Census(model.vocab_size)};
  }

  absl::Status Add(const Example& example, int64_t truncated_tokens) {
    census.Add(example, truncated_tokens);
    return writer.Add(example);
  }

  absl::StatusOr<DataReport> Finish(const Census* train) {
    RETURN_IF_ERROR(writer.Finish());
    return DataReport{std::move(reading), census.Finish(train)};
  }

  TokenFileWriter writer;
  Census census;
  ReadingReport reading;
};

absl::Status Fill(SetReader& reader, std::span<const DataFile> files, const std::string& key,
                  Output& output) {
  const auto add = [&](const EncodedRow& row, int64_t cut) { return output.Add(row.example, cut); };
  ASSIGN_OR_RETURN(output.reading, reader.Read(files, key, add));
  return absl::OkStatus();
}

// The training files' rows, before any is set aside.
struct Undivided {
  ReadingReport reading;
  std::deque<uint64_t> fingerprints;
  std::deque<int32_t> truncated_tokens;
};

absl::StatusOr<Undivided> ReadUndivided(SetReader& reader, std::span<const DataFile> files,
                                        const Path& path) {
  ASSIGN_OR_RETURN(TokenFileWriter writer, TokenFileWriter::Create(path));
  Undivided all;
  const auto add = [&](const EncodedRow& row, int64_t cut) {
    all.fingerprints.push_back(row.fingerprint);
    all.truncated_tokens.push_back(static_cast<int32_t>(cut));
    return writer.Add(row.example);
  };
  ASSIGN_OR_RETURN(all.reading, reader.Read(files, "data.train", add));
  RETURN_IF_ERROR(writer.Finish());
  return all;
}

// An exact share can only be chosen once every row is known, so the tokens are written twice.
absl::Status FillBoth(SetReader& reader, const DataRequest& request, double fraction, Output& train,
                      Output& eval, const std::function<absl::Status()>& check_stop) {
  const Path path = request.train_tokens.native() + ".undivided";
  ASSIGN_OR_RETURN(const Undivided all, ReadUndivided(reader, request.train, path));
  ASSIGN_OR_RETURN(const std::vector<uint64_t> held, ChooseHeldOut(all.fingerprints, fraction));
  ASSIGN_OR_RETURN(const TokenFile file, TokenFile::Open(path));
  std::filesystem::remove(path);
  for (int64_t row = 0; row < file.size(); ++row) {
    if (row % kRowsBetweenChecks == 0) RETURN_IF_ERROR(check_stop());
    ASSIGN_OR_RETURN(const Example example, file.Read(row));
    Output& side = std::ranges::binary_search(held, all.fingerprints[row]) ? eval : train;
    RETURN_IF_ERROR(side.Add(example, all.truncated_tokens[row]));
  }
  train.reading = all.reading;
  eval.reading = {.has_text = all.reading.has_text, .reading = all.reading.reading};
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

void WarnOfOverlap(DataReport& eval) {
  if (eval.overlapping_rows == 0) return;
  eval.warnings.push_back(absl::StrCat(
      eval.overlapping_rows, " of the ", eval.rows, " evaluation rows ",
      eval.overlapping_rows == 1 ? "is" : "are",
      " also trained on, which flatters the evaluation loss; remove them from one of the sets"));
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
  ASSIGN_OR_RETURN(RowParser parser, RowParser::Create(options.fields));
  SetReader reader(std::move(parser), model, options, request.train_tokens.native() + ".unpacked",
                   report);
  ASSIGN_OR_RETURN(Output train, Output::Create(request.train_tokens, model));
  std::optional<Output> eval;
  if (request.eval_fraction) {
    ASSIGN_OR_RETURN(eval, Output::Create(request.eval_tokens, model));
    RETURN_IF_ERROR(FillBoth(reader, request, *request.eval_fraction, train, *eval,
                             [&] { return report(total); }));
  } else {
    RETURN_IF_ERROR(Fill(reader, request.train, "data.train", train));
  }
  if (!request.eval.empty()) {
    ASSIGN_OR_RETURN(eval, Output::Create(request.eval_tokens, model));
    RETURN_IF_ERROR(Fill(reader, request.eval, "data.eval", *eval));
  }

  PreparedData data;
  ASSIGN_OR_RETURN(data.train, train.Finish(nullptr));
  if (eval) {
    ASSIGN_OR_RETURN(data.eval, eval->Finish(&train.census));
    WarnOfOverlap(*data.eval);
  }
  if (const TextModel* text = reader.text_model()) {
    RETURN_IF_ERROR(NameAddedTokens(text->tokenizer, train.census.seen_ids(), data.added_tokens));
  }
  RETURN_IF_ERROR(report(total));
  return data;
}

}  // namespace traind
