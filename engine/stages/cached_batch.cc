#include "engine/stages/cached_batch.h"

#include <cstring>

namespace traind::engine {
namespace {

static_assert(sizeof(Draw) + sizeof(CachedSpan) == 4 * kWordsPerSlot);

void MakeCopies(const CachedBatch& host, const StageList& stages, const Workspace& space,
                Device& device) {
  if (host.page_copies.empty() && host.state_copies.empty()) return;
  for (BufferId id = 0; id < std::ssize(stages.buffers); ++id) {
    const Lifetime lifetime = stages.buffers[id].lifetime;
    if (lifetime != Lifetime::kPaged && lifetime != Lifetime::kPerSequence) continue;
    const Matrix rows = space.buffer(id);
    for (const auto [from, to] :
         lifetime == Lifetime::kPaged ? host.page_copies : host.state_copies) {
      device.StartCopy(kActivationLane, rows.Rows(from, 1).data, rows.Rows(to, 1).data,
                       rows.Top(1).bytes());
    }
  }
  device.FinishCopies(kActivationLane);
}

}  // namespace

DeviceCachedBatch::DeviceCachedBatch(const CachedBatch& host, const StageList& stages,
                                     const Workspace& space, Device& device)
    : host_draws(host.draws) {
  MakeCopies(host, stages, space, device);
  std::vector<int32_t> span_of_token;
  for (int32_t index = 0; const CachedSpan& span : host.spans) {
    span_of_token.insert(span_of_token.end(), span.count, index++);
  }
  char* const table = static_cast<char*>(space.sampling_table().data);
  std::vector<char> staged;
  const auto place = [&]<typename T>(const std::vector<T>& values) {
    const size_t offset = staged.size();
    staged.resize(offset + sizeof(T) * values.size());
    std::memcpy(&staged[offset], values.data(), staged.size() - offset);
    return reinterpret_cast<T*>(table + offset);
  };
  // First, for their alignment.
  draws = place(host.draws);
  spans = {host.spans, place(host.spans), host.pages, place(host.pages),
           Matrix::Dense(place(span_of_token), DType::kI32, 1, std::ssize(span_of_token))};
  device.Upload(staged.data(), table, std::ssize(staged));
}

}  // namespace traind::engine
