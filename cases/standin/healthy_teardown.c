// Contexts end in every way, each with work pending. The stand-in aborts if the watcher touches one.
// expect: quiet
// flags: --stall-after 2s
#include "standin.h"

static void leave_work_pending(void) {
  CUfunction work = kernel("work() run 300");
  CUstream stream = new_stream();
  for (int i = 0; i < 5; i++) OK(LAUNCH(work, i % 2 ? stream : NULL));
  OK(cuStreamDestroy_v2(stream));
}

static void check_inactive(int device) {
  unsigned flags;
  int active;
  OK(cuDevicePrimaryCtxGetState(device, &flags, &active));
  HOLDS(!active);
}

int main(void) {
  for (int round = 0; round < 40; round++) {
    int device = round % 2;
    use_device(device);
    leave_work_pending();
    OK(cuDevicePrimaryCtxReset_v2(device));
    OK(cuDevicePrimaryCtxRelease_v2(device));

    use_device(device);
    leave_work_pending();
    OK(cuDevicePrimaryCtxRelease_v2(device));
    check_inactive(device);

    CUcontext created;
    OK(cuCtxCreate_v2(&created, 0, device));
    leave_work_pending();
    OK(cuCtxDestroy_v2(created));
  }
  use_device(0);
  leave_work_pending();
}
