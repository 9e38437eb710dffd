// A frame loop leaves the GPU idle for 0.4 s: its input is late, or a logger holds its lock.
// expect: host-stall severity=warning
// needs: alone
//
// variant: input
// args: input
// variant: lock
// args: lock
#include <mutex>
#include <thread>

#include "harness.cuh"

constexpr int FRAMES = 4000, LATE_FRAME = 2500;
std::mutex log_lock;

void rotate_log() {
  std::lock_guard<std::mutex> hold(log_lock);
  usleep(400'000);
}

void send_late(int camera) {
  usleep(400'000);
  char frames[FRAMES - LATE_FRAME] = {};
  CHECK(write(camera, frames, sizeof frames) < 0);
}

int main(int, char **argv) {
  int camera[2];
  char frames[FRAMES] = {}, pixel;
  bool late_input = asked_for("input", argv);
  CHECK(pipe(camera));
  CHECK(write(camera[1], frames, late_input ? LATE_FRAME : FRAMES) < 0);

  std::thread other;
  for (int frame = 0; frame < FRAMES; frame++) {
    if (frame == LATE_FRAME) {
      other = late_input ? std::thread(send_late, camera[1]) : std::thread(rotate_log);
    }
    CHECK(read(camera[0], &pixel, 1) != 1);  // <- host input
    work<<<16, 128>>>(150 * MICROSECOND);
    CHECK(cudaDeviceSynchronize());
    std::lock_guard<std::mutex> hold(log_lock);  // <- host lock
  }
  other.join();
}
