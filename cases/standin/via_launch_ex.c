// A hang on the second device, launched as the CUDA runtime does: a library's kernel and a config.
// expect: kernel-hang kernel=wait_for_flag(
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

int main(void) {
  use_device(1);
  CUfunction wait_for_flag = lazy_kernel("_Z13wait_for_flagPVi(ptr) spin $0", 90);
  LaunchConfig config = {.grid = {4, 1, 1}, .block = {256, 1, 1}, .stream = new_stream()};
  OK(cuLaunchKernelEx(&config, wait_for_flag, ARGUMENTS(new_word()), NULL)); // <- host
  say("waiting");
  OK(cuStreamSynchronize(config.stream));
}
