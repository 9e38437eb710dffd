// Makes each sort of call on a new thread with a painted stack, and prints how deep that got.
#include "ranks.h"
#include "torch_pool.h"
#include <sys/mman.h>

enum { STACK_BYTES = 1 << 20, PAINT = 0xa5 };
static CUcontext context;
static CUfunction work;
static ncclComm_t comms[2];

static void first_call(void) { context = use_device(0); }
static void load(void) { work = kernel("work(ptr)"), stream = new_stream(); }
static void launch(void) {
  for (int i = 0; i < 50; i++) OK(LAUNCH(work, stream, 0));
  OK(FINISH());
}
static void failure(void) { RETURNS(INVALID_VALUE, LAUNCH_SHAPED(work, 1, 50000, stream, 0)); }
static void allocate(void) { OK(cuMemAlloc_v2((CUdeviceptr *)&data, MIB)); }
static void tensors(void) { drop_tensor(TENSOR(MIB)), OK(TENSOR(64 * GIB)); }
static void poll(void) {
  OK(LAUNCH(kernel("slow() run 2000"), stream));
  while (cuStreamQuery(stream) == NOT_READY) {}
}
static void nothing(void *unused) {}
static void callback(void) { OK(cuLaunchHostFunc(stream, nothing, NULL)); }
static void graph(void) {
  CUgraph captured;
  CUgraphExec replay;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  for (int i = 0; i < 8; i++) OK(LAUNCH(work, stream, 0));
  OK(cuStreamEndCapture(stream, &captured));
  OK(cuGraphInstantiateWithFlags(&replay, captured, 0));
  for (int i = 0; i < 8; i++) OK(cuGraphLaunch(replay, stream));
  OK(cuGraphExecDestroy(replay));
}
static void look_up(void) {
  void *found;
  HOLDS(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && dlsym(RTLD_NEXT, "ncclAllReduce"));
  OK(cuGetProcAddress_v2("cuLaunchKernel", &found, 12000, 0, NULL));
}
static void nccl_init(void) { OK(ncclCommInitAll(comms, 2, NULL)); }
static void nccl_refusal(void) {
  RETURNS(ncclInvalidArgument, ncclAllReduce(data, data, COUNT, 99, ncclSum, comms[0], stream));
}
static void teardown(void) { OK(cuDevicePrimaryCtxReset_v2(0)); }

static void *run(void *calls) {
  if (context) OK(cuCtxSetCurrent(context));
  ((void (*)(void))calls)();
  return NULL;
}

static void measure(const char *name, void (*calls)(void)) {
  unsigned char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(stack, PAINT, STACK_BYTES);
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack, STACK_BYTES);
  OK(pthread_create(&thread, &attributes, run, calls));
  pthread_join(thread, NULL);
  int untouched = 0;
  while (stack[untouched] == PAINT) untouched++;
  printf("%s %d\n", name, STACK_BYTES - untouched);
}

#define MEASURE(calls) measure(#calls, calls)

int main(void) {
  MEASURE(first_call), MEASURE(load), MEASURE(launch), MEASURE(failure), MEASURE(allocate);
  MEASURE(poll), MEASURE(callback), MEASURE(graph), MEASURE(look_up), MEASURE(nccl_init);
  MEASURE(nccl_refusal), MEASURE(tensors), MEASURE(teardown);
}
