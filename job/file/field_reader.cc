#include "job/file/field_reader.h"

#include <utf8_validity.h>
#include <yaml-cpp/yaml.h>

#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "job/file/key_advice.h"
#include "job/spec/job_spec.h"

namespace traind::job_file {
namespace {

std::string Describe(const YAML::Node& node) {
  if (node.IsScalar()) return Quote(node.Scalar());
  if (node.IsNull()) return "nothing";
  if (node.size() == 0) return "an empty list";
  return node.IsSequence() ? "a list" : "a section of keys";
}

std::optional<double> ParseNumber(const YAML::Node& node) {
  double value = 0;
  if (absl::SimpleAtod(absl::StrReplaceAll(node.Scalar(), {{"_", ""}}), &value)) return value;
  return std::nullopt;
}

// Takes 1_000 and 1e3 too.
std::optional<int64_t> ParseInteger(const YAML::Node& node) {
  if (int64_t value = 0; absl::SimpleAtoi(node.Scalar(), &value)) return value;
  const std::optional<double> value = ParseNumber(node);
  if (!value || !(std::abs(*value) < 0x1p53) || std::trunc(*value) != *value) return std::nullopt;
  return static_cast<int64_t>(*value);
}

bool RemoveEntry(const std::string& name, const FieldReader::Field& map,
                 FieldReader::Message& from) {
  const google::protobuf::Reflection& reflection = *from.GetReflection();
  const int size = reflection.FieldSize(from, &map);
  for (int index = 0; index < size; ++index) {
    const FieldReader::Message& pair = reflection.GetRepeatedMessage(from, &map, index);
    if (pair.GetReflection()->GetString(pair, map.message_type()->map_key()) != name) continue;
    reflection.SwapElements(&from, &map, index, size - 1);
    reflection.RemoveLast(&from, &map);
    return true;
  }
  return false;
}

}  // namespace

bool FieldReader::IsText(const YAML::Node& node) {
  return node.IsScalar() && node.Scalar().size() <= kMaxValueBytes &&
         utf8_range::IsStructurallyValid(node.Scalar());
}

void FieldReader::ReadSection(const YAML::Node& node, const std::string& section,
                              Message& message) {
  std::map<std::string, std::string> seen;
  size_t entries = 0;
  for (const auto& entry : node) {
    const std::string name = entry.first.Scalar().substr(0, kMaxValueBytes);
    const std::string key = section.empty() ? name : absl::StrCat(section, ".", name);
    const std::string place = place_of_(entry.first);
    const Field* field = FindKey(*message.GetDescriptor(), name);
    auto* sweep = google::protobuf::DynamicCastMessage<v1::SweepSpec>(&message);
    if (field == nullptr && sweep != nullptr) {
      ReadAxis(entry.second, name, place, *sweep);
    } else if (field == nullptr) {
      findings_.AddAt(place,
                      absl::StrCat("unknown key ", Quote(key), "; ", AdviseOnKey(section, name)));
    } else if (const auto [first, fresh] = seen.emplace(name, place); !fresh) {
      RefuseDuplicate(key, place, first->second);
    } else {
      findings_.Locate(key, place);
      ReadField(entry.second, key, *field, message);
    }
    if (++entries == kMaxEntries) return;
  }
}

void FieldReader::ReadField(const YAML::Node& node, const std::string& key, const Field& field,
                            Message& to) {
  if (SettingOf(field).format() == v1::Setting::FORMAT_FILES) {
    return ReadDataFiles(node, key, field, to);
  }
  if (node.IsNull()) return to.GetReflection()->ClearField(&to, &field);
  if (field.is_map()) return ReadMap(node, key, field, to);
  if (field.full_name() == "traind.v1.LoraSpec.layers") {
    return ReadLayers(node, key, google::protobuf::DynamicCastMessage<v1::LoraSpec>(to));
  }
  if (field.is_repeated()) return ReadList(node, key, field, to);
  if (field.message_type() == nullptr) return ReadScalar(node, key, field, to);
  if (field.message_type() == google::protobuf::Struct::descriptor()) {
    Message& mapping = *to.GetReflection()->MutableMessage(&to, &field);
    return ReadStruct(node, key, 0,
                      google::protobuf::DynamicCastMessage<google::protobuf::Struct>(mapping));
  }
  if (node.IsMap()) return ReadSection(node, key, *to.GetReflection()->MutableMessage(&to, &field));
  const std::string example = key == "sweep"
                                  ? "lora.r: [8, 32]"
                                  : absl::StrCat(field.message_type()->field(0)->name(), ": VALUE");
  Refuse(node, key, absl::StrCat("a section, with keys such as `", example, "` indented under it"));
}

void FieldReader::ReadList(const YAML::Node& node, const std::string& key, const Field& field,
                           Message& to) {
  std::vector<std::string> names;
  if (IsText(node) && SettingOf(field).format() == v1::Setting::FORMAT_PROSE) {
    names = {node.Scalar()};
  } else if (IsText(node)) {
    names = absl::StrSplit(node.Scalar(), absl::ByAnyChar(", "), absl::SkipEmpty());
  } else if (node.IsSequence() && node.size() <= kMaxEntries) {
    for (const YAML::Node& item : node) {
      if (!IsText(item)) return Refuse(item, key, "a list of names");
      names.push_back(item.Scalar());
    }
  }
  if (names.empty()) {
    return Refuse(node, key, absl::StrCat("a name or a list of 1 to ", kMaxEntries, " names"));
  }
  to.GetReflection()->ClearField(&to, &field);
  for (const std::string& name : names) to.GetReflection()->AddString(&to, &field, name);
}

void FieldReader::ReadLayers(const YAML::Node& node, const std::string& key, v1::LoraSpec& lora) {
  v1::LoraSpec written;
  ReadList(node, key, *v1::LoraSpec::descriptor()->FindFieldByName("target_modules"), written);
  const int most = LimitOf("lora.layers");
  std::set<int> layers;
  for (const std::string& text : written.target_modules()) {
    const std::vector<std::string_view> ends = absl::StrSplit(text, absl::MaxSplits('-', 1));
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last) ||
        first > last || last > most) {
      return Refuse(YAML::Node(text), key,
                    absl::StrCat("a list of layers from 0 to ", most,
                                 " or of ranges, such as [0, 1, 28-31]"));
    }
    for (int layer = first; layer <= last; ++layer) layers.insert(layer);
  }
  lora.mutable_layers()->Assign(layers.begin(), layers.end());
}

