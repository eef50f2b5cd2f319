#include "common/rpc/dial_options.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"

namespace traind {
namespace {

constexpr char kTls[] = "TRAIND_TLS";
constexpr char kTlsCa[] = "TRAIND_TLS_CA";
constexpr char kToken[] = "TRAIND_TOKEN";
constexpr char kTokenFile[] = "TRAIND_TOKEN_FILE";

std::string Variable(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

}  // namespace

DialOptions DialOptions::FromEnvironment() {
  // A word that we do not know errs on the side of TLS.
  const std::string tls = absl::AsciiStrToLower(Variable(kTls));
  return {.tls = !tls.empty() && tls != "0" && tls != "false" && tls != "no" && tls != "off",
          .tls_ca = Variable(kTlsCa),
          .token = Variable(kToken),
          .token_file = Variable(kTokenFile)};
}

void DialOptions::ClearEnvironment() {
  for (const char* name : {kTls, kTlsCa, kToken, kTokenFile}) unsetenv(name);
}

}  // namespace traind
