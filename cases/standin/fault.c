// One launch among hundreds of the same kernel faults, and the error surfaces much later.
// variant: illegal_address
// args: 700
// expect: illegal-address kernel=gather severity=error
// variant: misaligned_address
// args: 716
// expect: misaligned-address kernel=gather
// variant: illegal_instruction
// args: 715
// expect: illegal-instruction kernel=gather
// variant: device_assert
// args: 710
// expect: device-assert kernel=gather says="`row < rows` failed at kernels.cu:7"
// variant: stack_overflow
// args: 714
// expect: stack-overflow kernel=gather
// variant: launch_failure
// args: 719
// expect: launch-failure kernel=gather
// variant: never_checked
// args: 700 unchecked
// expect: illegal-address kernel=gather
#include "standin.h"

int main(int argc, char **argv) {
  int error = argc > 1 ? atoi(argv[1]) : ILLEGAL_ADDRESS;
  use_device(0);
  CUfunction gather = kernel("gather(ptr, u32) touch $0; run 50; fault $1");
  CUdeviceptr table;
  OK(cuMemAlloc_v2(&table, MIB));

  for (int i = 0; i < 150; i++) OK(LAUNCH(gather, NULL, table, 0));
  OK(LAUNCH(gather, NULL, table, error)); // <- host
  for (int i = 0; i < 150; i++) LAUNCH(gather, NULL, table, 0);
  if (argc > 2) return 0;

  RETURNS(error, cuCtxSynchronize());
  RETURNS(error, cuMemFree_v2(table));
}
