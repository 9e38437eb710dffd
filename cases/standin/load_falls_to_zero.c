// A Monte Carlo kernel never finishes, and the GPU's load falls from 99% to 0% while the host waits.
// flags: --hang-after 2s --on-hang kill
// variant: silent
// expect: driver-hang says=idle
// variant: xid
// args: xid
// expect: driver-hang says="Xid 109"
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction simulate = kernel(VARIANT("xid") ? "simulate_paths() run 700000; xid 109; idle 20000000"
                                              : "simulate_paths() run 700000; idle 20000000");
  OK(LAUNCH(simulate, NULL));
  say("waiting");
  OK(cuCtxSynchronize()); // <- host
}
