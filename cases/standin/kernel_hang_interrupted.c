// The user ends a hung program long before --hang-after, and still gets the report.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 20s
// variant: int
// signal: INT after 1s
// variant: term
// signal: TERM after 1s
#include "standin.h"

int main(void) {
  use_device(0);
  OK(LAUNCH(kernel("wait_for_flag(ptr) spin $0"), NULL, new_word())); // <- host
  say("ready");
  OK(cuCtxSynchronize());
}
