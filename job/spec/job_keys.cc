#include "job/spec/job_keys.h"

#include <algorithm>

#include "absl/log/absl_check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"

namespace traind {
namespace {

using google::protobuf::Message;
using google::protobuf::TextFormat;

JobKey Declare(const JobKey::Field* section, const JobKey::Field& field) {
  JobKey key{.name = std::string(field.name()), .section = section, .field = &field};
  if (section != nullptr) {
    key.name = absl::StrCat(section->name(), ".", key.name);
    key.setting.set_sweep(SettingOf(*section).sweep());
  }
  key.setting.MergeFrom(SettingOf(field));
  if (key.setting.format() == v1::Setting::FORMAT_FILES) {
    key.files = field.containing_type()->FindFieldByName(absl::StrCat(field.name(), "_files"));
  }
  key.choices = absl::StrSplit(key.setting.choices(), ", ", absl::SkipEmpty());
  if (const std::string& range = key.setting.range(); !range.empty()) {
    const std::pair<std::string, std::string> ends =
        absl::StrSplit(range.substr(1, range.size() - 2), ", ");
    ABSL_CHECK(absl::SimpleAtod(ends.first, &key.low) && absl::SimpleAtod(ends.second, &key.high))
        << key.name << " has a malformed range";
  }
  return key;
}

void DeclareAll(const JobKey::Field* section, std::vector<JobKey>& keys) {
  const auto& type = section == nullptr ? *v1::JobSpec::descriptor() : *section->message_type();
  for (int index = 0; index < type.field_count(); ++index) {
    const JobKey::Field& field = *type.field(index);
    if (SettingOf(field).internal()) continue;
    if (section == nullptr && field.message_type() != nullptr && !field.is_map()) {
      DeclareAll(&field, keys);
    } else {
      keys.push_back(Declare(section, field));
    }
  }
}

// `index` is -1 for a field that is no list.
std::string TextAt(const Message& message, const JobKey::Field* field, int index) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (field->is_map()) {
    return TextAt(reflection.GetRepeatedMessage(message, field, index),
                  field->message_type()->map_value(), -1);
  }
  if (field->cpp_type() == JobKey::Field::CPPTYPE_STRING) {
    return index < 0 ? reflection.GetString(message, field)
                     : reflection.GetRepeatedString(message, field, index);
  }
  std::string text;
  TextFormat::PrintFieldValueToString(message, field, index, &text);
  return text;
}

}  // namespace

std::vector<std::string> JobKey::TextsIn(const v1::JobSpec& spec) const {
  const Message& keys = SectionIn(spec);
  const google::protobuf::Reflection& reflection = *keys.GetReflection();
  const Field* from = files != nullptr && reflection.FieldSize(keys, files) > 0 ? files : field;
  std::vector<std::string> texts;
  if (from->is_repeated()) {
    for (int index = 0; index < reflection.FieldSize(keys, from); ++index) {
      texts.push_back(TextAt(keys, from, index));
    }
  } else if (from->message_type() == nullptr && reflection.HasField(keys, from)) {
    texts.push_back(TextAt(keys, from, -1));
  }
  return texts;
}

void JobKey::Set(const std::string& text, v1::JobSpec& spec) const {
  Message& keys = MutableSectionIn(spec);
  if (field->cpp_type() != Field::CPPTYPE_STRING) {
    ABSL_CHECK(TextFormat::ParseFieldValueFromString(text, field, &keys)) << name << ": " << text;
  } else if (field->is_repeated()) {
    keys.GetReflection()->AddString(&keys, field, text);
  } else {
    keys.GetReflection()->SetString(&keys, field, text);
  }
}

void JobKey::Clear(v1::JobSpec& spec) const {
  Message& keys = MutableSectionIn(spec);
  keys.GetReflection()->ClearField(&keys, field);
  if (files != nullptr) keys.GetReflection()->ClearField(&keys, files);
}

const Message& JobKey::SectionIn(const v1::JobSpec& spec) const {
  return section == nullptr ? spec : v1::JobSpec::GetReflection()->GetMessage(spec, section);
}

Message& JobKey::MutableSectionIn(v1::JobSpec& spec) const {
  return section == nullptr ? spec : *v1::JobSpec::GetReflection()->MutableMessage(&spec, section);
}

const std::vector<JobKey>& JobKeys() {
  static const std::vector<JobKey>* const keys = [] {
    auto* declared = new std::vector<JobKey>;
    DeclareAll(nullptr, *declared);
    return declared;
  }();
  return *keys;
}

const JobKey* FindJobKey(std::string_view name) {
  const auto key = std::ranges::find(JobKeys(), name, &JobKey::name);
  return key == JobKeys().end() ? nullptr : &*key;
}

const JobKey& KeyNamed(std::string_view name) {
  const JobKey* key = FindJobKey(name);
  ABSL_CHECK(key != nullptr) << "a job has no key " << name;
  return *key;
}

int LimitOf(std::string_view name) {
  const JobKey& key = KeyNamed(name);
  return key.setting.has_max_items() ? key.setting.max_items() : static_cast<int>(key.high);
}

}  // namespace traind
