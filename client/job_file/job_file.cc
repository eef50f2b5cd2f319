#include "client/job_file/job_file.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <utility>

#include "client/job_file/findings.h"
#include "client/job_file/yaml_spec.h"
#include "client/paths.h"
#include "common/spec/job_spec.h"
#include "common/spec/s3_uri.h"
#include "common/status_macros.h"

namespace traind::client {
namespace {

namespace fs = std::filesystem;

// Reads pipes too.
absl::StatusOr<std::string> ReadText(const Path& path) {
  std::ifstream stream(path, std::ios::binary);
  std::string text(kMaxJobFileBytes + 1, '\0');
  stream.read(text.data(), std::ssize(text));
  if (!stream.is_open() || stream.bad()) {
    return BadInput("cannot read the job file ", path.native(), ": ", std::strerror(errno));
  }
  if (stream.gcount() > kMaxJobFileBytes) {
    return BadInput(path.native(), ": a job file may be at most ", FormatBytes(kMaxJobFileBytes),
                    "; rows go in a file of their own, named by data.train");
  }
  text.resize(stream.gcount());
  // YAML allows a lone CR to end a line, which yaml-cpp does not.
  if (text.find('\n') == text.npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

// Makes the job's paths absolute, and checks that its files are there.
class PathResolver {
 public:
  PathResolver(const Path& folder, Findings& findings) : folder_(folder), findings_(findings) {}

  void Resolve(v1::JobSpec& spec) {
    ResolveModel(*spec.mutable_model()->mutable_source());
    v1::DataSpec& data = *spec.mutable_data();
    ResolveRows("data.train", data.mutable_train());
    if (data.has_eval()) ResolveRows("data.eval", data.mutable_eval());
    if (HasTemplateFile(spec)) {
      RequireFile("data.template", MakeAbsolute(data.mutable_template_()),
                  "write auto, none, or the path of a .jinja file");
    }
    if (spec.lora().has_init_from()) {
      const Path adapter = MakeAbsolute(spec.mutable_lora()->mutable_init_from());
      for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) {
        RequireFile("lora.init_from", adapter / name, "name the folder of a PEFT adapter");
      }
    }
    if (spec.output().has_dir()) MakeAbsolute(spec.mutable_output()->mutable_dir());
  }

 private:
  Path Absolute(const std::string& text) const {
    const char* home = getenv("HOME");
    const Path path = home && text.starts_with("~/") ? Path(home) / text.substr(2) : folder_ / text;
    // Past a link, ".." cannot be resolved from the text alone.
    if (std::ranges::count(path, Path("..")) == 0) return path.lexically_normal();
    std::error_code error;
    const Path real = fs::weakly_canonical(path, error);
    return error ? path : real;
  }

  Path MakeAbsolute(std::string* text) const { return *text = Absolute(*text); }

  void ResolveRows(const std::string& key, std::string* text) {
    if (!IsS3Uri(*text)) RequireFile(key, MakeAbsolute(text));
  }

  // An absolute folder need only exist on a worker.
  void ResolveModel(std::string& source) {
    if (source.starts_with('/') || IsS3Uri(source)) return;
    std::error_code ignored;
    const Path path = Absolute(source);
    const bool hub_id = std::ranges::count(source, '/') == 1 && source.find_first_of(".~") != 0 &&
                        !source.ends_with('/');
    if (fs::exists(path, ignored)) {
      source = path;
    } else if (!hub_id) {
      findings_.Add("model.source",
                    absl::StrCat("is neither a hub id (owner/name) nor a folder: ", ShownPath(path),
                                 " does not exist; relative paths start at the job file"));
    }
  }

  void RequireFile(const std::string& key, const Path& path,
                   std::string_view cure = "relative paths start at the job file") {
    std::error_code ignored;
    if (access(path.c_str(), R_OK) != 0) {
      const std::string cause = std::strerror(errno);
      findings_.Add(key, absl::StrCat("needs ", ShownPath(path), ": ", cause, "; ", cure));
    } else if (!fs::is_regular_file(path, ignored)) {
      findings_.Add(key, absl::StrCat("needs a file, and ", ShownPath(path), " is not one"));
    }
  }

  const Path& folder_;
  Findings& findings_;
};

}  // namespace

absl::StatusOr<JobFile> ReadJobFile(const Path& path, const std::vector<std::string>& overrides) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  std::error_code ignored;
  JobFile job{.folder = fs::is_regular_file(path, ignored)
                            ? fs::absolute(path, ignored).parent_path()
                            : fs::current_path(ignored)};
  Findings findings(path);
  MergeYaml(text, path, job.spec, findings);
  for (const std::string& assignment : overrides) MergeOverride(assignment, job.spec, findings);
  if (std::cmp_greater(job.spec.ByteSizeLong(), kMaxJobFileBytes)) {
    findings.AddAt(path, absl::StrCat("a job may be at most ", FormatBytes(kMaxJobFileBytes),
                                      " with its aliases written out; shorten its lists"));
  }
  // Each stage stops first, since its faults would echo in the next.
  RETURN_IF_ERROR(findings.status());
  for (const SpecProblem& problem : CheckSpec(job.spec))
    findings.Add(problem.field, problem.message);
  RETURN_IF_ERROR(findings.status());
  PathResolver(job.folder, findings).Resolve(job.spec);
  RETURN_IF_ERROR(findings.status());
  return job;
}

}  // namespace traind::client
