// Ctrl-C comes during a wait. The program catches it, stops its kernel and goes on using the GPU.
// expect: quiet
// signal: INT after 0.5s
#include <csignal>

#include "harness.cuh"

volatile int *stop;

__global__ void search(volatile int *stop) {
  unsigned long long start = nanos();
  while (*stop == 0 && patient(start)) {}
}

int main() {
  stop = shared_flag();
  signal(SIGINT, [](int) { *stop = 1; });
  search<<<4, 64>>>(stop);
  say("ready");
  show(cudaDeviceSynchronize());
  printf("interrupted: %d\n", *stop);
  for (int i = 0; i < 100; i++) work<<<2, 64>>>(MICROSECOND);
  show(cudaDeviceSynchronize());
}
