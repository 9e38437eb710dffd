// An allocation fails for good, because the program or another process holds the memory.
// variant: leak
// expect: out-of-memory severity=error
// variant: other_process
// args: other_process
// expect: out-of-memory says=4000001
#include "standin.h"

int main(int argc, char **argv) {
  int shared = VARIANT("other_process");
  if (shared) standinOtherProcess(0, 4000001, 7 * GIB, 0, 0);
  use_device(0);
  CUdeviceptr leaked, activations;
  for (int i = 0; !shared && i < 7; i++) OK(cuMemAlloc_v2(&leaked, GIB));
  RETURNS(OUT_OF_MEMORY, cuMemAlloc_v2(&activations, 2 * GIB)); // <- host
  return 1;
}
