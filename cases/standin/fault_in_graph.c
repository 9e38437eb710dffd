// One of a graph's alike nodes faults. Marks tell which, unless they would slow its replays or it was updated.
// variant: first
// args: first
// expect: use-after-free certainty=likely says="marks inside the graph"
// variant: later
// args: later
// expect: use-after-free certainty=likely says="marks inside the graph"
// variant: short
// args: short
// expect: use-after-free says=--dump-on-fault
// variant: updated
// args: updated
// expect: use-after-free says=--dump-on-fault
#include "standin.h"

// The address is in the kernel's code, so that no argument gives it away.
static CUfunction gather_from(void *address) {
  char script[80];
  snprintf(script, sizeof script, "gather() touch %zu", (size_t)address);
  return kernel(script);
}

int main(int argc, char **argv) {
  use_device(0);
  CUdeviceptr word = new_word();
  void *table = aligned_alloc(4096, 4096);
  OK(cuMemHostRegister_v2(table, 4096, 0));
  CUfunction layer = kernel(VARIANT("short") ? "layer() run 1" : "layer() run 10");
  CUfunction good = gather_from((void *)word), bad = gather_from(table);
  CUstream stream = new_stream();
  CUgraph graph;
  CUgraphExec replay;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  OK(LAUNCH(good, stream));
  for (int i = 0; i < 20; i++) OK(LAUNCH(layer, stream));
  OK(cuMemcpyAsync(word, word, 4, stream));
  for (int i = 0; i < 20; i++) OK(LAUNCH(layer, stream));
  OK(LAUNCH(bad, stream)); // <- host first later
  for (int i = 0; i < 20; i++) OK(LAUNCH(layer, stream));
  OK(LAUNCH(good, stream));
  for (int i = 0; i < 20; i++) OK(LAUNCH(layer, stream));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
  if (VARIANT("updated")) OK(cuGraphExecUpdate_v2(replay, graph, (uint64_t[3]){0}));

  for (int i = 0; i < (VARIANT("first") ? 0 : 10); i++) {
    OK(cuGraphLaunch(replay, stream));
    OK(cuStreamSynchronize(stream));
  }
  OK(cuMemHostUnregister(table));
  OK(cuGraphLaunch(replay, stream)); // <- host short updated
  RETURNS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}
