#ifndef TRAIND_COMMON_RPC_DIAL_OPTIONS_H_
#define TRAIND_COMMON_RPC_DIAL_OPTIONS_H_

#include <string>

#include "common/file.h"

namespace traind {

// How to reach a coordinator that has TLS or tokens.
struct DialOptions {
  // Trusts the system's certificate authorities.
  bool tls = false;
  // Turns TLS on too, and trusts the authorities in this PEM file alone.
  Path tls_ca;
  std::string token;
  // Wins over `token`, and is read again as it changes.
  Path token_file;
  // Lets a token go in clear beyond loopback.
  bool insecure = false;

  // Reads TRAIND_TLS, TRAIND_TLS_CA, TRAIND_TOKEN and TRAIND_TOKEN_FILE.
  static DialOptions FromEnvironment();
  // Keeps those variables from this process's children. Call before any thread starts.
  static void ClearEnvironment();

  // `app` is a CLI::App.
  void AddFlags(auto& app) {
    app.add_flag("--tls", tls, "Use TLS, trusting the system's authorities; default: $TRAIND_TLS");
    app.add_option("--tls-ca", tls_ca, "Use TLS, trusting this PEM file; default: $TRAIND_TLS_CA")
        ->type_name("FILE");
    app.add_option("--token-file", token_file,
                   "Holds the token; default: $TRAIND_TOKEN_FILE, or else $TRAIND_TOKEN is it")
        ->type_name("FILE");
    app.add_flag("--insecure", insecure, "Send the token without TLS, even beyond loopback");
  }
};

}  // namespace traind

#endif  // TRAIND_COMMON_RPC_DIAL_OPTIONS_H_
