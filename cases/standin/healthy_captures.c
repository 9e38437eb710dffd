// Captures that fork and join, while another stream has work for the watcher to poll. A mark in a
// capture would add a node, and a careless query would break it.
// expect: quiet
// flags: --hang-after 500ms --on-hang kill --stall-after 2s
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction count = kernel("count(ptr) add $0"), serve = kernel("serve(ptr) spin $0");
  CUdeviceptr counted = new_word(), stop = new_word();
  CUstream main_line = new_stream(), branch = new_stream();
  CUevent forked = new_event(), joined = new_event();
  OK(LAUNCH(serve, new_stream(), stop));

  for (int round = 0; round < 50; round++) {
    CUgraph graph;
    CUgraphExec replay;
    size_t nodes;
    OK(LAUNCH(count, branch, counted));
    OK(cuStreamBeginCapture_v2(main_line, CAPTURE_GLOBAL));
    OK(LAUNCH(count, main_line, counted));
    OK(cuEventRecord(forked, main_line));
    OK(cuStreamWaitEvent(branch, forked, 0));
    OK(LAUNCH(count, branch, counted));
    usleep(round == 0 ? 700000 : 3000);
    OK(cuEventRecord(joined, branch));
    OK(cuStreamWaitEvent(main_line, joined, 0));
    OK(cuStreamEndCapture(main_line, &graph));

    OK(cuGraphGetNodes(graph, NULL, &nodes));
    RETURNS(2, nodes);
    OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
    OK(cuGraphLaunch(replay, main_line));
  }
  WORD(stop) = 1;
  OK(cuCtxSynchronize());
  RETURNS(150, WORD(counted));
}
