// The host never blocks in the driver: it polls a stream or an event behind an endless kernel.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 1s --on-hang kill
//
// variant: stream
// args: stream
// variant: event
// args: event
#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}  // <- device
}

int main(int, char **argv) {
  int *flag = device_zeros<int>();
  cudaStream_t stream = new_stream();
  cudaEvent_t done;
  CHECK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));

  wait_for_flag<<<2, 64, 0, stream>>>(flag);  // <- host
  CHECK(cudaEventRecord(done, stream));
  say("waiting");
  if (asked_for("stream", argv)) {
    while (cudaStreamQuery(stream) == cudaErrorNotReady) {}
  } else {
    while (cudaEventQuery(done) == cudaErrorNotReady) usleep(2000);
  }
}
