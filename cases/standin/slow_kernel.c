// One run of a kernel in a steady loop takes two thousand times as long as the others.
// expect: slow-kernel kernel=match_triples severity=warning
// flags: --stall-after 400ms
// variant: plain
// variant: timing
// flags: --timing
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction match = kernel("match_triples(u32) run $0");
  for (int step = 0; step < STEPS; step++) {
    OK(LAUNCH(match, NULL, step == ODD_STEP ? 900000 : STEP_US)); // <- host
    OK(cuCtxSynchronize());
  }
}