void FieldReader::ReadMap(const YAML::Node& node, const std::string& key, const Field& field,
                          Message& to) {
  if (!node.IsMap() || node.size() > kMaxEntries) {
    return Refuse(node, key, "a short mapping, such as {NAME: VALUE}");
  }
  std::set<std::string> seen;
  for (const auto& entry : node) {
    if (!IsText(entry.first)) return Refuse(entry.first, key, "a mapping with names for keys");
    if (!seen.insert(entry.first.Scalar()).second) return RefuseDuplicateEntry(entry.first, key);
    // A null only removes an entry, since a slip such as {gpu=h100} has no value either.
    if (RemoveEntry(entry.first.Scalar(), field, to) && entry.second.IsNull()) continue;
    if (std::cmp_greater_equal(to.GetReflection()->FieldSize(to, &field), kMaxEntries)) {
      return Refuse(node, key, "a short mapping, also with what --set adds to it");
    }
    if (!IsText(entry.second)) {
      return Refuse(
          entry.second, key,
          absl::StrCat("a mapping with one value for ", Quote(entry.first.Scalar()),
                       ", as in {NAME: VALUE}, with quotes around a value that holds a comma"));
    }
    Message& pair = *to.GetReflection()->AddMessage(&to, &field);
    pair.GetReflection()->SetString(&pair, field.message_type()->map_key(), entry.first.Scalar());
    pair.GetReflection()->SetString(&pair, field.message_type()->map_value(),
                                    entry.second.Scalar());
  }
}

void FieldReader::ReadScalar(const YAML::Node& node, const std::string& key, const Field& field,
                             Message& to) {
  const google::protobuf::Reflection& reflection = *to.GetReflection();
  switch (field.cpp_type()) {
    case Field::CPPTYPE_BOOL:
      if (bool value = false; YAML::convert<bool>::decode(node, value)) {
        return reflection.SetBool(&to, &field, value);
      }
      return Refuse(node, key, "true or false");
    case Field::CPPTYPE_DOUBLE:
      if (const auto value = ParseNumber(node)) return reflection.SetDouble(&to, &field, *value);
      return Refuse(node, key, "a number, such as 0.5 or 2e-4");
    case Field::CPPTYPE_INT64:
      if (const auto value = ParseInteger(node)) return reflection.SetInt64(&to, &field, *value);
      return Refuse(node, key, "a whole number of at most 18 digits");
    case Field::CPPTYPE_INT32:
      if (const auto value = ParseInteger(node); value && std::in_range<int32_t>(*value)) {
        return reflection.SetInt32(&to, &field, static_cast<int32_t>(*value));
      }
      return Refuse(node, key, "a whole number of at most 9 digits");
    default:
      if (IsText(node)) return reflection.SetString(&to, &field, node.Scalar());
      if (node.IsMap() && !SettingOf(field).example().empty()) {
        return Refuse(node, key, "text in quotes, as in " + SettingOf(field).example());
      }
      return Refuse(node, key,
                    node.IsScalar()
                        ? absl::StrCat("UTF-8 text of at most ", kMaxValueBytes, " bytes")
                        : "a single value");
  }
}

void FieldReader::Refuse(const YAML::Node& node, const std::string& key,
                         std::string_view expected) {
  findings_.Add(key, absl::StrCat("must be ", expected, ", not ", Describe(node)));
}

void FieldReader::RefuseDuplicate(const std::string& key, const std::string& place,
                                  const std::string& first) {
  findings_.AddAt(place,
                  absl::StrCat(key, " is a duplicate of the key at ", first, "; keep one of them"));
}

void FieldReader::RefuseDuplicateEntry(const YAML::Node& name, const std::string& key) {
  findings_.AddAt(place_of_(name), absl::StrCat(key, " has a duplicate key ", Quote(name.Scalar()),
                                                "; keep one of them"));
}

}  // namespace traind::job_file
