// Holds up the other users of the GPU once, when a line comes on standard input. Each of its 64
// contexts, or with `one` its only one, takes a turn of 2 ms before anybody else gets another.
#include <vector>

#include "driver.h"

int main(int, char **argv) {
  std::vector<std::pair<CUcontext, CUfunction>> contexts(asked_for("one", argv) ? 1 : 64);
  for (auto &[context, spin] : contexts) {
    context = new_context();
    spin = load_spin();
  }
  say("ready");
  if (getchar() == EOF) return 0;

  unsigned long long duration = 400 * MILLISECOND;
  void *arguments[] = {&duration};
  for (auto &[context, spin] : contexts) {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuLaunchKernel(spin, 1, 1, 1, 32, 1, 1, 0, 0, arguments, 0));
  }
  say("done");
  // Its exit would be a second disturbance.
  while (getchar() != EOF) {}
  _exit(0);
}
