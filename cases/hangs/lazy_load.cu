// A consumer waits for a producer, whose first launch has to load it and waits for the consumer.
// expect: lazy-load-hang kernel=wait_for_flag
// flags: --hang-after 1s --on-hang kill
// env: CUDA_MODULE_LOADING=LAZY
#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}
}

__global__ void set_flag(volatile int *flag) { *flag = 1; }

int main() {
  int *flag = device_zeros<int>();
  cudaStream_t consumer = new_stream(), producer = new_stream();

  wait_for_flag<<<2, 64, 0, consumer>>>(flag);
  say("waiting");
  set_flag<<<1, 1, 0, producer>>>(flag);  // <- host
  CHECK(cudaDeviceSynchronize());
}
