// A launch breaks a limit and never starts. The program carries on, and its output is wrong.
// variant: block
// expect: bad-launch kernel=copy_bytes says=1024
// variant: registers
// args: registers
// expect: bad-launch kernel=copy_bytes says=256
// variant: shared_memory
// args: shared_memory
// expect: bad-launch kernel=copy_bytes says=shared
// variant: empty_grid
// args: empty_grid
// expect: bad-launch kernel=copy_bytes says=grid
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction copy = kernel(VARIANT("registers") ? "copy_bytes(ptr) max-threads 256; add $0"
                                                : "copy_bytes(ptr) add $0");
  CUdeviceptr copied = new_word();
  unsigned blocks = VARIANT("empty_grid") ? 0 : 1;
  unsigned threads = argc == 1 ? 50000 : 512;
  unsigned shared = VARIANT("shared_memory") ? 100000 : 0;
  cuLaunchKernel(copy, blocks, 1, 1, threads, 1, 1, shared, NULL, ARGUMENTS(copied), NULL); // <- host

  uint32_t result;
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH_v2(&result, copied, sizeof result));
  RETURNS(0, result);
}
