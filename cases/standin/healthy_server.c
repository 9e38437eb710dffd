// A server with bursts, pauses, and requests of very different sizes.
// expect: quiet
#include "standin.h"

int main(void) {
  static const unsigned request_us[] = {200, 300, 20000, 200, 1000, 160000, 400, 5000, 60000};
  static const unsigned pause_ms[] = {150, 5, 300, 40, 0, 220, 10};
  use_device(0);
  CUfunction attend = kernel("attend(ptr, u32) run $1; add $0");
  CUdeviceptr served = new_word();
  for (int burst = 0, request = 0; burst < 9; burst++) {
    for (int i = 0; i <= burst * 5 % 7; i++) {
      unsigned size = request_us[request++ % 9];
      OK(LAUNCH_SHAPED(attend, size / 100, 256, NULL, served, size));
      OK(cuCtxSynchronize());
    }
    usleep(pause_ms[burst % 7] * 1000);
  }
  printf("%u requests served\n", WORD(served));
}
