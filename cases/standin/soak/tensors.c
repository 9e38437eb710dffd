// Makes and drops a great many tensors. Its launches fill the supervisor's history of calls,
// which is bounded, before the first report.
#include "../torch_pool.h"
#include "soak.h"

enum { LAYERS = 50, PASSES = 100, TENSORS_PER_LAUNCH = 10 };

// Sizes vary, so that blocks seldom take the exact place of earlier ones.
static void pass(CUfunction empty) {
  CUdeviceptr results[LAYERS];
  for (int i = 0; i < LAYERS; i++) {
    results[i] = TENSOR(1 + rand() % (i % 10 ? MIB : 16 * MIB));
    if (i % TENSORS_PER_LAUNCH == 0) OK(LAUNCH(empty, NULL));
  }
  for (int i = LAYERS - 1; i >= 0; i--) drop_tensor(results[i]);
}

// The wait gives the supervisor time to read.
static void step(CUfunction empty, CUfunction work) {
  for (int i = 0; i < PASSES; i++) pass(empty);
  OK(LAUNCH(work, NULL));
  OK(cuCtxSynchronize());
}

int main(int argc, char **argv) {
  use_device(0);
  CUfunction empty = kernel("empty()"), work = kernel("work() run 6000");
  drop_tensor(TENSOR(GIB));
  SOAK("tensors", argc > 1 ? atol(argv[1]) : 100000000, LAYERS * PASSES, step(empty, work));
}
