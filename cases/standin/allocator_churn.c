// A steady loop allocates for every frame, and once the allocation is slow.
// expect: allocator-churn severity=warning
// flags: --stall-after 400ms
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction track = kernel("track(ptr, u32) touch $0; run $1");
  for (int step = 0; step < STEPS; step++) {
    CUdeviceptr frame;
    if (step == ODD_STEP) standinStall("cuMemAlloc", 0, 900, 0);
    OK(cuMemAlloc_v2(&frame, 8 * MIB)); // <- host
    OK(LAUNCH(track, NULL, frame, STEP_US));
    OK(cuCtxSynchronize());
    OK(cuMemFree_v2(frame));
  }
}
