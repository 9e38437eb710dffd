// Three real-time loops freeze at once, in an allocation, a 4-byte copy and a short kernel, because of
// another process. Without the canary, no blame may be certain.
// needs: alone
// timeout: 70s
//
// variant: canary
// beside: common/neighbour.cu many
// flags: --canary
// expect: gpu-contention severity=warning certainty=certain
// variant: no-canary
// beside: common/neighbour.cu many
// expect: gpu-contention certainty=likely says="--canary"
#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "harness.cuh"

constexpr int LOOPS = 3, FRAMES = 2000;
std::atomic<int> warm, finished;

// Every loop runs until all have done their frames, so each goes on after the freeze.
template <class Frame>
std::thread start_loop(const char *name, Frame frame) {
  return std::thread([=] {
    using Clock = std::chrono::steady_clock;
    cudaStream_t stream = new_stream();
    std::chrono::duration<double, std::milli> worst{};
    for (int count = 1; finished < LOOPS; count++) {
      auto start = Clock::now();
      frame(stream);
      if (warm == LOOPS) worst = std::max<decltype(worst)>(worst, Clock::now() - start);
      if (count == FRAMES / 2 && ++warm == LOOPS) say("ready");
      if (count == FRAMES) finished++;
      usleep(200);
    }
    printf("worst %s: %.1f ms\n", name, worst.count());
  });
}

int main() {
  int *total = device_zeros<int>();
  load(work);
  std::thread loops[LOOPS] = {
      start_loop("allocation", [](cudaStream_t) {
        void *scratch;
        CHECK(cudaMalloc(&scratch, 4 << 20));
        CHECK(cudaFree(scratch));
      }),
      start_loop("copy", [=](cudaStream_t stream) {
        int result;
        CHECK(cudaMemcpyAsync(&result, total, sizeof result, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
      }),
      start_loop("kernel", [](cudaStream_t stream) {
        work<<<16, 128, 0, stream>>>(20 * MICROSECOND);
        CHECK(cudaStreamSynchronize(stream));
      }),
  };
  for (auto &loop : loops) loop.join();
}
