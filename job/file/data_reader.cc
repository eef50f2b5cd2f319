#include <yaml-cpp/yaml.h>

#include <cstring>
#include <map>

#include "absl/strings/str_cat.h"
#include "job/file/field_reader.h"
#include "job/spec/dataset_uri.h"

namespace traind::job_file {
namespace {

std::string_view AdviseOnDatasetKey(const std::string& name) {
  if (name == "config" || name == "config_name" || name == "subset") return "write name";
  if (name == "data_files" || name == "data_dir") {
    return "name files as hf://datasets/OWNER/NAME/PATTERN, or local ones by their paths alone";
  }
  if (name == "type" || name == "ds_type") {
    return "remove it: formats are recognised, and data.fields names other columns";
  }
  return "a dataset has path, name, split and revision";
}

}  // namespace

void FieldReader::ReadDataFiles(const YAML::Node& node, const std::string& key, const Field& field,
                                Message& to) {
  const google::protobuf::Reflection& reflection = *to.GetReflection();
  const Field& all = *to.GetDescriptor()->FindFieldByName(absl::StrCat(field.name(), "_files"));
  reflection.ClearField(&to, &field);
  reflection.ClearField(&to, &all);
  if (node.IsNull()) return;
  if (node.IsScalar()) return ReadScalar(node, key, field, to);
  if (node.IsMap()) return reflection.SetString(&to, &field, ReadDataset(node, key));
  if (node.size() == 0 || node.size() > kMaxEntries) {
    return Refuse(node, key, absl::StrCat("a name or a list of 1 to ", kMaxEntries, " names"));
  }
  for (const YAML::Node& item : node) {
    if (!item.IsMap() && !IsText(item)) return Refuse(item, key, "a list of names");
    reflection.AddString(&to, &all, item.IsMap() ? ReadDataset(item, key) : item.Scalar());
  }
  reflection.SetString(&to, &field, reflection.GetRepeatedString(to, &all, 0));
}

std::string FieldReader::ReadDataset(const YAML::Node& node, const std::string& key) {
  const auto refuse = [&](const std::string& message) {
    findings_.Add(key, message);
    return "";
  };
  std::map<std::string, std::string> parts;
  for (const auto& entry : node) {
    const std::string name = entry.first.Scalar().substr(0, kMaxValueBytes);
    if (name != "path" && name != "name" && name != "split" && name != "revision") {
      return refuse(absl::StrCat("has the key ", Quote(name), "; ", AdviseOnDatasetKey(name)));
    }
    if (entry.second.IsNull()) continue;
    if (!IsText(entry.second)) return refuse(absl::StrCat("must have one value for ", name));
    if (!parts.emplace(name, entry.second.Scalar()).second) {
      return refuse(absl::StrCat("has a duplicate key ", Quote(name), "; keep one of them"));
    }
  }
  if (!parts.contains("path")) {
    return refuse("must have a path, as in {path: OWNER/NAME, split: train}");
  }
  if (parts.size() == 1) return parts["path"];
  const bool has_scheme = parts["path"].starts_with(kDatasetScheme);
  const size_t scheme = std::strlen(kDatasetScheme);
  const DatasetUri whole{.id = parts["path"].substr(has_scheme ? scheme : 0)};
  if (DatasetUri::Parse(whole.text()).value_or(DatasetUri()) != whole ||
      !(has_scheme || LooksLikeDatasetId(whole.id))) {
    return refuse(
        "can have a name, a split or a revision only where its path is a hub dataset's OWNER/NAME; "
        "give a file by its path alone");
  }
  // The split keeps its slice as written, which is checked with the spec.
  const DatasetUri uri{.id = whole.id,
                       .revision = parts["revision"],
                       .config = parts["name"],
                       .split = parts["split"]};
  // Without the scheme, the client looks for a local path first.
  return uri.text().substr(has_scheme ? 0 : scheme);
}

}  // namespace traind::job_file
