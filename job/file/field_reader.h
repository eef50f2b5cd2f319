#ifndef TRAIND_JOB_FILE_FIELD_READER_H_
#define TRAIND_JOB_FILE_FIELD_READER_H_

#include <functional>
#include <map>
#include <string>

#include "job/file/findings.h"
#include "traind/v1/job_spec.pb.h"

namespace YAML {
class Node;
}

namespace traind::job_file {

// Copies YAML nodes into a message, checking their keys and types.
class FieldReader {
 public:
  using Message = google::protobuf::Message;
  using Field = google::protobuf::FieldDescriptor;
  using PlaceOf = std::function<std::string(const YAML::Node&)>;

  FieldReader(PlaceOf place_of, Findings& findings)
      : place_of_(std::move(place_of)), findings_(findings) {}

  // `node` is a mapping; `section` is empty for the top.
  void ReadSection(const YAML::Node& node, const std::string& section, Message& message);

 private:
  // No job needs more; without a bound, YAML's aliases could blow a small file up.
  static constexpr size_t kMaxEntries = 1000;
  static constexpr size_t kMaxValueBytes = 65536;

  static bool IsText(const YAML::Node& node);

  void ReadField(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void ReadList(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void ReadLayers(const YAML::Node& node, const std::string& key, v1::LoraSpec& lora);
  void ReadDataFiles(const YAML::Node& node, const std::string& key, const Field& field,
                     Message& to);
  // Spells `load_dataset`'s arguments, as in {path: OWNER/NAME, split: train}, as one entry.
  std::string ReadDataset(const YAML::Node& node, const std::string& key);
  void ReadAxis(const YAML::Node& node, const std::string& name, const std::string& place,
                v1::SweepSpec& sweep);
  void ReadMap(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void ReadStruct(const YAML::Node& node, const std::string& key, int depth,
                  google::protobuf::Struct& to);
  void ReadValue(const YAML::Node& node, const std::string& key, int depth,
                 google::protobuf::Value& to);
  void ReadScalar(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void Refuse(const YAML::Node& node, const std::string& key, std::string_view expected);
  void RefuseDuplicate(const std::string& key, const std::string& place, const std::string& first);
  void RefuseDuplicateEntry(const YAML::Node& name, const std::string& key);

  const PlaceOf place_of_;
  Findings& findings_;
  std::map<std::string, std::string> axis_places_;
  size_t untyped_values_ = 0;
};

}  // namespace traind::job_file

#endif  // TRAIND_JOB_FILE_FIELD_READER_H_
