// One of a graph's nodes faults. Without a dump, only the replay is known.
// expect: illegal-address says=--dump-on-fault
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction layer = kernel("layer(u32) run 50; fault $0");
  CUstream stream = new_stream();
  CUgraph graph;
  CUgraphExec replay;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  for (int i = 0; i < 20; i++) OK(LAUNCH(layer, stream, i == 13 ? ILLEGAL_ADDRESS : 0));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
  OK(cuGraphLaunch(replay, stream)); // <- host
  RETURNS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}
