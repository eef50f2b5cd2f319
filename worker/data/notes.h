#ifndef TRAIND_WORKER_DATA_NOTES_H_
#define TRAIND_WORKER_DATA_NOTES_H_

#include <set>

namespace traind {

// What is worth a warning about a row. Each is counted, and named by line.
enum class Note {
  kOverlong,
  kTruncated,
  kEmptyAnswer,
  kContextDiffers,
  kThinkingTurnedOn,
  kThinkBlockMoved,
  kCallsInTurn,
  kSystemPromptDropped,
  kNoEndToken,
  kNullsDropped,
  kTied,
  kTiedByTruncation,
  kUnreadPair,
  kUnreadBadLabel,
  kPastModelContext,
};

using Notes = std::set<Note>;

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_NOTES_H_
