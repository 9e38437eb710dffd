// A hang and a fault under a CUDA 12.0 driver, which cannot say what a kernel is called.
// variant: hang
// args: hang
// flags: --hang-after 500ms --on-hang kill
// expect: kernel-hang kernel=wait_for_flag
// variant: fault
// expect: illegal-address kernel=scatter
#include "standin.h"

static void restart_with_old_driver(char **argv) {
  char *folder;
  HOLDS(asprintf(&folder, "%s/12.0", getenv("LD_LIBRARY_PATH")) > 0);
  OK(access(folder, F_OK));
  OK(setenv("LD_LIBRARY_PATH", folder, 1));
  OK(execv("/proc/self/exe", argv));
}

int main(int argc, char **argv) {
  int version;
  OK(cuDriverGetVersion(&version));
  if (version != 12000) restart_with_old_driver(argv);
  HOLDS(!dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuFuncGetName"));

  use_device(0);
  if (VARIANT("hang")) {
    OK(LAUNCH(kernel("wait_for_flag(ptr) spin $0"), NULL, new_word())); // <- host hang
    say("waiting");
    OK(cuCtxSynchronize());
  } else {
    OK(LAUNCH(kernel("scatter() fault 700"), NULL)); // <- host fault
    RETURNS(ILLEGAL_ADDRESS, cuCtxSynchronize());
  }
}
