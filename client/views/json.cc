#include "client/views/json.h"

#include <nlohmann/json.hpp>

#include "common/rpc/message_json.h"

namespace traind::views {
namespace {

using google::protobuf::Message;
using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace

JsonObject::JsonObject() : json_(std::make_unique<Json>(Json::object())) {}
JsonObject::JsonObject(const Message& message)
    : json_(std::make_unique<Json>(MessageJson(message))) {}
JsonObject::JsonObject(const Json& object) : json_(std::make_unique<Json>(object)) {}
JsonObject::JsonObject(JsonObject&&) noexcept = default;
JsonObject::~JsonObject() = default;

JsonObject& JsonObject::Set(const std::string& key, const std::string& value) {
  (*json_)[key] = value;
  return *this;
}

JsonObject& JsonObject::Set(const std::string& key, int64_t value) {
  (*json_)[key] = value;
  return *this;
}

JsonObject& JsonObject::Set(const std::string& key, float value) {
  (*json_)[key] = Widen(value);
  return *this;
}

JsonObject& JsonObject::Set(const std::string& key, const std::vector<JsonObject>& values) {
  (*json_)[key] = Array(values);
  return *this;
}

Json JsonObject::Array(const std::vector<JsonObject>& objects) {
  Json array = Json::array();
  for (const JsonObject& object : objects) array.push_back(*object.json_);
  return array;
}

std::string JsonObject::Line() const { return Dump(*json_); }

std::string JsonObject::ArrayLine(const std::vector<JsonObject>& objects) {
  return Dump(Array(objects));
}

}  // namespace traind::views
