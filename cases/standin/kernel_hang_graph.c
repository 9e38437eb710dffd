// A graph's kernel hangs on its third replay. It is the only one, or marks tell it from the others.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 500ms --on-hang kill
// variant: alone
// variant: among
// args: among
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction wait_for_flag = kernel("wait_for_flag(ptr) spin $0");
  CUdeviceptr flag = new_word(), set = new_word();
  CUstream stream = new_stream();
  CUgraph graph;
  CUgraphExec replay;
  int others = VARIANT("among") ? 10 : 0;
  WORD(set) = 1;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  for (int i = 0; i < others; i++) OK(LAUNCH(wait_for_flag, stream, set));
  OK(LAUNCH(wait_for_flag, stream, flag)); // <- host
  for (int i = 0; i < others; i++) OK(LAUNCH(wait_for_flag, stream, set));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&replay, graph, 0));

  for (int round = 0; round < 3; round++) {
    WORD(flag) = round < 2;
    OK(cuGraphLaunch(replay, stream));
    if (round == 2) say("waiting");
    OK(cuStreamSynchronize(stream));
  }
}
