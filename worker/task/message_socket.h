#ifndef TRAIND_WORKER_TASK_MESSAGE_SOCKET_H_
#define TRAIND_WORKER_TASK_MESSAGE_SOCKET_H_

#include "google/protobuf/io/zero_copy_stream_impl.h"
#include "google/protobuf/message_lite.h"
#include "google/protobuf/util/delimited_message_util.h"

namespace traind {

// Where a rank process finds its socket to the worker.
inline constexpr int kRankSocket = 3;

// Messages over a stream socket, which it closes. One thread may send while another receives. Both
// give false once the other end is gone.
class MessageSocket {
 public:
  explicit MessageSocket(int descriptor) : descriptor_(descriptor), input_(descriptor) {
    input_.SetCloseOnDelete(true);
  }

  bool Send(const google::protobuf::MessageLite& message) {
    google::protobuf::io::FileOutputStream output(descriptor_);
    return google::protobuf::util::SerializeDelimitedToZeroCopyStream(message, &output) &&
           output.Flush();
  }

  bool Receive(google::protobuf::MessageLite& message) {
    message.Clear();
    return google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &input_, nullptr);
  }

 private:
  const int descriptor_;
  google::protobuf::io::FileInputStream input_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_TASK_MESSAGE_SOCKET_H_
