// No thread waits in the driver: as in JAX, a host function is to wake the main thread.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 1s --on-hang kill
#include <future>

#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}  // <- device
}

int main() {
  std::promise<void> done;
  cudaStream_t stream = new_stream();
  wait_for_flag<<<2, 64, 0, stream>>>(device_zeros<int>());  // <- host
  CHECK(cudaLaunchHostFunc(stream, [](void *done) { ((std::promise<void> *)done)->set_value(); }, &done));
  say("waiting");
  done.get_future().wait();
}
