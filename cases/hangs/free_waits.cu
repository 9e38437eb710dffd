// The host would release a kernel just after a free, but the free waits for that kernel.
// expect: implicit-sync-hang kernel=wait_for_flag
// flags: --hang-after 1s --on-hang kill
#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}
}

int main() {
  volatile int *flag = shared_flag();
  char *scratch = device_zeros<char>(4 << 20);
  cudaStream_t stream = new_stream();

  wait_for_flag<<<2, 64, 0, stream>>>(flag);
  say("waiting");
  CHECK(cudaFree(scratch));  // <- host
  *flag = 1;
  CHECK(cudaStreamSynchronize(stream));
}
