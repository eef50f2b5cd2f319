#ifndef TRAIND_ENGINE_CORE_SEQUENCE_TABLE_H_
#define TRAIND_ENGINE_CORE_SEQUENCE_TABLE_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "engine/stages/cached_batch.h"

namespace traind::engine {

// Decides what each of a rank's sampling passes computes, and which pages of the cache hold it. It
// touches no device.
//
// A sequence starts as a fork of the one, running or finished, that has cached the most of it. It
// shares that one's full pages and copies the last. So several samples of a prompt, prompts with
// one system prompt, and a conversation's turns are all one case. Pages are taken as sequences
// grow. When they run out, the youngest sequence goes back to wait, and is later computed again.
class SequenceTable {
 public:
  struct Pass {
    // Without its draws.
    CachedBatch cached;
    // Those whose next token the pass chooses, in order. Each then needs Append or Finish.
    std::vector<int64_t> requests;
  };

  // A `recurrent` model can fork only where a sequence's cache ends. A sequence that grows past
  // `short_length`, unless that is 0, changes all of its keys.
  SequenceTable(const CacheShape& shape, bool recurrent, int64_t short_length);

  // It forks only from a sequence of the same adapter.
  void Add(int64_t request, std::vector<int32_t> ids, int32_t adapter = 0);
  // Empty once every sequence is finished. The caller must run it.
  Pass Next();
  void Append(int64_t request, int32_t token);
  // What it has cached stays, until the room is needed.
  void Finish(int64_t request) { Stop(Running(request)); }
  // How many of its first ids a running sequence found in the cache.
  int64_t Reused(int64_t request) { return slots_[*Running(request)].sequence.reused.value_or(0); }

 private:
  struct Sequence {
    int64_t request = 0;
    std::vector<int32_t> ids;
    int32_t adapter = 0;
    std::optional<int32_t> reused;
  };
  struct Slot {
    Sequence sequence;
    int32_t cached = 0;
    std::vector<int32_t> pages;
    // Its next span ends here, for a fork.
    int32_t pause = 0;
  };
  // So many of a sequence's tokens, in a slot.
  struct Prefix {
    int32_t slot = -1, tokens = 0;
  };

  void GrowRunning();
  bool AdmitNext(CachedBatch& batch);
  // The longest prefix of `waiting` that can be forked now, and the longest that is being computed.
  std::pair<Prefix, Prefix> FindPrefixes(const Sequence& waiting) const;
  void Fork(Prefix source, CachedBatch& batch);
  void AddSpan(int32_t slot, int32_t end, Pass& pass);

  std::vector<int32_t>::iterator Running(int64_t request);
  void Stop(std::vector<int32_t>::iterator running);
  void Requeue(std::vector<int32_t>::iterator running);
  // Frees some of a finished sequence's pages, and those of `kept` last. False if there are none.
  bool Evict(Prefix kept);
  void Truncate(Slot& slot, int32_t tokens);
  void ReleasePage(int32_t page);
  int32_t TakePage();

  CacheShape shape_;
  bool recurrent_;
  int64_t short_length_;
  std::deque<Sequence> waiting_;
  std::vector<Slot> slots_;
  // Each slot is in one of these. The oldest come first.
  std::vector<int32_t> running_, idle_;
  // For each page, how many slots have it.
  std::vector<int32_t> users_;
  std::vector<int32_t> free_pages_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CORE_SEQUENCE_TABLE_H_
