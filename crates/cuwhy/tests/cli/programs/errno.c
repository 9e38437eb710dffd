// Checks that errno survives driver calls: first ones, later ones, waits and failures.
#include "standin.h"
#include <errno.h>

#define KEEPS_ERRNO(call) (errno = EDOM, (void)(call), check(errno, EDOM, #call, __LINE__))

int main(void) {
  RETURNS(0, errno);
  CUcontext context;
  CUdeviceptr buffer;
  KEEPS_ERRNO(cuInit(0));
  KEEPS_ERRNO(cuDevicePrimaryCtxRetain(&context, 0));
  KEEPS_ERRNO(cuCtxSetCurrent(context));
  CUfunction work = kernel("work() run 2000");
  for (int round = 0; round < 20; round++) {
    KEEPS_ERRNO(cuMemAlloc_v2(&buffer, MIB));
    KEEPS_ERRNO(LAUNCH(work, NULL));
    KEEPS_ERRNO(cuStreamQuery(NULL));
    KEEPS_ERRNO(cuCtxSynchronize());
    KEEPS_ERRNO(LAUNCH_SHAPED(work, 1, 50000, NULL));
    KEEPS_ERRNO(cuMemFree_v2(buffer));
  }
  KEEPS_ERRNO(cuDevicePrimaryCtxReset_v2(0));
  say("kept");
}
