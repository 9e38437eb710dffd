// Notebook cells that do different things, with pauses between them that outlast --hang-after.
// expect: quiet
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

int main(void) {
  static const char *cells[] = {"load() run 3000", "train() run 300", "evaluate() run 1000"};
  static const int launches[] = {3, 400, 20};
  use_device(0);
  for (int cell = 0; cell < 3; cell++) {
    if (cell > 0) usleep(700000);
    CUfunction function = kernel(cells[cell]);
    for (int i = 0; i < launches[cell]; i++) {
      OK(LAUNCH(function, NULL));
      OK(cuCtxSynchronize());
    }
  }
}
