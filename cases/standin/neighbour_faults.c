// A kernel takes long because the driver is recovering from another process's fault.
// flags: --stall-after 400ms
// variant: meanwhile
// args: meanwhile
// expect: gpu-contention certainty=likely says="Xid 43"
// variant: later
// args: later
// expect: slow-kernel kernel=filter
#include "standin.h"

int main(int argc, char **argv) {
  HOLDS(argc == 2);
  int is_later = strcmp(argv[1], "later") == 0;
  use_device(0);
  CUfunction filter = kernel("filter(u32) run $0");
  for (int step = 0; step < STEPS; step++) {
    OK(LAUNCH(filter, NULL, step == ODD_STEP ? 900000 : STEP_US)); // <- host later
    OK(cuCtxSynchronize());
    if (step == ODD_STEP && !is_later) standinXid(0, 43);
  }
  if (is_later) usleep(300000), standinXid(0, 43), usleep(300000);
}
