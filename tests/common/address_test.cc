#include "common/address.h"

#include "tests/support/testing.h"

namespace traind {
namespace {

TEST(AddressTest, OnlyWhatNoOtherMachineCanReachIsLoopback) {
  for (const char* address : {"127.0.0.1:1", "127.255.0.9:0", "[::1]:1", "[0:0:0:0:0:0:0:1]:1",
                              "localhost:1", "LocalHost:1", "unix:/run/traind"}) {
    EXPECT_TRUE(IsLoopback(address)) << address;
  }
  for (const char* address :
       {"", ":1", "0.0.0.0:1", "[::]:1", "128.0.0.1:1", "10.0.0.127:1", "127.0.0.1.example:1",
        "localhost.example:1", "[::1:1]:1", "127.0.0.1:1,192.0.2.1:1", "ipv4:192.0.2.1:1"}) {
    EXPECT_FALSE(IsLoopback(address)) << address;
  }
}

}  // namespace
}  // namespace traind
