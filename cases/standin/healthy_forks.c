// Children are forked while work is pending, and never touch CUDA.
// expect: quiet
// flags: --stall-after 2s
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction train = kernel("train(ptr) run 2000; add $0");
  CUdeviceptr steps = new_word();
  for (int worker = 0; worker < 20; worker++) {
    OK(LAUNCH(train, NULL, steps));
    pid_t child = fork();
    if (child == 0 && worker % 2) OK(execlp("true", "true", NULL));
    if (child == 0) exit(0);
    OK(exit_status_of(child));
  }
  OK(cuCtxSynchronize());
  RETURNS(20, WORD(steps));
}
