// Prints all that a program can see of its graphs, their edits and their results. Marks must change none of it.
// expect: quiet
#include <atomic>
#include <thread>
#include <vector>

#include "harness.cuh"

constexpr int NODES = 24;

// The result depends on the order of the steps, and two that overlap lose one.
__global__ void step(unsigned *state, unsigned value, unsigned long long duration) {
  unsigned before = *static_cast<volatile unsigned *>(state);
  for (unsigned long long start = nanos(); nanos() - start < duration;) {}
  *state = before * 31 + value;
}

unsigned *state;
cudaStream_t stream, other;

template <class More>
cudaGraph_t capture(int nodes, unsigned value, unsigned long long duration, More more) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < nodes; i++) {
    step<<<1, 1, 0, stream>>>(state, value + i, duration);
    if (i == 5) more();
  }
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

cudaGraph_t capture(int nodes, unsigned value, unsigned long long duration = 40 * MICROSECOND) {
  return capture(nodes, value, duration, [] {});
}

cudaGraphExec_t instantiate(cudaGraph_t graph, unsigned long long flags = 0) {
  cudaGraphExec_t replay;
  CHECK(cudaGraphInstantiateWithFlags(&replay, graph, flags));
  return replay;
}

std::vector<cudaGraphNode_t> nodes_of(cudaGraph_t graph) {
  size_t count;
  CHECK(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

void print_state(const char *what) {
  unsigned result;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&result, state, sizeof result, cudaMemcpyDeviceToHost));
  printf("%s: %u, %s\n", what, result, cudaGetErrorName(cudaGetLastError()));
}

// Replays of one graph never overlap, even on two streams.
void run(const char *what, cudaGraphExec_t replay, int times = 2) {
  for (int i = 0; i < times; i++) CHECK(cudaGraphLaunch(replay, i % 2 ? other : stream));
  print_state(what);
}

void print_shape(cudaGraph_t graph) {
  size_t roots;
  CHECK(cudaGraphGetRootNodes(graph, nullptr, &roots));
  printf("%zu roots, nodes:", roots);
  for (cudaGraphNode_t node : nodes_of(graph)) {
    cudaGraphNodeType type;
    CHECK(cudaGraphNodeGetType(node, &type));
    printf(" %d", type);
  }
  char path[] = "/tmp/graph-XXXXXX";
  FILE *dot = fdopen(mkstemp(path), "r");
  CHECK(cudaGraphDebugDotPrint(graph, path, 0));
  int lines = 0, edges = 0;
  for (char line[4096]; fgets(line, sizeof line, dot); lines++) edges += strstr(line, "->") != nullptr;
  printf("; %d edges in %d lines\n", edges, lines);
  fclose(dot);
  unlink(path);
}

void update(cudaGraphExec_t replay, cudaGraph_t graph) {
  cudaGraphExecUpdateResultInfo info = {};
  cudaError_t status = cudaGraphExecUpdate(replay, graph, &info);
  int culprit = -1, index = 0;
  for (cudaGraphNode_t node : nodes_of(graph)) {
    if (node == info.errorNode) culprit = index;
    index++;
  }
  printf("update: %s, result %d, node %d\n", cudaGetErrorName(status), info.result, culprit);
}

void edits() {
  cudaGraph_t graph = capture(NODES, 1);
  cudaGraphExec_t set = instantiate(graph), disabled = instantiate(graph), kept = instantiate(graph);
  print_shape(graph);
  std::vector<cudaGraphNode_t> nodes = nodes_of(graph);
  unsigned value = 99;
  unsigned long long duration = 0;
  void *arguments[] = {&state, &value, &duration};
  cudaKernelNodeParams launch = {reinterpret_cast<void *>(step), 1, 1, 0, arguments, nullptr};

  CHECK(cudaGraphLaunch(set, other));
  CHECK(cudaGraphExecKernelNodeSetParams(set, nodes[7], &launch));
  run("a node's new arguments", set);
  CHECK(cudaGraphLaunch(disabled, other));
  CHECK(cudaGraphNodeSetEnabled(disabled, nodes[3], 0));
  run("a disabled node", disabled);
  CHECK(cudaGraphKernelNodeSetParams(nodes[9], &launch));
  CHECK(cudaGraphDestroy(graph));
  for (int i = 0; i < 3; i++) run("its graph edited and destroyed", kept, 12);

  CHECK(cudaGraphLaunch(kept, other));
  update(kept, capture(NODES, 2));
  run("updated", kept);
  cudaGraphExec_t refused = instantiate(capture(NODES + 1, 3));
  update(refused, capture(NODES, 4));
  update(refused, capture(NODES, 4, 0, [] { CHECK(cudaMemsetAsync(state, 1, 1, stream)); }));
  run("not updated", refused);
}

