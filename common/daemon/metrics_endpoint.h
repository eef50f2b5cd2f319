#ifndef TRAIND_COMMON_DAEMON_METRICS_ENDPOINT_H_
#define TRAIND_COMMON_DAEMON_METRICS_ENDPOINT_H_

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace prometheus {
class Collectable;
class Exposer;
class Registry;
}  // namespace prometheus

namespace traind {

// The figures of one scrape. They are read afresh each time, so no series outlives its subject.
class Scrape {
 public:
  using Labels = std::map<std::string, std::string>;

  explicit Scrape(prometheus::Registry& registry) : registry_(registry) {}

  void Gauge(const std::string& name, const std::string& help, double value,
             const Labels& labels = {});
  void Counter(const std::string& name, const std::string& help, double value,
               const Labels& labels = {});
  // `buckets` has the count up to each bound from the one before, and then the count past the last.
  void Histogram(const std::string& name, const std::string& help, std::span<const double> bounds,
                 std::span<const double> buckets, double sum, const Labels& labels);

 private:
  prometheus::Registry& registry_;
};

// The size and the room of the disk that holds `folder`, with `role` as its label.
void MeasureDisk(const std::string& role, const std::filesystem::path& folder, Scrape& scrape);

// Serves /metrics for as long as it lives.
class MetricsEndpoint {
 public:
  // An empty `address` serves nothing. `measure` is called from other threads.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(
      const std::string& address, std::function<void(Scrape&)> measure);
  ~MetricsEndpoint();

  // With the port that was bound.
  const std::string& address() const { return address_; }

 private:
  MetricsEndpoint() = default;

  std::string address_;
  std::shared_ptr<prometheus::Collectable> source_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace traind

#endif  // TRAIND_COMMON_DAEMON_METRICS_ENDPOINT_H_
