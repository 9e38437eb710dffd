// A server answers bursts of requests whose sizes differ a thousandfold, and idles between bursts.
// expect: quiet
// needs: alone
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "harness.cuh"

std::mutex queue_lock;
std::condition_variable arrival;
std::deque<int> queue;

void submit(int tokens) {
  std::lock_guard<std::mutex> hold(queue_lock);
  queue.push_back(tokens);
  arrival.notify_one();
}

int next_request() {
  std::unique_lock<std::mutex> hold(queue_lock);
  arrival.wait(hold, [] { return !queue.empty(); });
  int tokens = queue.front();
  queue.pop_front();
  return tokens;
}

void clients() {
  const int pauses_ms[] = {60, 330, 20, 180, 400, 40, 250, 0};
  const int largest[] = {40, 1500, 200, 10, 2200, 600, 90, 1300};
  for (int burst = 0; burst < 8; burst++) {
    for (int i = 0; i < 40 + 37 * burst % 90; i++) submit(i == 20 ? largest[burst] : 1 + i * i % 7);
    usleep(1000 * pauses_ms[burst]);
  }
  submit(0);
}

int main() {
  cudaStream_t stream = new_stream();
  load(work);
  std::thread network(clients);
  int answered = 0;
  while (int tokens = next_request()) {
    // A longer prompt has a larger grid, and takes longer.
    work<<<(tokens + 7) / 8, 64, 0, stream>>>(tokens * 80 * MICROSECOND);
    for (int layer = 0; layer < 4; layer++) work<<<4, 64, 0, stream>>>(10 * MICROSECOND);
    CHECK(cudaStreamSynchronize(stream));
    answered++;
  }
  network.join();
  printf("%d answers\n", answered);
}
