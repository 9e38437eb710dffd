// Disturbs the other users of the GPU once, when a line comes on standard input:
//   pin    pins 3 GB, which holds a lock that the whole driver shares
//   fault  faults, and the driver has to clean up after it
//   crowd  spins in eight contexts for 0.7 s, and each of them gets its time slice
#include <vector>

#include "driver.h"

__global__ void store(int *address) { *address = 1; }

int main(int, char **argv) {
  std::vector<std::pair<CUcontext, CUfunction>> contexts(asked_for("crowd", argv) ? 8 : 1);
  for (auto &[context, spin] : contexts) {
    context = new_context();
    spin = load_spin();
  }
  say("ready");
  if (getchar() == EOF) return 0;

  if (asked_for("pin", argv)) {
    void *pinned;
    CHECK(cuMemAllocHost(&pinned, size_t(3) << 30));
  } else if (asked_for("fault", argv)) {
    store<<<1, 1>>>(nullptr);
    printf("status %d\n", cuCtxSynchronize());
  } else {
    unsigned long long duration = 700 * MILLISECOND;
    void *arguments[] = {&duration};
    for (auto &[context, spin] : contexts) {
      CHECK(cuCtxSetCurrent(context));
      CHECK(cuLaunchKernel(spin, 1, 1, 1, 32, 1, 1, 0, 0, arguments, 0));
    }
  }
  say("done");
  // Its exit would be a second disturbance.
  while (getchar() != EOF) {}
  _exit(0);
}
