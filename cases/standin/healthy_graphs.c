// Graphs that get marks keep their nodes, their edits, and the order of their replays.
// expect: quiet
#include "standin.h"

enum { NODES = 8 };

static CUfunction count;

static CUgraph capture(CUstream stream, CUdeviceptr go, CUdeviceptr total) {
  CUgraph graph;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  for (int i = 0; i < NODES; i++) OK(LAUNCH(count, stream, go, total));
  OK(cuStreamEndCapture(stream, &graph));
  return graph;
}

static CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec replay;
  OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
  return replay;
}

static void run(CUgraphExec replay, CUstream stream, int times) {
  for (int i = 0; i < times; i++) OK(cuGraphLaunch(replay, stream));
  OK(cuStreamSynchronize(stream));
}

static void use_graphs(void) {
  count = kernel("count(ptr, ptr) spin $0; run 50; add $1");
  CUdeviceptr go = new_word(), late = new_word(), total = new_word(), other = new_word();
  CUstream stream = new_stream(), second = new_stream();
  WORD(go) = 1;

  // The marks' kernel must not be loaded now: that would wait for this one.
  OK(LAUNCH(count, second, late, other));
  CUgraph graph = capture(stream, go, total);
  OK(cuGraphExecDestroy(instantiate(graph)));
  RETURNS(NOT_READY, cuStreamQuery(second));
  WORD(late) = 1;
  OK(cuStreamSynchronize(second));
  usleep(100000);

  void *nodes[2 * NODES];
  size_t listed = 2 * NODES;
  CUgraphExec replay = instantiate(graph), same = instantiate(graph);
  OK(cuGraphGetNodes(graph, nodes, &listed));
  RETURNS(NODES, listed);
  OK(cuGraphUpload(replay, stream));
  run(replay, stream, 1);
  KernelNode edit = {count, {1, 1, 1}, {1, 1, 1}, 0, ARGUMENTS(go, other)};
  OK(cuGraphExecKernelNodeSetParams_v2(replay, nodes[3], &edit));
  run(replay, stream, 1);
  RETURNS(2 * NODES - 1, WORD(total));
  RETURNS(2, WORD(other));

  WORD(total) = 0;
  OK(cuGraphDestroy(graph));
  for (int i = 0; i < 3; i++) run(same, stream, 20);
  RETURNS(60 * NODES, WORD(total));

  // An updated graph's replay still waits for the one before the update, on another stream.
  WORD(late) = WORD(total) = 0;
  CUgraphExec held = instantiate(capture(stream, late, other));
  OK(cuGraphLaunch(held, stream));
  OK(cuGraphExecUpdate_v2(held, capture(second, go, total), (uint64_t[3]){0}));
  OK(cuGraphLaunch(held, second));
  OK(cuGraphExecDestroy(held));
  usleep(20000);
  RETURNS(0, WORD(total));
  WORD(late) = 1;
  OK(cuStreamSynchronize(second));
  RETURNS(NODES, WORD(total));
  run(instantiate(capture(stream, go, total)), stream, 1);
}

int main(void) {
  for (int life = 0; life < 2; life++) {
    use_device(0);
    use_graphs();
    OK(cuDevicePrimaryCtxReset_v2(0));
  }
}
