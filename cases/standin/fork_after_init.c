// A forked child of a process that uses CUDA tries to use it too.
// expect: fork-after-init
#include "standin.h"

int main(void) {
  use_device(0);
  OK(LAUNCH(kernel("warm_up() run 20"), NULL));
  OK(cuCtxSynchronize());
  pid_t child = fork();
  if (child == 0) {
    CUdeviceptr batch;
    RETURNS(NOT_INITIALIZED, cuMemAlloc_v2(&batch, MIB)); // <- host
    _exit(0);
  }
  OK(exit_status_of(child));
}
