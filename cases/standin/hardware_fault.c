// The hardware fails under an innocent kernel.
// expect: hardware-fault severity=error
// variant: ecc
// args: "innocent() run 600000; fault 214"
// variant: nvlink
// args: "innocent() run 600000; fault 220"
// variant: fell_off_the_bus
// args: "innocent() run 600000; xid 79; fault 719"
// expect: hardware-fault says="Xid 79"
#include "standin.h"

int main(int argc, char **argv) {
  HOLDS(argc == 2);
  use_device(0);
  OK(LAUNCH(kernel(argv[1]), NULL));
  HOLDS(cuCtxSynchronize() != 0);
}
