#include "worker/agent/datasets/hub_rows.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/bytes.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/job_spec.h"
#include "model/hub/dataset.h"
#include "worker/agent/datasets/selection.h"
#include "worker/data/count_rows.h"

namespace traind::agent {
namespace {

constexpr char kEvalKey[] = "data.eval";

// A hub URI in `data.train` or `data.eval`.
struct HubEntry {
  std::string key;
  // Where the spec has it.
  std::string* text;
  DatasetUri uri;
  Selection selection;
  std::vector<DataFile> files;
};

// By key, how many more files it may have. Each entry has been counted as one.
using Allowances = std::map<std::string, int64_t>;

absl::Status Spend(Allowances& allowances, const std::string& key, int64_t files) {
  if ((allowances[key] -= files) >= 0) return absl::OkStatus();
  return BadInput("with it, ", key, " has more than ", LimitOf(key),
                  " files; choose fewer by a pattern or by a slice such as train[:10000]");
}

// Fetches the entries of one commit.
class EntryFetcher {
 public:
  EntryFetcher(TaskContext& context, const DataOptions& options, hub::Dataset& dataset,
               Allowances& allowances)
      : context_(context), options_(options), dataset_(dataset), allowances_(allowances) {}

  // Sets `failed` to the entry that an error is about.
  absl::Status FetchAll(std::vector<HubEntry>& entries, const HubEntry*& failed) {
    // All are looked up first, so that a wrong name shows before a long download.
    FileSelector selector(dataset_);
    for (HubEntry& entry : entries) {
      failed = &entry;
      ASSIGN_OR_RETURN(entry.selection, selector.Select(entry.uri, entry.key == kEvalKey));
      if (IsLazy(entry)) continue;
      RETURN_IF_ERROR(Spend(allowances_, entry.key, std::ssize(entry.selection.files) - 1));
    }
    for (HubEntry& entry : entries) {
      failed = &entry;
      entry.files.clear();
      if (!IsLazy(entry)) RETURN_IF_ERROR(dataset_.Fetch(entry.selection.files));
      RETURN_IF_ERROR(entry.uri.slice ? TakeSlice(entry) : TakeAll(entry));
      for (DataFile& file : entry.files) RETURN_IF_ERROR(Hash(file));
    }
    return absl::OkStatus();
  }

 private:
  // Whether files are fetched one by one, until they hold the slice.
  static bool IsLazy(const HubEntry& entry) {
    return entry.uri.slice && entry.uri.slice->RowsToCount() < INT64_MAX;
  }

  absl::StatusOr<DataFile> Describe(const HubEntry& entry, const std::string& name) const {
    const DatasetUri uri{.id = entry.uri.id, .revision = entry.uri.revision, .pattern = name};
    ASSIGN_OR_RETURN(const File file, File::OpenToRead(dataset_.PathOf(name)));
    ASSIGN_OR_RETURN(const int64_t size, file.Size());
    return DataFile{.path = dataset_.PathOf(name), .name = uri.text(), .size = size};
  }

  absl::Status TakeAll(HubEntry& entry) const {
    for (const std::string& name : entry.selection.files) {
      ASSIGN_OR_RETURN(entry.files.emplace_back(), Describe(entry, name));
    }
    return absl::OkStatus();
  }

  absl::Status TakeSlice(HubEntry& entry) {
    const int64_t enough = entry.uri.slice->RowsToCount();
    const auto progress = [&](int64_t, int64_t) { return Advance(); };
    // Each file, with the rows before it and through it.
    std::vector<std::tuple<DataFile, int64_t, int64_t>> counted;
    int64_t rows = 0;
    for (const std::string& name : entry.selection.files) {
      if (rows >= enough) break;
      if (IsLazy(entry)) {
        RETURN_IF_ERROR(Spend(allowances_, entry.key, counted.empty() ? 0 : 1));
        RETURN_IF_ERROR(dataset_.Fetch({name}));
      }
      ASSIGN_OR_RETURN(const DataFile file, Describe(entry, name));
      ASSIGN_OR_RETURN(const int64_t own, CountRows(file, enough - rows, options_,
                                                    context_.folder / "counted", progress));
      counted.emplace_back(file, rows, rows + own);
      rows += own;
    }
    const auto [first, end] = entry.uri.slice->Within(rows);
    if (first == end) {
      return BadInput("the slice holds no row",
                      rows < enough ? absl::StrCat(" of the split's ", rows) : "");
    }
    for (auto& [file, before, through] : counted) {
      if (through <= first || before >= end) continue;
      file.first_row = std::max<int64_t>(first - before, 0);
      file.end_row = end - before;
      entry.files.push_back(std::move(file));
    }
    return absl::OkStatus();
  }

