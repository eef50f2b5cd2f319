#include "client/job_file/path_resolver.h"

#include <glob.h>
#include <unistd.h>
#include <utf8_validity.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/paths.h"
#include "job/spec/adapter_files.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/job_spec.h"
#include "job/spec/s3_uri.h"
#include "job/spec/template_source.h"

namespace traind::client {
namespace {

namespace fs = std::filesystem;
using job_file::Findings;
using job_file::Quote;
using Names = google::protobuf::RepeatedPtrField<std::string>;

// The files that `pattern` matches within `folder`, whose own name is taken as it stands.
std::vector<std::string> Matches(const Path& folder, const std::string& pattern) {
  const Path plain = absl::StrReplaceAll(
      folder.native(), {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  glob_t found{};
  ::glob((plain / pattern).c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> files(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  std::error_code ignored;
  std::erase_if(files, [&](const std::string& file) { return fs::is_directory(file, ignored); });
  std::ranges::sort(files);
  return files;
}

class PathResolver {
 public:
  PathResolver(const Path& folder, Findings& findings) : folder_(folder), findings_(findings) {}

  void Resolve(v1::JobSpec& spec) {
    ResolveModel(*spec.mutable_model()->mutable_source());
    v1::DataSpec& data = *spec.mutable_data();
    if (data.has_train()) {
      ResolveRows("data.train", *data.mutable_train(), *data.mutable_train_files());
    }
    if (data.has_eval()) ResolveRows("data.eval", *data.mutable_eval(), *data.mutable_eval_files());
    if (data.has_template_()) ResolveTemplate(*data.mutable_template_());
    if (spec.lora().has_init_from()) {
      const Path adapter = MakeAbsolute(spec.mutable_lora()->mutable_init_from());
      std::vector<Path> files = {adapter / "adapter_config.json", AdapterWeightsIn(adapter)};
      for (const std::string& name : ListAdapterFiles(adapter)) files.push_back(adapter / name);
      for (const Path& file : files) {
        RequireFile("lora.init_from", file,
                    "name the folder of a PEFT adapter, such as out/adapter");
      }
    }
    if (spec.output().has_dir()) MakeAbsolute(spec.mutable_output()->mutable_dir());

    for (const JobKey& key : JobKeys()) {
      if (!key.setting.path()) continue;
      for (const std::string& path : key.TextsIn(spec)) RequireText(key.name, path);
    }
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

  void ResolveRows(const std::string& key, std::string& first, Names& all) {
    if (all.empty()) *all.Add() = first;
    Names files;
    for (const std::string& name : all) {
      for (std::string& file : FilesNamedBy(key, name)) files.Add(std::move(file));
      if (files.size() > LimitOf(key)) {
        return findings_.Add(
            key, absl::StrCat("names more than ", LimitOf(key), " files; join them into fewer"));
      }
    }
    if (!files.empty()) first = files[0];
    all = files.size() > 1 ? files : Names();
  }

  // A file whose name only looks like a pattern is that file.
  std::vector<std::string> FilesNamedBy(const std::string& key, const std::string& name) {
    if (IsRemoteData(name)) return {name};
    std::error_code ignored;
    const Path path = Absolute(name);
    if (LooksLikeDatasetId(name) && !IsPresent(path) && Matches(folder_, name).empty()) {
      return {DatasetNamedBy(key, name)};
    }
    if (name.find_first_of("*?[") == name.npos || fs::exists(path, ignored)) {
      RequireFile(key, path);
      return {path};
    }
    if (absl::StrContains(name, "**")) {
      findings_.Add(key, "cannot hold **; write */ for each level of folders");
      return {};
    }
    std::vector<std::string> files =
        name.starts_with("~/") ? Matches(Absolute("~/"), name.substr(2)) : Matches(folder_, name);
    if (files.empty()) {
      findings_.Add(key, absl::StrCat("has the pattern ", Quote(name),
                                      ", which matches no file; "
                                      "relative paths start at the job file"));
    }
    for (std::string& file : files) RequireFile(key, MakeAbsolute(&file));
    return files;
  }

  static bool IsPresent(const Path& path) {
    std::error_code ignored;
    return fs::exists(fs::symlink_status(path, ignored));
  }

  // Within a folder that exists, it is more likely a mistyped path, which the hub need not see.
  std::string DatasetNamedBy(const std::string& key, const std::string& name) {
    const std::string uri = kDatasetScheme + name;
    if (IsPresent(Absolute(name.substr(0, name.find('/'))))) {
      RequireFile(key, Absolute(name),
                  "relative paths start at the job file, and the hub's dataset would be " + uri);
    } else if (const absl::Status status = DatasetUri::Parse(uri).status(); !status.ok()) {
      findings_.Add(key, std::string(status.message()));
    }
    return uri;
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

  // A file of that name comes before a built-in template, and a folder before a hub id too.
  void ResolveTemplate(std::string& setting) {
    const TemplateSource source = SourceOfTemplate(setting);
    if (source == TemplateSource::kModel || source == TemplateSource::kNone) return;
    std::error_code ignored;
    const Path path = Absolute(setting);
    if (source != TemplateSource::kBuiltIn && fs::is_directory(path, ignored)) {
      setting = path / "";
    } else if (source == TemplateSource::kFile || fs::is_regular_file(path, ignored)) {
      setting = path;
      RequireFile("data.template", path, "write " + TemplateChoices());
    }
  }

  // The API carries paths as text, and a folder's name may be any bytes.
  void RequireText(const std::string& key, const std::string& path) {
    if (utf8_range::IsStructurallyValid(path)) return;
    findings_.Add(key, absl::StrCat("leads to ", path, ", which is not UTF-8; rename that file or ",
                                    "folder, or reach it through a link"));
  }

  void RequireFile(const std::string& key, const Path& path,
                   std::string_view cure = "relative paths start at the job file") {
    std::error_code ignored;
    if (access(path.c_str(), R_OK) != 0) {
      const std::string cause = std::strerror(errno);
      findings_.Add(key, absl::StrCat("needs ", ShownPath(path), ": ", cause, "; ", cure));
    } else if (!fs::is_regular_file(path, ignored)) {
      findings_.Add(
          key, absl::StrCat("needs a file, and ", ShownPath(path), " is not one",
                            KeyNamed(key).files != nullptr
                                ? "; for a folder's files, write a pattern such as FOLDER/*.jsonl"
                                : ""));
    }
  }

  const Path& folder_;
  Findings& findings_;
};

}  // namespace

void ResolvePaths(const Path& folder, v1::JobSpec& spec, Findings& findings) {
  PathResolver(folder, findings).Resolve(spec);
}

}  // namespace traind::client
