// Two streams are busy when one faults, so the watcher cannot be sure which.
// expect: illegal-address certainty=likely says=scatter
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction scatter = kernel("scatter(ptr) spin $0; fault 700"), blend = kernel("blend(ptr) spin $0");
  CUdeviceptr go = new_word();
  OK(LAUNCH(scatter, new_stream(), go));
  OK(LAUNCH(blend, new_stream(), new_word()));
  WORD(go) = 1;
  RETURNS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}
