#ifndef TRAIND_CLIENT_VIEWS_JSON_H_
#define TRAIND_CLIENT_VIEWS_JSON_H_

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace google::protobuf {
class Message;
}

namespace traind::views {

// What --json prints, in the manner of MessageJson.
class JsonObject {
 public:
  JsonObject();
  explicit JsonObject(const google::protobuf::Message& message);
  explicit JsonObject(const nlohmann::ordered_json& object);
  JsonObject(JsonObject&&) noexcept;
  ~JsonObject();

  JsonObject& Set(const std::string& key, const std::string& value);
  JsonObject& Set(const std::string& key, int64_t value);
  JsonObject& Set(const std::string& key, float value);
  JsonObject& Set(const std::string& key, const std::vector<JsonObject>& values);

  // One line of ASCII, with its line break.
  std::string Line() const;
  static std::string ArrayLine(const std::vector<JsonObject>& objects);

 private:
  static nlohmann::ordered_json Array(const std::vector<JsonObject>& objects);

  std::unique_ptr<nlohmann::ordered_json> json_;
};

template <typename Messages>
std::vector<JsonObject> JsonObjects(const Messages& messages) {
  return std::vector<JsonObject>(messages.begin(), messages.end());
}

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_JSON_H_
