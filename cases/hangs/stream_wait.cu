// The host waits for a stream, that for an event, and that for a value which nobody writes.
// expect: stream-wait-hang
// flags: --hang-after 1s --on-hang kill
// build: -lcuda
#include <cuda.h>

#include "harness.cuh"

int main() {
  auto doorbell = (CUdeviceptr)device_zeros<int>();
  cudaStream_t receive = new_stream(), compute = new_stream();
  cudaEvent_t received;
  CHECK(cudaEventCreateWithFlags(&received, cudaEventDisableTiming));
  work<<<2, 64, 0, compute>>>(MICROSECOND);
  CHECK(cudaDeviceSynchronize());
  give_up_later();

  CHECK(cuStreamWaitValue32(receive, doorbell, 1, CU_STREAM_WAIT_VALUE_GEQ));  // <- host
  CHECK(cudaEventRecord(received, receive));
  CHECK(cudaStreamWaitEvent(compute, received));
  work<<<2, 64, 0, compute>>>(MICROSECOND);
  say("waiting");
  CHECK(cudaStreamSynchronize(compute));
}
