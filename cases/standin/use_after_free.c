// A kernel faults on a pointer into freed memory. Once the address is reused, the free is innocent.
// variant: freed
// expect: use-after-free kernel=smooth certainty=likely
// variant: freed_in_stream
// args: in_stream
// expect: use-after-free kernel=smooth certainty=likely
// variant: reused
// args: reused
// expect: illegal-address kernel=smooth
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction smooth = kernel("smooth(u32, ptr, u32) touch $1; run 50; fault $2");
  CUdeviceptr samples, other;
  OK(VARIANT("in_stream") ? cuMemAllocAsync(&samples, MIB, NULL) : cuMemAlloc_v2(&samples, MIB));
  OK(LAUNCH(smooth, NULL, 1024, samples, 0));
  OK(VARIANT("in_stream") ? cuMemFreeAsync(samples, NULL) : cuMemFree_v2(samples));
  if (VARIANT("reused")) {
    OK(cuMemAlloc_v2(&other, MIB));
    HOLDS(other == samples);
  }
  OK(LAUNCH(smooth, NULL, 1024, samples + 4096, VARIANT("reused") ? ILLEGAL_ADDRESS : 0)); // <- host
  RETURNS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}
