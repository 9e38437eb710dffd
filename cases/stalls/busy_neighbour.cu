// Another process runs a long kernel, so for a while every frame has to wait for its time slice.
// expect: gpu-contention severity=warning
// flags: --canary
// beside: common/neighbour.cu one
// needs: alone
#include "harness.cuh"

int main() {
  load(work);
  for (int frame = 0; frame < 9000; frame++) {
    if (frame == 6000) say("ready");
    work<<<16, 128>>>(20 * MICROSECOND);
    CHECK(cudaDeviceSynchronize());
    usleep(200);
  }
}
