#include "server/cluster/rendezvous.h"

#include "absl/strings/str_cat.h"

namespace traind::server {

absl::StatusOr<std::vector<std::string>> Rendezvous::Exchange(int rank, int64_t round,
                                                              const std::string& bytes,
                                                              absl::Duration timeout) {
  absl::MutexLock lock(mutex_);
  if (rank < 0 || rank >= ranks_ || round < 0 || round > open_round_) {
    return absl::OutOfRangeError(absl::StrCat("rank ", rank, " cannot join round ", round));
  }
  if (round == open_round_) given_.emplace(rank, bytes);
  if (std::ssize(given_) == ranks_) {
    last_round_.clear();
    for (auto& [giver, given] : given_) last_round_.push_back(std::move(given));
    given_.clear();
    ++open_round_;
  }

  const auto settled = [&] { return open_round_ > round || aborted_; };
  mutex_.AwaitWithTimeout(absl::Condition(&settled), timeout);
  if (open_round_ == round + 1) return last_round_;
  if (open_round_ > round) return absl::OutOfRangeError(absl::StrCat("round ", round, " is over"));
  if (aborted_) return absl::AbortedError("the attempt is being stopped");
  return absl::DeadlineExceededError("some ranks have not arrived");
}

void Rendezvous::Abort() {
  absl::MutexLock lock(mutex_);
  aborted_ = true;
}

}  // namespace traind::server
