#include "worker/agent/prepare/preview.h"

#include <algorithm>

#include "common/status_macros.h"
#include "job/spec/job_spec.h"
#include "model/model_files.h"
#include "model/utf8.h"
#include "plan/token_file.h"
#include "worker/data/text/text_codec.h"
#include "worker/data/text/text_folders.h"

namespace traind::agent {
namespace {

constexpr int64_t kTokensBetweenFlushes = 1 << 16;

// A token's text can depend on the tokens before it, as with a leading space or a character that
// takes several. So a span is what it adds to the decoded row.
absl::Status AddSpans(const TextCodec& codec, const Example& example, v1::PreviewRow& row) {
  const std::span<const int32_t> ids = example.ids;
  const auto trained = [&](size_t index) { return example.labels[index] != kUntrained; };
  ASSIGN_OR_RETURN(const std::string whole, codec.Decode(ids));
  size_t shown = 0;
  for (size_t end = 1; end <= ids.size(); ++end) {
    if (end < ids.size() && trained(end) == trained(end - 1)) continue;
    ASSIGN_OR_RETURN(const std::string start, codec.Decode(ids.first(end)));
    size_t edge = std::max<size_t>(shown, std::ranges::mismatch(whole, start).in1 - whole.begin());
    while (edge > shown && IsInsideCharacter(whole[edge])) --edge;
    v1::TextSpan& span = *row.add_spans();
    span.set_text(whole.substr(shown, edge - shown));
    span.set_trained(trained(end - 1));
    shown = edge;
  }
  return absl::OkStatus();
}

absl::Status ShowSide(const std::optional<TextCodec>& codec, const Example& side,
                      v1::PreviewRow& row) {
  row.mutable_input_ids()->Assign(side.ids.begin(), side.ids.end());
  row.mutable_labels()->Assign(side.labels.begin(), side.labels.end());
  return codec ? AddSpans(*codec, side, row) : absl::OkStatus();
}

}  // namespace

absl::Status SendPreview(TaskContext& context, const Path& tokens,
                         std::span<const v1::RowPlace> places, const Path& model_folder) {
  const v1::PreviewOptions& options = context.task.prepare().preview();
  ASSIGN_OR_RETURN(const TokenFile file, TokenFile::Open(tokens));
  std::optional<TextCodec> codec;
  const TextFolders folders(model_folder, context.InitialAdapterFolder());
  if (options.decode() && IsListed(folders.Find(kTokenizerFile))) {
    ASSIGN_OR_RETURN(codec, TextCodec::Open(folders));
  }
  const int64_t rows =
      options.max_rows() > 0 ? std::min(options.max_rows(), file.size()) : file.size();
  for (int64_t index = 0, unflushed = 0; index < rows; ++index) {
    RETURN_IF_ERROR(context.CheckStop());
    ASSIGN_OR_RETURN(const Example example, file.Read(index));
    v1::TaskUpdate update;
    v1::PreviewRow& row = *update.mutable_row();
    RETURN_IF_ERROR(ShowSide(codec, example, row));
    if (example.is_pair()) {
      RETURN_IF_ERROR(ShowSide(codec, example.Rejected(), *row.mutable_rejected()));
    } else if (LearnsPreferences(context.task.spec())) {
      row.set_desirable(example.desirable);
    }
    if (index < std::ssize(places)) *row.mutable_place() = places[index];
    context.outbox.Post(std::move(update));
    unflushed += std::ssize(example.ids) + std::ssize(example.rejected_ids);
    if (unflushed < kTokensBetweenFlushes) continue;
    context.outbox.Flush();
    unflushed = 0;
  }
  return absl::OkStatus();
}

}  // namespace traind::agent
