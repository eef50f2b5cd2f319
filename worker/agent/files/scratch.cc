#include "worker/agent/files/scratch.h"

#include <cstdlib>

#include "common/status_macros.h"

namespace traind::agent {
namespace {

namespace fs = std::filesystem;

constexpr char kPrefix[] = "traind-scratch-";
constexpr char kLockName[] = "traind-worker.lock";

void RemoveAbandoned(const Path& parent) {
  std::error_code ignored;
  for (fs::directory_iterator entry(parent, ignored), end; entry != end; entry.increment(ignored)) {
    if (!entry->path().filename().native().starts_with(kPrefix)) continue;
    absl::StatusOr<File> lock = File::OpenToRead(entry->path() / kLockName);
    if (lock.ok() && lock->TryLock().value_or(false)) fs::remove_all(entry->path(), ignored);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Scratch>> Scratch::Create(const Path& parent) {
  RETURN_IF_ERROR(CreateFolders(parent));
  RemoveAbandoned(parent);
  std::string path = fs::absolute(parent) / absl::StrCat(kPrefix, "XXXXXX");
  if (mkdtemp(path.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot make a folder in ", parent.native()));
  }
  // The lock gets its name only once it is held, so that no other worker finds it free.
  ASSIGN_OR_RETURN(File lock, File::Create(Path(path) / "new"));
  RETURN_IF_ERROR(lock.TryLock().status());
  RETURN_IF_ERROR(lock.PublishAs(Path(path) / kLockName));
  return std::unique_ptr<Scratch>(new Scratch(path, std::move(lock)));
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace traind::agent
