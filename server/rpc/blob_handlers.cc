#include <algorithm>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "server/rpc/handlers.h"
#include "traind/v1/blob_service.grpc.pb.h"

namespace traind::server {
namespace {

using Reader = grpc::ServerReader<v1::UploadBlobRequest>;
using Writer = grpc::ServerWriter<v1::DownloadBlobResponse>;

absl::Status Receive(BlobStore& blobs, Reader& reader) {
  v1::UploadBlobRequest request;
  if (!reader.Read(&request)) return absl::AbortedError("the upload ended before it began");
  ASSIGN_OR_RETURN(BlobUpload upload,
                   blobs.StartUpload(request.sha256(), request.size(), request.offset()));
  do {
    RETURN_IF_ERROR(upload.Append(request.data()));
  } while (reader.Read(&request));
  return upload.Finish();
}

absl::Status Send(const BlobStore& blobs, const v1::DownloadBlobRequest& request, Writer& writer) {
  ASSIGN_OR_RETURN(const File file, blobs.Read(request.sha256()));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  if (request.offset() < 0 || request.offset() > size) {
    return absl::OutOfRangeError(absl::StrCat("the blob has ", size, " bytes"));
  }
  v1::DownloadBlobResponse response;
  for (int64_t done = request.offset(); done < size; done += kMiB) {
    std::string& data = *response.mutable_data();
    data.resize(std::min(kMiB, size - done));
    RETURN_IF_ERROR(file.ReadAt(done, data.data(), std::ssize(data)));
    if (!writer.Write(response)) return absl::UnavailableError("the download broke off");
  }
  return absl::OkStatus();
}

class BlobHandlers : public v1::BlobService::Service {
 public:
  explicit BlobHandlers(BlobStore& blobs) : blobs_(blobs) {}

  grpc::Status StatBlob(grpc::ServerContext*, const v1::StatBlobRequest* request,
                        v1::StatBlobResponse* response) override {
    return Reply(blobs_.Stat(request->sha256()), response);
  }

  grpc::Status UploadBlob(grpc::ServerContext*, Reader* reader, v1::UploadBlobResponse*) override {
    return ToGrpc(Receive(blobs_, *reader));
  }

  grpc::Status DownloadBlob(grpc::ServerContext*, const v1::DownloadBlobRequest* request,
                            Writer* writer) override {
    return ToGrpc(Send(blobs_, *request, *writer));
  }

 private:
  BlobStore& blobs_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeBlobHandlers(BlobStore& blobs) {
  return std::make_unique<BlobHandlers>(blobs);
}

}  // namespace traind::server
