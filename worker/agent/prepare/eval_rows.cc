#include "worker/agent/prepare/eval_rows.h"

#include "common/status_macros.h"
#include "worker/task/row_places.h"

namespace traind::agent {

absl::Status EvalRows::Follow(DataRequest& request) {
  const v1::PrepareTask& task = context_.task.prepare();
  if (task.preview().eval() || context_.task.spec().has_evaluation()) {
    request.on_eval_row = [this](const SourceRow& row) {
      AddPlace(row);
      return absl::OkStatus();
    };
  } else if (request.eval_fraction && !task.dry_run()) {
    ASSIGN_OR_RETURN(held_out_,
                     HeldOutWriter::Create(context_.folder, request.train,
                                           context_.task.spec().output().include_rows()));
    request.on_eval_row = [this](const SourceRow& row) { return held_out_->Add(row); };
  }
  return absl::OkStatus();
}

void EvalRows::AddPlace(const SourceRow& row) {
  const int64_t shown = context_.task.prepare().preview().max_rows();
  if (shown > 0 && std::ssize(places_) >= shown) return;
  v1::RowPlace place;
  place.set_file(row.file);
  place.set_line(row.line);
  place.set_row(row.row);
  places_.insert(places_.end(), row.pieces, place);
}

absl::Status EvalRows::Upload(v1::PreparedJob& job) {
  if (job.spec().has_evaluation()) {
    const Path path = context_.folder / "answer.places";
    RETURN_IF_ERROR(WriteRowPlaces(path, places_));
    ASSIGN_OR_RETURN(*job.mutable_answer_places(), context_.Upload(path, path.filename()));
  }
  if (!held_out_) return absl::OkStatus();
  RETURN_IF_ERROR(held_out_->Finish());
  const auto upload = [&](const char* name) -> absl::Status {
    ASSIGN_OR_RETURN(*job.add_held_out(), context_.Upload(context_.folder / name, name));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(upload(kHeldOutIndex));
  return context_.task.spec().output().include_rows() ? upload(kHeldOutRows) : absl::OkStatus();
}

}  // namespace traind::agent
