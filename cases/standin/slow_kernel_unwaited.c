// The host queues far ahead, so a slow kernel shows only as a launch that finds the queue full.
// expect: slow-kernel kernel=integrate severity=warning
// flags: --stall-after 400ms
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction integrate = kernel("integrate(u32) run $0");
  for (int step = 0; step < 6000; step++) {
    OK(LAUNCH(integrate, NULL, step == 3000 ? 900000 : 200)); // <- host
  }
  OK(cuCtxSynchronize());
}
