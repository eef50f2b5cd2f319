#ifndef TRAIND_COMMON_SHA256_H_
#define TRAIND_COMMON_SHA256_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/file.h"

struct evp_md_ctx_st;

namespace traind {

// Digests are in lower-case hexadecimal.
class Sha256 {
 public:
  Sha256();
  Sha256& Add(std::string_view bytes);
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

absl::StatusOr<std::string> Sha256OfFile(const Path& path);

}  // namespace traind

#endif  // TRAIND_COMMON_SHA256_H_
