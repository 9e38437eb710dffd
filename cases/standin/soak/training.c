// Launches as eager training does: from 512 sites, each with a new tensor, 33,000 times a second.
#include "../torch_pool.h"
#include "soak.h"

enum { DEPTH = 9, OPERATORS = 1 << DEPTH, KEPT_EVERY = 4, PERIOD_US = 15500 };

static CUfunction work;
static CUdeviceptr kept[OPERATORS], input;
static int kept_count;

// Each path through the two calls below is another stack.
static void operators(int depth, int index) {
  if (depth < DEPTH) {
    operators(depth + 1, 2 * index);
    operators(depth + 1, 2 * index + 1);
    return;
  }
  CUdeviceptr output = TENSOR((size_t)4096 << index % 12);
  OK(LAUNCH_SHAPED(work, 1 + index % 64, 256, NULL, input, output, index, 0));
  if (index % KEPT_EVERY == 0) kept[kept_count++] = input;
  else drop_tensor(input);
  input = output;
}

static void step(void) {
  double start = seconds(CLOCK_MONOTONIC);
  operators(0, 0);
  while (kept_count > 0) drop_tensor(kept[--kept_count]);
  OK(cuStreamSynchronize(NULL));
  double left_us = PERIOD_US - (seconds(CLOCK_MONOTONIC) - start) * 1e6;
  if (left_us > 0) usleep(left_us);
}

int main(int argc, char **argv) {
  use_device(0);
  work = kernel("work(ptr,ptr,ptr,ptr) run 20");
  // Libraries make streams of their own, which turns on the search for races.
  new_stream();
  input = TENSOR(MIB);
  SOAK("launches", argc > 1 ? atol(argv[1]) : 1000000, OPERATORS, step());
}
