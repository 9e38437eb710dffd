// The host waits longer than --hang-after, for one kernel that ends or for a backlog that drains.
// expect: quiet
// flags: --hang-after 500ms
//
// variant: kernel
// args: kernel
// variant: backlog
// args: backlog
#include "harness.cuh"

int main(int, char **argv) {
  int launches = asked_for("backlog", argv) ? 200 : 1;
  for (int i = 0; i < launches; i++) work<<<64, 128>>>(1200 * MILLISECOND / launches);
  show(cudaDeviceSynchronize());
}
