#include "server/jobs/admission.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/bytes.h"
#include "common/printable.h"
#include "common/rpc/errors.h"
#include "common/status_macros.h"
#include "job/spec/adapter_files.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/job_spec.h"
#include "job/spec/s3_uri.h"

namespace traind::server {
namespace {

// A spec is copied into every task and listing.
constexpr int64_t kMaxSpecBytes = 64 * kKiB;
constexpr int64_t kBytesForEachListedFile = 512;
constexpr size_t kMaxRequestIdBytes = 128;

struct Input {
  const char* field;
  const char* key;
  bool named;
  const v1::FileRef& file;
  int64_t max_bytes = INT64_MAX;
};

absl::Status CheckInput(const Input& input, const BlobStore& blobs) {
  const bool given = !input.file.sha256().empty();
  if (given != input.named) {
    return BadInput(input.field, " must be given exactly where ", input.key, " names a file,",
                    " and no s3:// or hf:// URI");
  }
  if (!given) return absl::OkStatus();
  if (input.file.size() > input.max_bytes) {
    return BadInput(input.key, ": ", input.file.name(), " is larger than the limit of ",
                    FormatBytes(input.max_bytes));
  }
  return At(input.field, blobs.Require(input.file));
}

absl::Status CheckList(const char* field, const char* key,
                       const google::protobuf::RepeatedPtrField<std::string>& names,
                       const google::protobuf::RepeatedPtrField<v1::FileRef>& files,
                       const BlobStore& blobs) {
  if (std::ranges::count_if(names, std::not_fn(IsRemoteData)) != files.size()) {
    return BadInput(field, " must have an entry for each of ", key,
                    " that is no s3:// or hf:// URI");
  }
  for (const v1::FileRef& file : files)
    RETURN_IF_ERROR(CheckInput({field, key, true, file}, blobs));
  return absl::OkStatus();
}

}  // namespace

absl::Status Admit(const v1::JobSpec& spec, const v1::JobInputs& inputs, const BlobStore& blobs) {
  RETURN_IF_ERROR(AdmitForPlanning(spec, inputs, blobs));
  if (spec.data().has_train()) return absl::OkStatus();
  return BadInput("data.train is required: a file of rows; only validate --devices needs none");
}

absl::Status AdmitForPlanning(const v1::JobSpec& spec, const v1::JobInputs& inputs,
                              const BlobStore& blobs) {
  const v1::DataSpec& data = spec.data();
  const int listed =
      std::min(data.train_files_size() + data.eval_files_size(), 2 * LimitOf("data.train"));
  const int64_t limit = kMaxSpecBytes + listed * kBytesForEachListedFile;
  if (std::cmp_greater(spec.ByteSizeLong() + inputs.ByteSizeLong(), limit)) {
    return BadInput("the job's settings are larger than the limit of ", FormatBytes(limit));
  }
  v1::JobSpec known = spec;
  known.DiscardUnknownFields();
  if (known.ByteSizeLong() != spec.ByteSizeLong()) {
    return BadInput(
        "the job has a key that is newer than this coordinator; upgrade the coordinator, or leave "
        "the key out");
  }
  if (const std::vector<SpecProblem> problems = CheckSpec(spec); !problems.empty()) {
    return BadInput(absl::StrJoin(problems, "\n", [](std::string* out, const SpecProblem& problem) {
      absl::StrAppend(out, problem.field, " ", problem.message);
    }));
  }
  const bool continues = spec.lora().has_init_from();
  const bool refers = spec.evaluation().has_reference();
  if (refers && !continues) {
    return BadInput(
        "evaluation.reference needs an adapter to evaluate; name one in lora.init_from");
  }
  const Input expected[] = {
      {"inputs.train", "data.train",
       data.has_train() && data.train_files().empty() && !IsRemoteData(data.train()),
       inputs.train()},
      {"inputs.eval", "data.eval",
       data.has_eval() && data.eval_files().empty() && !IsRemoteData(data.eval()), inputs.eval()},
      {"inputs.chat_template", "data.template", HasTemplateFile(spec), inputs.chat_template(),
       kMiB},
      {"inputs.adapter_config", "lora.init_from", continues, inputs.adapter_config(), kMiB},
      {"inputs.adapter_weights", "lora.init_from", continues, inputs.adapter_weights()},
      {"inputs.reference_config", "evaluation.reference", refers, inputs.reference_config(), kMiB},
      {"inputs.reference_weights", "evaluation.reference", refers, inputs.reference_weights()}};
  for (const Input& input : expected) RETURN_IF_ERROR(CheckInput(input, blobs));
  for (const v1::FileRef& file : inputs.adapter_files()) {
    // A worker stores it under this name.
    if (!IsAdapterFile(file.name())) {
      return BadInput("inputs.adapter_files: ", Printable(file.name()), " is none of an adapter's ",
                      "files; name each by its path in the folder, such as chat_template.jinja");
    }
    RETURN_IF_ERROR(
        CheckInput({"inputs.adapter_files", "lora.init_from", continues, file, 128 * kMiB}, blobs));
  }
  RETURN_IF_ERROR(CheckList("inputs.train_files", "data.train_files", data.train_files(),
                            inputs.train_files(), blobs));
  return CheckList("inputs.eval_files", "data.eval_files", data.eval_files(), inputs.eval_files(),
                   blobs);
}

absl::Status CheckOutputsApart(const v1::JobSpec& spec, const v1::Job& unended) {
  if (!spec.output().has_uri() || !unended.spec().output().has_uri()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const S3Uri ours, S3Uri::Parse(spec.output().uri()));
  ASSIGN_OR_RETURN(const S3Uri theirs, S3Uri::Parse(unended.spec().output().uri()));
  if (!ours.Holds(theirs) && !theirs.Holds(ours)) return absl::OkStatus();
  return BadInput("output.uri: job ", unended.id(), ", which has not ended, writes to ",
                  theirs.text(), "; name another folder, or cancel that job");
}

absl::Status CheckQueueLimit(const std::string& owner, int64_t queued, int64_t jobs,
                             int64_t limit) {
  if (jobs > limit) {
    return BadInput("the sweep has ", jobs, " trials, and traind --max-queued-jobs is ", limit,
                    "; shorten its lists, or draw some with sweep.sample");
  }
  if (queued + jobs <= limit) return absl::OkStatus();
  const std::string excess =
      jobs == 1 ? "the limit of" : absl::StrCat("and ", jobs, " trials more would pass");
  return WithReason(v1::CALL_ERROR_QUEUE_FULL,
                    absl::ResourceExhaustedError(absl::StrCat(
                        "the queue is full: ", queued, " jobs", owner.empty() ? "" : " of " + owner,
                        " have yet to end, ", excess,
                        " traind --max-queued-jobs; try again later, or cancel some")));
}

absl::StatusOr<Request> IdentifyRequest(v1::SubmitJobRequest request) {
  const std::string& id = request.request_id();
  if (id.size() > kMaxRequestIdBytes || !std::ranges::all_of(id, absl::ascii_isprint)) {
    return BadInput("a request id may have up to ", kMaxRequestIdBytes,
                    " printable ASCII characters");
  }
  // What a file is called depends on the folder in which the caller happens to be.
  v1::JobInputs& inputs = *request.mutable_inputs();
  for (v1::FileRef* file :
       {inputs.mutable_train(), inputs.mutable_eval(), inputs.mutable_chat_template(),
        inputs.mutable_adapter_config(), inputs.mutable_adapter_weights()}) {
    file->clear_name();
  }
  // Only where they are set, so that the hashes of earlier releases' requests stay the same.
  if (inputs.has_reference_config()) inputs.mutable_reference_config()->clear_name();
  if (inputs.has_reference_weights()) inputs.mutable_reference_weights()->clear_name();
  for (auto* files : {inputs.mutable_train_files(), inputs.mutable_eval_files()}) {
    for (v1::FileRef& file : *files) file.clear_name();
  }
  // Unlike the wire format, the text format has a map's entries in order.
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(request, &text)) {
    return absl::InternalError("cannot print the request");
  }
  return Request{.id = id, .hash = Sha256().Add(text).Finish()};
}

}  // namespace traind::server
