// A host function needs a mutex, and the thread that holds it waits for the function's stream.
// expect: callback-hang
// flags: --hang-after 1s --on-hang kill
#include <mutex>

#include "harness.cuh"

std::mutex results_lock;
int results = 0;

void count_result(void *) {
  std::lock_guard<std::mutex> hold(results_lock);  // <- host
  results++;
}

int main() {
  cudaStream_t stream = new_stream();
  give_up_later();

  std::lock_guard<std::mutex> hold(results_lock);
  work<<<2, 64, 0, stream>>>(MICROSECOND);
  CHECK(cudaLaunchHostFunc(stream, count_result, nullptr));
  say("waiting");
  CHECK(cudaStreamSynchronize(stream));
}
