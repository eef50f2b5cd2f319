#include "server/service.h"

#include "common/status_macros.h"

namespace traind::server {

absl::StatusOr<std::unique_ptr<Service>> Service::Open(const Path& state_folder,
                                                       absl::Duration worker_lease) {
  auto service = std::make_unique<Service>();
  RETURN_IF_ERROR(CreateFolders(state_folder));
  ASSIGN_OR_RETURN(service->lock, File::OpenToAppend(state_folder / "traind.lock"));
  ASSIGN_OR_RETURN(const bool locked, service->lock->TryLock());
  if (!locked) {
    return absl::FailedPreconditionError(
        absl::StrCat(state_folder.native(),
                     " is in use by another traind; stop it, or use another --state-dir"));
  }
  ASSIGN_OR_RETURN(service->store, JobStore::Open(state_folder / "traind.db"));
  ASSIGN_OR_RETURN(service->blobs, BlobStore::Open(state_folder / "blobs"));
  service->journal = std::make_unique<Journal>(*service->store);
  service->cluster = std::make_unique<Cluster>(worker_lease);
  service->inspector = std::make_unique<Inspector>(*service->cluster, *service->blobs);
  ASSIGN_OR_RETURN(service->coordinator, Coordinator::Start(*service->store, *service->blobs,
                                                            *service->journal, *service->cluster));
  return service;
}

}  // namespace traind::server
