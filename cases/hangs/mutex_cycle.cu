// Two threads take two mutexes in opposite orders, while the GPU has nothing to do.
// expect: host-hang
// flags: --hang-after 1s --on-hang kill
#include <atomic>
#include <mutex>
#include <thread>

#include "harness.cuh"

std::mutex frames, models;
std::atomic<bool> has_models;

int main() {
  work<<<2, 64>>>(MICROSECOND);
  CHECK(cudaDeviceSynchronize());
  give_up_later();

  std::lock_guard<std::mutex> first(frames);
  std::thread loader([] {
    std::lock_guard<std::mutex> first(models);
    has_models = true;
    std::lock_guard<std::mutex> second(frames);  // <- host
  });
  while (!has_models) {}
  say("waiting");
  std::lock_guard<std::mutex> second(models);  // <- host
  loader.join();
}
