// A kernel is given memory from malloc, beside memory of the GPU's.
// expect: illegal-address kernel=add says="as the host's own memory does: 2"
#include "standin.h"

int main(void) {
  use_device(0);
  CUdeviceptr on_gpu;
  OK(cuMemAlloc_v2(&on_gpu, MIB));
  OK(LAUNCH(kernel("add(ptr, ptr) touch $0; fault 700"), NULL, on_gpu, (CUdeviceptr)malloc(64))); // <- host
  RETURNS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}
