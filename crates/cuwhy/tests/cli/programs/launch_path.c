// What the probe takes short cuts with. The first argument picks one; see main.
#include "standin.h"

int cuKernelGetFunction(CUfunction *, CUfunction);
int cuFuncSetAttribute(CUfunction, int, int);
enum { MAX_SHARED_BYTES = 8 };

// Each word of a structure is at an edge of the range of pointers, or just outside it.
static void pass_pointers(void) {
  uint64_t low = 1ull << 33, high = 1ull << 48;
  uint64_t first[8] = {low, low - 1, 0, high - 1, high, -1, 1ull << 63, low + 7};
  uint64_t second[8] = {high, low + 1, low + 2, 5, low + 4, low + 5, low + 6, 0};
  void *arguments[] = {first, second};
  OK(cuLaunchKernel(kernel("gemm(struct, struct) fault 700"), 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  RETURNS(700, cuCtxSynchronize());
}

// As cuDNN does before each launch. The size changes once, and is refused once.
static void set_up_again(void) {
  CUfunction in_library = lazy_kernel("convolve()", 90), function;
  for (int i = 0; i < 30; i++) {
    if (i == 20) RETURNS(1, cuFuncSetAttribute(function, MAX_SHARED_BYTES, 1 << 30));
    OK(cuKernelGetFunction(&function, in_library));
    OK(cuFuncSetAttribute(function, MAX_SHARED_BYTES, i < 10 ? 50000 : 60000));
    OK(LAUNCH(function, NULL));
  }
  OK(cuCtxSynchronize());
}

// As XLA does before each replay. One edit is refused, and one follows an update.
static void edit_again(void) {
  CUfunction step = kernel("step(u32) run $0");
  CUstream stream = new_stream();
  CUgraph graph;
  CUgraphExec replay;
  void *node, *outcome[3];
  size_t nodes = 1;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  OK(LAUNCH(step, stream, 1));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphGetNodes(graph, &node, &nodes));
  OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
  KernelNode edit = {step, {1, 1, 1}, {1, 1, 1}, 0, ARGUMENTS(2)};
  for (int i = 0; i < 30; i++) {
    if (i == 10) RETURNS(1, cuGraphExecKernelNodeSetParams_v2(replay, NULL, &edit));
    if (i == 20) OK(cuGraphExecUpdate_v2(replay, graph, outcome));
    OK(cuGraphExecKernelNodeSetParams_v2(replay, node, &edit));
    OK(cuGraphLaunch(replay, stream));
  }
  OK(cuCtxSynchronize());
}

// A backlog leaves the lane with many events, which later launches use out of order.
static void fault_after_backlog(void) {
  CUfunction step = kernel("step(u32, u32) run $0; fault $1");
  for (int backlog = 600; backlog > 0; backlog /= 2) {
    for (int i = 0; i < backlog; i++) OK(LAUNCH(step, NULL, i ? 1 : 20000, 0));
    OK(cuCtxSynchronize());
    usleep(5000);
  }
  for (int i = 0; i < 400; i++) LAUNCH(step, NULL, 1000 + i, i == 250 ? 700 : 0);
  RETURNS(700, cuCtxSynchronize());
}

int main(int argc, char **argv) {
  use_device(0);
  if (VARIANT("pointers")) pass_pointers();
  else if (VARIANT("set-up")) set_up_again();
  else if (VARIANT("edits")) edit_again();
  else if (VARIANT("backlog")) fault_after_backlog();
  else return 2;
}