void kinds_of_graphs() {
  for (unsigned long long flags : {cudaGraphInstantiateFlagUseNodePriority, cudaGraphInstantiateFlagDeviceLaunch}) {
    cudaGraphExec_t replay = instantiate(capture(NODES, 5), flags);
    unsigned long long seen;
    CHECK(cudaGraphExecGetFlags(replay, &seen));
    CHECK(cudaGraphUpload(replay, stream));
    printf("flags %llu\n", seen);
    run("with flags", replay);
  }
  cudaGraphExec_t tiny = instantiate(capture(NODES, 6, 0));
  for (int i = 0; i < 3; i++) run("too short for marks", tiny, 12);
  run("with a fill", instantiate(capture(NODES, 7, 0, [] { CHECK(cudaMemsetAsync(state, 1, 1, stream)); })));
  run("with memory nodes", instantiate(capture(NODES, 8, 0, [] {
        void *memory;
        CHECK(cudaMallocAsync(&memory, 256, stream));
        CHECK(cudaFreeAsync(memory, stream));
      })));

  cudaGraph_t shared = capture(NODES, 9);
  cudaGraphExec_t from_thread;
  std::thread([&] {
    CHECK(cudaSetDevice(0));
    from_thread = instantiate(shared);
  }).join();
  CHECK(cudaGraphLaunch(from_thread, cudaStreamPerThread));
  CHECK(cudaGraphLaunch(from_thread, cudaStreamLegacy));
  CHECK(cudaGraphExecDestroy(from_thread));
  print_state("destroyed while it runs");
}

__global__ void await_flag(volatile int *flag, unsigned *gave_up) {
  for (unsigned long long start = nanos(); !*flag && nanos() - start < 2000 * MILLISECOND;) {}
  *gave_up = !*flag;
}

// Neither instantiating nor thinning out marks may wait for a kernel that waits for this thread.
void beside_a_waiting_kernel() {
  volatile int *flag = shared_flag();
  cudaGraph_t graph = capture(4 * NODES, 11, 5 * MICROSECOND);
  CHECK(cudaGraphLaunch(instantiate(capture(1, 0)), stream));
  load(await_flag);
  CHECK(cudaDeviceSynchronize());
  unsigned *gave_up = device_zeros<unsigned>(), result;
  await_flag<<<1, 1, 0, other>>>(flag, gave_up);
  cudaGraphExec_t replay = instantiate(graph);
  for (int i = 0; i < 6; i++) {
    CHECK(cudaGraphLaunch(replay, stream));
    CHECK(cudaStreamSynchronize(stream));
  }
  *flag = 1;
  print_state("beside a waiting kernel");
  CHECK(cudaMemcpy(&result, gave_up, sizeof result, cudaMemcpyDeviceToHost));
  printf("it gave up: %u\n", result);
}

void user_object() {
  static std::atomic<int> released;
  cudaUserObject_t object;
  cudaGraph_t graph = capture(NODES, 10);
  auto release = [](void *) { released++; };
  CHECK(cudaUserObjectCreate(&object, &released, release, 1, cudaUserObjectNoDestructorSync));
  CHECK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  cudaGraphExec_t replay = instantiate(graph);
  int before = released;
  CHECK(cudaGraphDestroy(graph));
  run("with a user object", replay);
  CHECK(cudaGraphExecDestroy(replay));
  for (int i = 0; i < 1000 && released == before; i++) usleep(1000);
  printf("released %d times\n", released - before);
}

int main() {
  for (int life = 0; life < 2; life++) {
    state = device_zeros<unsigned>();
    stream = new_stream();
    other = new_stream();
    beside_a_waiting_kernel();
    edits();
    beside_a_waiting_kernel();
    kinds_of_graphs();
    user_object();
    CHECK(cudaDeviceReset());
  }
}
