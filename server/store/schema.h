#ifndef TRAIND_SERVER_STORE_SCHEMA_H_
#define TRAIND_SERVER_STORE_SCHEMA_H_

#include "absl/status/status.h"
#include "server/store/database.h"

namespace traind::server {

// Brings a new or older database up to this program's schema, and refuses a newer one.
absl::Status Migrate(Database& database);

}  // namespace traind::server

#endif  // TRAIND_SERVER_STORE_SCHEMA_H_
