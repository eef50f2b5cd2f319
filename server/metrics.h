#ifndef TRAIND_SERVER_METRICS_H_
#define TRAIND_SERVER_METRICS_H_

#include "common/daemon/metrics_endpoint.h"
#include "server/service.h"

namespace traind::server {

void Measure(Service& service, Scrape& scrape);

}  // namespace traind::server

#endif  // TRAIND_SERVER_METRICS_H_
