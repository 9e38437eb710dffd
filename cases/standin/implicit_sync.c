// A free in a steady loop waits for a long background kernel that has nothing to do with it.
// expect: implicit-sync severity=warning
// flags: --stall-after 400ms
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction track = kernel("track(u32) run $0"), rebuild = kernel("rebuild_map() run 900000");
  CUstream frames = new_stream(), background = new_stream();
  CUdeviceptr old_map;
  OK(cuMemAlloc_v2(&old_map, MIB));
  for (int step = 0; step < STEPS; step++) {
    if (step == ODD_STEP) {
      OK(LAUNCH(rebuild, background));
      OK(cuMemFree_v2(old_map)); // <- host
    }
    OK(LAUNCH(track, frames, STEP_US));
    OK(cuStreamSynchronize(frames));
  }
}
