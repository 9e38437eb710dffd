// One thread copies 50 MB while the host waits.
// expect: serial-kernel kernel=copy_bytes severity=note
#include "standin.h"

int main(void) {
  use_device(0);
  OK(LAUNCH_SHAPED(kernel("copy_bytes() run 1200000"), 1, 1, NULL)); // <- host
  OK(cuCtxSynchronize());
}
