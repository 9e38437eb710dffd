// A loop that never waits for the GPU sleeps four times, and that is one finding.
// expect: host-stall severity=warning says="worst of 4"
// flags: --stall-after 200ms
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction scale = kernel("scale() run 50");
  for (int step = 1; step < 4500; step++) {
    OK(LAUNCH(scale, NULL));
    usleep(step % 1000 == 0 ? 400000 : 100); // <- host
  }
  OK(cuCtxSynchronize());
}