  // A large file's blob is named by its SHA-256, so damage that it took in the cache shows too.
  absl::Status Hash(DataFile& data) const {
    ASSIGN_OR_RETURN(const File file, File::OpenToRead(data.path));
    Sha256 hash;
    std::string chunk;
    for (int64_t done = 0; done < data.size; done += std::ssize(chunk)) {
      chunk.resize(std::min(data.size - done, kMiB));
      RETURN_IF_ERROR(file.ReadAt(done, chunk.data(), std::ssize(chunk)));
      hash.Add(chunk);
      RETURN_IF_ERROR(Advance());
    }
    data.sha256 = hash.Finish();
    std::error_code ignored;
    const Path blob = std::filesystem::canonical(data.path, ignored);
    const std::string name = absl::AsciiStrToLower(blob.filename().native());
    const bool is_hash =
        name.size() == data.sha256.size() && std::ranges::all_of(name, absl::ascii_isxdigit);
    if (!is_hash || name == data.sha256) return absl::OkStatus();
    return BadInput("the worker's copy of ", data.name, " is damaged; remove ", blob.native(),
                    ", and it is downloaded again");
  }

  absl::Status Advance() const {
    context_.watchdog.Advance();
    return context_.CheckStop();
  }

  TaskContext& context_;
  const DataOptions& options_;
  hub::Dataset& dataset_;
  Allowances& allowances_;
};

// `entries` have one dataset and one revision.
absl::Status FetchDataset(TaskContext& context, const DataOptions& data_options, hub::Lease& lease,
                          std::vector<HubEntry>& entries, Allowances& allowances) {
  const DatasetUri& uri = entries.front().uri;
  FetchOptions options = context.DefaultFetchOptions();
  if (!uri.revision.empty()) options.revision = uri.revision;
  options.progress = [&, known = int64_t{0}](int64_t done, int64_t total) mutable {
    // Learning the sizes of many files is progress too.
    if (std::exchange(known, total) != total) context.watchdog.Advance();
    return context.ReportProgress(v1::PHASE_DOWNLOAD, done, total);
  };
  const Allowances before = allowances;
  const HubEntry* failed = &entries.front();
  const absl::Status status = hub::Dataset::Use(uri.id, options, lease, [&](hub::Dataset& dataset) {
    allowances = before;
    return EntryFetcher(context, data_options, dataset, allowances).FetchAll(entries, failed);
  });
  context.watchdog.Excuse(absl::ZeroDuration());
  return At(absl::StrCat(failed->key, ": ", *failed->text), status);
}

// Where the spec has each entry of a key.
std::vector<std::string*> EntriesOf(v1::DataSpec& data, bool of_eval) {
  std::vector<std::string*> texts;
  for (std::string& text : *(of_eval ? data.mutable_eval_files() : data.mutable_train_files())) {
    texts.push_back(&text);
  }
  if (texts.empty() && (of_eval ? data.has_eval() : data.has_train())) {
    texts.push_back(of_eval ? data.mutable_eval() : data.mutable_train());
  }
  return texts;
}

}  // namespace

absl::StatusOr<HubRows> FetchHubRows(TaskContext& context, const DataOptions& options,
                                     v1::PreparedJob& job) {
  v1::DataSpec& data = *job.mutable_spec()->mutable_data();
  // By id and revision. The hub ignores the letter case of an id.
  std::map<std::pair<std::string, std::string>, std::vector<HubEntry>> datasets;
  Allowances allowances;
  for (const std::string key : {"data.train", kEvalKey}) {
    const std::vector<std::string*> texts = EntriesOf(data, key == kEvalKey);
    allowances[key] = LimitOf(key) - std::ssize(texts);
    for (std::string* text : texts) {
      if (!IsHubUri(*text)) continue;
      ASSIGN_OR_RETURN(const DatasetUri uri, DatasetUri::Parse(*text));
      datasets[{absl::AsciiStrToLower(uri.id), uri.revision.empty() ? "main" : uri.revision}]
          .push_back({key, text, uri});
    }
  }
  if (datasets.empty()) return HubRows();

  ASSIGN_OR_RETURN(const auto lease, hub::Lease::Take(context.DefaultFetchOptions().log));
  HubRows rows{.lease = lease};
  for (auto& [name, entries] : datasets) {
    RETURN_IF_ERROR(FetchDataset(context, options, *lease, entries, allowances));
    for (HubEntry& entry : entries) {
      *entry.text = entry.selection.pinned.text();
      rows.files[*entry.text] = std::move(entry.files);
      const std::string& warning = entry.selection.warning;
      if (!warning.empty() && std::ranges::count(job.warnings(), warning) == 0) {
        job.add_warnings(warning);
      }
    }
  }
  if (!data.train_files().empty()) data.set_train(data.train_files(0));
  if (!data.eval_files().empty()) data.set_eval(data.eval_files(0));
  return rows;
}

}  // namespace traind::agent
