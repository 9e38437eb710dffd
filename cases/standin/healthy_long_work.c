// Work that outlasts --hang-after and is no hang.
// expect: quiet
// variant: persistent_kernel
// args: persistent
// flags: --hang-after 500ms --on-hang kill
// variant: long_kernel
// args: long
// flags: --hang-after 500ms
// variant: backlog
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction work = kernel("work(ptr, u32) run $1; add $0"), serve = kernel("serve(ptr) spin $0");
  CUdeviceptr done = new_word(), stop = new_word();
  if (VARIANT("persistent")) {
    OK(LAUNCH(serve, new_stream(), stop));
    usleep(1200000);
    WORD(stop) = 1;
  } else if (VARIANT("long")) {
    OK(LAUNCH(work, NULL, done, 1200000));
  } else {
    for (int i = 0; i < 3000; i++) OK(LAUNCH(work, NULL, done, 600));
  }
  OK(cuCtxSynchronize());
  printf("%u kernels ran\n", WORD(done));
}
