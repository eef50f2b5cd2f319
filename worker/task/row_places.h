#ifndef TRAIND_WORKER_TASK_ROW_PLACES_H_
#define TRAIND_WORKER_TASK_ROW_PLACES_H_

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>

#include <fstream>
#include <span>
#include <sstream>

#include "common/file.h"
#include "traind/v1/job.pb.h"

// The file that tells rank 0 where each evaluation row lies in the user's data.
namespace traind {

inline absl::Status WriteRowPlaces(const Path& path, std::span<const v1::RowPlace> places) {
  std::ostringstream bytes;
  for (const v1::RowPlace& place : places) {
    if (google::protobuf::util::SerializeDelimitedToOstream(place, &bytes)) continue;
    return absl::InternalError("cannot write the places of the evaluation rows");
  }
  return WriteFile(path, bytes.view());
}

class RowPlaceReader {
 public:
  explicit RowPlaceReader(const Path& path) : file_(path, std::ios::binary) {}

  // Rows must be asked for in rising order.
  absl::StatusOr<v1::RowPlace> Read(int64_t row) {
    v1::RowPlace place;
    for (; next_ <= row; ++next_) {
      place.Clear();
      if (google::protobuf::util::ParseDelimitedFromZeroCopyStream(&place, &stream_, nullptr))
        continue;
      return absl::DataLossError("cannot read the places of the evaluation rows");
    }
    return place;
  }

 private:
  std::ifstream file_;
  google::protobuf::io::IstreamInputStream stream_{&file_};
  int64_t next_ = 0;
};

}  // namespace traind

#endif  // TRAIND_WORKER_TASK_ROW_PLACES_H_
