#include "common/sha256.h"

#include <openssl/evp.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "common/status_macros.h"

namespace traind {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr);
}

Sha256& Sha256::Add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Sha256::Finish() {
  std::string digest(32, '\0');
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

absl::StatusOr<std::string> Sha256OfFile(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  Sha256 hash;
  std::string chunk;
  for (int64_t offset = 0; offset < size; offset += std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(size - offset, 1 << 20));
    RETURN_IF_ERROR(file.ReadAt(offset, chunk.data(), std::ssize(chunk)));
    hash.Add(chunk);
  }
  return hash.Finish();
}

}  // namespace traind
