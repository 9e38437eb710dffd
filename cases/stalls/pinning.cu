// 2 GB are pinned while a frame loop runs: by the loop itself, or by a loader that holds it up.
// expect: allocator-churn severity=warning
// needs: alone
//
// variant: in-loop
// args: in-loop
// variant: other-thread
// args: other-thread
#include <thread>

#include "harness.cuh"

void grow_staging() {
  void *staging;
  CHECK(cudaMallocHost(&staging, size_t(2) << 30));  // <- host
}

int main(int, char **argv) {
  std::thread loader;
  for (int frame = 0; frame < 2500; frame++) {
    if (frame == 1500 && asked_for("in-loop", argv)) grow_staging();
    if (frame == 1500 && asked_for("other-thread", argv)) loader = std::thread(grow_staging);
    void *scratch;
    CHECK(cudaMalloc(&scratch, 4 << 20));
    work<<<16, 128>>>(50 * MICROSECOND);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(scratch));
  }
  if (loader.joinable()) loader.join();
}
