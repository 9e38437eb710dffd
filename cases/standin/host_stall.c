// The GPU sits idle while a steady loop waits for one frame of input.
// expect: host-stall severity=warning
// flags: --stall-after 400ms
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction track = kernel("track(u32) run $0");
  for (int step = 0; step < STEPS; step++) {
    if (step == ODD_STEP) OK(usleep(1000000)); // <- host
    OK(LAUNCH(track, NULL, STEP_US));
    OK(cuCtxSynchronize());
  }
}
