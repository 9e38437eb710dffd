// In the middle of a steady loop the process is stopped for longer than --hang-after.
// expect: quiet
// flags: --hang-after 500ms
// needs: alone
#include <sys/wait.h>

#include <csignal>

#include "harness.cuh"

int main() {
  for (int step = 0; step < 3000; step++) {
    if (step == 1500 && fork() == 0) {
      usleep(20'000);
      kill(getppid(), SIGSTOP);
      usleep(800'000);
      kill(0, SIGCONT);  // The whole job, as a shell's `fg` does.
      _exit(0);
    }
    work<<<16, 128>>>(100 * MICROSECOND);
    CHECK(cudaDeviceSynchronize());
  }
  wait(nullptr);
  say("done");
}
