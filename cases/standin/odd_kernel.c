// A long kernel turns up once in a steady loop. What is to blame depends on who waits for it.
// flags: --stall-after 400ms
// variant: freed_beside
// args: freed_beside
// expect: implicit-sync severity=warning
// variant: awaited
// args: awaited
// expect: slow-kernel kernel=rebuild_map severity=note
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction track = kernel("track(u32) run $0"), rebuild = kernel("rebuild_map() run 900000");
  CUstream frames = new_stream(), background = new_stream();
  CUdeviceptr old_map;
  OK(cuMemAlloc_v2(&old_map, MIB));
  for (int step = 0; step < STEPS; step++) {
    if (step == ODD_STEP && VARIANT("freed_beside")) {
      OK(LAUNCH(track, background, 900000));
      OK(cuMemFree_v2(old_map)); // <- host freed_beside
    }
    if (step == ODD_STEP && VARIANT("awaited")) OK(LAUNCH(rebuild, frames)); // <- host awaited
    OK(LAUNCH(track, frames, STEP_US));
    OK(cuStreamSynchronize(frames));
  }
}
