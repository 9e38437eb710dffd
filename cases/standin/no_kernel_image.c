// The binary holds code for sm_70 alone, and the card is an sm_90.
// expect: no-kernel-image says=sm_90
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction blur = lazy_kernel("blur() run 20", 70);
  RETURNS(NO_BINARY_FOR_GPU, LAUNCH(blur, NULL)); // <- host
  return 1;
}
