// A kernel runs for long on a GPU that drives a display, or on one that does not.
// variant: timeout
// args: 500
// expect: watchdog-timeout kernel=copy_bytes
// variant: risk
// args: 5000
// expect: watchdog-risk kernel=copy_bytes severity=warning
// variant: no_display
// args: 0
// expect: watchdog-risk kernel=copy_bytes severity=note
#include "standin.h"

int main(int argc, char **argv) {
  enum { KERNEL_MS = 2500 };
  int limit_ms = argc > 1 ? atoi(argv[1]) : 0;
  standinWatchdog(0, limit_ms);
  use_device(0);
  OK(LAUNCH(kernel("copy_bytes(u32) run $0"), NULL, KERNEL_MS * 1000)); // <- host
  RETURNS(limit_ms != 0 && limit_ms < KERNEL_MS ? LAUNCH_TIMEOUT : 0, cuCtxSynchronize());
}
