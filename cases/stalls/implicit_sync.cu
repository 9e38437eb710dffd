// A frame loop runs beside a long job on another stream, until a free makes it wait for that job.
// expect: implicit-sync severity=warning
// needs: alone
#include "harness.cuh"

__global__ void rebuild_index(unsigned long long duration) {
  unsigned long long start = nanos();
  while (nanos() - start < duration) {}
}

int main() {
  char *old_table = device_zeros<char>(4 << 20);
  cudaStream_t frames = new_stream(), background = new_stream();
  load(work, rebuild_index);
  for (int frame = 0; frame < 4000; frame++) {
    if (frame == 2200) rebuild_index<<<16, 128, 0, background>>>(450 * MILLISECOND);
    if (frame == 2500) CHECK(cudaFree(old_table));  // <- host
    work<<<16, 128, 0, frames>>>(150 * MICROSECOND);
    CHECK(cudaStreamSynchronize(frames));
  }
}
