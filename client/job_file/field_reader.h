#ifndef TRAIND_CLIENT_JOB_FILE_FIELD_READER_H_
#define TRAIND_CLIENT_JOB_FILE_FIELD_READER_H_

#include <functional>
#include <string>

#include "client/job_file/findings.h"
#include "google/protobuf/message.h"

namespace YAML {
class Node;
}

namespace traind::client {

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
  void ReadField(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void ReadList(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void ReadMap(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void ReadScalar(const YAML::Node& node, const std::string& key, const Field& field, Message& to);
  void Refuse(const YAML::Node& node, const std::string& key, std::string_view expected);

  const PlaceOf place_of_;
  Findings& findings_;
};

}  // namespace traind::client

#endif  // TRAIND_CLIENT_JOB_FILE_FIELD_READER_H_
