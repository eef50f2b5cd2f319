// traind-template: runs a chat template for the process that started it, within limits.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <algorithm>

#include "worker/data/templates/template_limits.h"

// Answers requests on standard input until it ends, and calls `on_request` before each.
extern "C" void traind_template_serve(size_t max_output, void (*on_request)());

namespace {

// SIGPROF ends the process when the time is up.
void RestartClock() {
  const itimerval limit = {.it_value = {.tv_sec = traind::kMaxTemplateSeconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
}

void Lower(int resource, rlim_t most) {
  rlimit limit = {};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(limit.rlim_cur, most);
  setrlimit(resource, &limit);
}

}  // namespace

int main() {
  // Passing a limit is no crash that is worth a core file.
  prctl(PR_SET_DUMPABLE, 0);
  Lower(RLIMIT_DATA, traind::kMaxTemplateMemory);
  Lower(RLIMIT_STACK, traind::kMaxTemplateMemory / 8);
  traind_template_serve(traind::kMaxTemplateOutput, RestartClock);
}
