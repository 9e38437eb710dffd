// PTX is compiled in the middle of a steady loop. Before the loop, that is just start-up.
// flags: --stall-after 400ms --hang-after 500ms --on-hang kill
// variant: mid_run
// expect: jit-compile severity=warning
// variant: first_use
// args: first_use
// expect: quiet
// variant: first_evaluation
// args: first_evaluation
// expect: jit-compile severity=note
#include "standin.h"

static const char PTX[] = ".version 8.0\n.target sm_80\n// compile 900000\n"
                          ".visible .entry specialized(.param .u64 data) { ret; }\n";

int main(int argc, char **argv) {
  use_device(0);
  CUfunction track = kernel("track(u32) run $0");
  CUmodule module;
  int compile_at = VARIANT("first_use") ? 0 : ODD_STEP;
  for (int step = 0; step < STEPS; step++) {
    if (step == compile_at) OK(cuModuleLoadData(&module, PTX)); // <- host
    for (int batch = 0; batch < 12 * (step == compile_at && VARIANT("first_evaluation")); batch++) {
      OK(LAUNCH(track, NULL, 1));
      OK(cuCtxSynchronize());
    }
    OK(LAUNCH(track, NULL, STEP_US));
    OK(cuCtxSynchronize());
  }
}
