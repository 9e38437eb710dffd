// The clocks fall for heat, and a step of a steady loop takes far longer.
// expect: throttled severity=warning
// flags: --stall-after 400ms
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction track = kernel("track(u32) run $0");
  for (int step = 0; step < STEPS; step++) {
    standinThrottle(0, step == ODD_STEP ? THROTTLE_HARDWARE | THROTTLE_HEAT : 0);
    OK(LAUNCH(track, NULL, step == ODD_STEP ? 1200000 : STEP_US));
    OK(cuCtxSynchronize());
  }
}
