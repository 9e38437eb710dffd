// During a capture one launch goes to the default stream, so it runs once and the graph lacks it.
// expect: escaped-capture kernel=add_bias severity=warning
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction multiply = kernel("multiply() run 20"), add_bias = kernel("add_bias(ptr) add $0");
  CUdeviceptr runs = new_word();
  CUstream stream = new_stream();
  CUgraph graph;
  CUgraphExec replay;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  OK(LAUNCH(multiply, stream));
  OK(LAUNCH(add_bias, NULL, runs)); // <- host
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
  for (int i = 0; i < 10; i++) OK(cuGraphLaunch(replay, stream));
  OK(cuCtxSynchronize());
  RETURNS(1, WORD(runs));
}
