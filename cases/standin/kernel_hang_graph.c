// A graph's only kernel hangs on its third replay.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction wait_for_flag = kernel("wait_for_flag(ptr) spin $0");
  CUdeviceptr flag = new_word();
  CUstream stream = new_stream();
  CUgraph graph;
  CUgraphExec replay;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  OK(LAUNCH(wait_for_flag, stream, flag)); // <- host
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&replay, graph, 0));

  for (int round = 0; round < 3; round++) {
    WORD(flag) = round < 2;
    OK(cuGraphLaunch(replay, stream));
    if (round == 2) say("waiting");
    OK(cuStreamSynchronize(stream));
  }
}
