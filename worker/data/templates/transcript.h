#ifndef TRAIND_WORKER_DATA_TEMPLATES_TRANSCRIPT_H_
#define TRAIND_WORKER_DATA_TEMPLATES_TRANSCRIPT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/data_options.h"
#include "worker/data/notes.h"
#include "worker/data/rows/messages.h"
#include "worker/data/templates/chat_template.h"

namespace traind {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

// A row as the text that the model sees.
struct Transcript {
  std::string text;
  // The parts to train on, in order.
  std::vector<ByteRange> trained;
  Notes notes;
};

// An answer starts where the prompt for it ends, so nothing that a message says can move it, and
// runs through its end-of-turn token. A template that loses part of the conversation is refused.
absl::StatusOr<Transcript> Transcribe(const ChatTemplate& chat, const Conversation& conversation,
                                      TrainOn train_on);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_TEMPLATES_TRANSCRIPT_H_
