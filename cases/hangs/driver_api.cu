// A program without the runtime, linked straight to the driver, launches an endless kernel.
// expect: kernel-hang kernel=spin
// flags: --hang-after 1s --on-hang kill
// build: -x c++ -cudart none -lcuda
#include "driver.h"

int main() {
  new_context();
  CUfunction spin = load_spin();
  unsigned long long brief = MICROSECOND, endless = PATIENCE;
  void *good[] = {&brief}, *bad[] = {&endless};

  for (int i = 0; i < 300; i++) CHECK(cuLaunchKernel(spin, 2, 1, 1, 64, 1, 1, 0, 0, good, 0));
  CHECK(cuLaunchKernel(spin, 2, 1, 1, 64, 1, 1, 0, 0, bad, 0));  // <- host
  for (int i = 0; i < 300; i++) CHECK(cuLaunchKernel(spin, 2, 1, 1, 64, 1, 1, 0, 0, good, 0));
  say("waiting");
  CHECK(cuCtxSynchronize());
}
