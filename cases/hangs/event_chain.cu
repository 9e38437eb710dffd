// The host waits for the last of three streams, which events chain to an endless kernel.
// An older, endless kernel on a fourth stream holds nobody up.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 1s --on-hang kill
#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}  // <- device
}

int main() {
  int *flag = device_zeros<int>();
  cudaStream_t service = new_stream(), stages[] = {new_stream(), new_stream(), new_stream()};
  cudaEvent_t done[2];
  for (auto &event : done) CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  load(work, wait_for_flag);

  work<<<1, 64, 0, service>>>(PATIENCE);
  wait_for_flag<<<2, 64, 0, stages[0]>>>(flag);  // <- host
  for (int stage = 1; stage < 3; stage++) {
    CHECK(cudaEventRecord(done[stage - 1], stages[stage - 1]));
    CHECK(cudaStreamWaitEvent(stages[stage], done[stage - 1]));
    work<<<2, 64, 0, stages[stage]>>>(MICROSECOND);
  }
  say("waiting");
  CHECK(cudaStreamSynchronize(stages[2]));
}
