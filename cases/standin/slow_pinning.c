// A loader thread pins memory, and the steady loop's launch is held up meanwhile.
// expect: allocator-churn severity=warning
// flags: --stall-after 400ms
#include "standin.h"

static void *load_batch(void *unused) {
  void *batch;
  use_device(0);
  OK(cuMemHostAlloc(&batch, GIB, 0)); // <- host
  return NULL;
}

int main(void) {
  use_device(0);
  CUfunction track = kernel("track(u32) run $0");
  pthread_t loader = 0;
  for (int step = 0; step < STEPS + 500; step++) {
    if (step == ODD_STEP) {
      standinStall("cuMemHostAlloc", 0, 900, 1);
      loader = new_thread(load_batch, 0);
    }
    OK(LAUNCH(track, NULL, STEP_US));
    OK(cuCtxSynchronize());
  }
  pthread_join(loader, NULL);
}
