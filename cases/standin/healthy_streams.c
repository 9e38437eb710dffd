// A hundred streams whose kernels wait on each other, then a chain of events, values and callbacks.
// expect: quiet
// flags: --stall-after 2s
#include "standin.h"

enum { STREAMS = 100 };

static void double_it(void *word) { WORD(word) *= 2; }

int main(void) {
  use_device(0);
  CUfunction relay = kernel("relay(ptr, ptr) spin $0; run 200; add $1");
  CUdeviceptr flags[STREAMS + 1], gate = new_word();
  CUstream streams[STREAMS];
  for (int i = 0; i <= STREAMS; i++) flags[i] = new_word();
  for (int i = STREAMS - 1; i >= 0; i--) OK(LAUNCH(relay, streams[i] = new_stream(), flags[i], flags[i + 1]));

  CUevent start, end;
  float milliseconds;
  OK(cuEventCreate(&start, 0));
  OK(cuEventCreate(&end, 0));
  OK(cuEventRecord(start, NULL));
  OK(cuEventRecord(end, streams[STREAMS - 1]));
  OK(cuStreamWaitEvent(streams[0], end, 0));
  OK(cuStreamWriteValue32_v2(streams[0], gate, 1, 0));
  OK(cuStreamWaitValue32_v2(NULL, gate, 1, WAIT_EQUAL));
  OK(cuLaunchHostFunc(NULL, double_it, (void *)flags[STREAMS]));

  WORD(flags[0]) = 1;
  OK(cuCtxSynchronize());
  RETURNS(2, WORD(flags[STREAMS]));
  OK(cuEventElapsedTime(&milliseconds, start, end));
  HOLDS(milliseconds > 0);
}
