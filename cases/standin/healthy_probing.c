// The errors that libraries provoke on purpose, and those of destructors while the driver unloads.
// expect: quiet
#include "standin.h"

static CUdeviceptr cache;

static void destructor(void) { RETURNS(DEINITIALIZED, cuMemFree_v2(cache)); }

static CUgraph graph_of(CUfunction function, int nodes) {
  CUstream stream = new_stream();
  CUgraph graph;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  for (int i = 0; i < nodes; i++) OK(LAUNCH(function, stream));
  OK(cuStreamEndCapture(stream, &graph));
  return graph;
}

static void query_unfinished_work(void) {
  CUdeviceptr go = new_word();
  CUevent done = new_event();
  OK(LAUNCH(kernel("gate(ptr) spin $0"), NULL, go));
  OK(cuEventRecord(done, NULL));
  RETURNS(NOT_READY, cuEventQuery(done));
  RETURNS(NOT_READY, cuStreamQuery(NULL));
  WORD(go) = 1;
  OK(cuEventSynchronize(done));
}

static void look_for_features(CUcontext peer) {
  int type;
  void *symbol;
  CUmodule module;
  CUfunction optional;
  RETURNS(INVALID_VALUE, cuPointerGetAttribute(&type, 2, (CUdeviceptr)&type));
  OK(cuCtxEnablePeerAccess(peer, 0));
  RETURNS(PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(peer, 0));
  RETURNS(NOT_FOUND, cuGetProcAddress("cuFromTheFuture", &symbol, 12000, 0));
  OK(cuModuleLoadData(&module, fat_binary("required()", 90)));
  RETURNS(NOT_FOUND, cuModuleGetFunction(&optional, module, "optional"));
}

static void update_graph_or_rebuild(void) {
  CUfunction layer = kernel("layer() run 20");
  CUgraph larger = graph_of(layer, 3);
  CUgraphExec replay;
  uint64_t result[3];
  OK(cuGraphInstantiateWithFlags(&replay, graph_of(layer, 2), 0));
  RETURNS(GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate_v2(replay, larger, result));
  OK(cuGraphInstantiateWithFlags(&replay, larger, 0));
  OK(cuGraphLaunch(replay, NULL));
}

static void autotune(void) {
  CUfunction multiply = kernel("multiply() max-threads 256; run 20");
  unsigned threads = 1024;
  while (LAUNCH_SHAPED(multiply, 64, threads, NULL) == LAUNCH_OUT_OF_RESOURCES) threads /= 2;
  RETURNS(256, threads);
}

static void flush_cache_and_retry(void) {
  OK(cuMemAlloc_v2(&cache, 6 * GIB));
  CUdeviceptr old = cache;
  RETURNS(OUT_OF_MEMORY, cuMemAlloc_v2(&cache, 4 * GIB));
  OK(cuMemFree_v2(old));
  OK(cuMemAlloc_v2(&cache, 4 * GIB));
}

int main(void) {
  atexit(destructor);
  CUcontext peer = use_device(1);
  use_device(0);
  query_unfinished_work();
  look_for_features(peer);
  update_graph_or_rebuild();
  autotune();
  flush_cache_and_retry();
  OK(cuCtxSynchronize());
}
