// A launcher that never uses CUDA starts the process that hangs.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 500ms --on-hang kill
// variant: fork
// variant: exec
// args: exec
#include "standin.h"

int main(int argc, char **argv) {
  if (!VARIANT("child")) {
    pid_t child = fork();
    if (child != 0) return exit_status_of(child) != 0;
    if (VARIANT("exec")) OK(execl("/proc/self/exe", argv[0], "child", NULL));
  }
  use_device(0);
  OK(LAUNCH(kernel("wait_for_flag(ptr) spin $0"), NULL, new_word())); // <- host
  say("waiting");
  OK(cuCtxSynchronize());
}
