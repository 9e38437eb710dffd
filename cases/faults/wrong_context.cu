// A function or an event is used in another context than its own, or a thread has no context.
// expect: wrong-device
// build: -x c++ -cudart none -lcuda
// same-as-bare
//
// variant: function
// args: function
// variant: event
// args: event
// variant: thread
// args: thread
#include <thread>

#include "driver.h"

int main(int, char **argv) {
  new_context();
  CUfunction spin = load_spin();
  CUevent done;
  CHECK(cuEventCreate(&done, CU_EVENT_DISABLE_TIMING));
  unsigned long long brief = MICROSECOND;
  void *arguments[] = {&brief};
  CHECK(cuLaunchKernel(spin, 2, 1, 1, 64, 1, 1, 0, 0, arguments, 0));
  CHECK(cuCtxSynchronize());

  CUresult status = CUDA_SUCCESS;
  if (asked_for("thread", argv)) {
    CUdeviceptr buffer;
    std::thread([&] { status = cuMemAlloc(&buffer, 1024); }).join();  // <- host thread
  } else {
    new_context();
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    if (asked_for("event", argv)) {
      status = cuEventRecord(done, stream);  // <- host event
    } else {
      status = cuLaunchKernel(spin, 2, 1, 1, 64, 1, 1, 0, stream, arguments, 0);  // <- host function
    }
  }
  printf("status %d\n", status);
}
