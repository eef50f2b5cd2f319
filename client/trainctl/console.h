#ifndef TRAIND_CLIENT_TRAINCTL_CONSOLE_H_
#define TRAIND_CLIENT_TRAINCTL_CONSOLE_H_

#include <string_view>

#include "absl/status/status.h"
#include "client/terminal/screen.h"

// The process's streams and signals.
namespace traind::trainctl {

inline terminal::Screen ResultScreen() { return terminal::Screen::Of(stdout); }
// `text` is printable already.
inline void PrintResult(std::string_view text) { terminal::Write(stdout, text); }
// A line on standard error. `text` may be anyone's.
void Note(std::string_view text);

// From now on the first Ctrl-C, SIGTERM or SIGHUP is only noted. Another Ctrl-C or SIGTERM ends us.
void CatchInterrupts();
bool Interrupted();
// Lets calls run again, to tidy up after an interrupt.
void ClearInterrupt();
// An error once the user has interrupted, or results can no longer be written.
absl::Status CheckConsole();

// Prints an error, with `json` also its reason, and returns the exit code for it.
int Conclude(absl::Status status, bool json = false);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_CONSOLE_H_
