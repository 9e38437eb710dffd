// A kernel serves for the whole run, and nobody waits for it. Other work goes on beside it.
// expect: quiet
// flags: --hang-after 500ms
#include "harness.cuh"

__global__ void serve(volatile int *stop) {
  unsigned long long start = nanos();
  while (*stop == 0 && patient(start)) {}
}

int main() {
  volatile int *stop = shared_flag();
  cudaStream_t service = new_stream(), requests = new_stream();
  load(serve, work);

  serve<<<1, 32, 0, service>>>(stop);
  for (int request = 0; request < 50; request++) {
    work<<<2, 64, 0, requests>>>(10 * MICROSECOND);
    CHECK(cudaStreamSynchronize(requests));
    usleep(20'000);
  }
  *stop = 1;
  show(cudaDeviceSynchronize());
}
