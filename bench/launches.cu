// Times launches on command: it reads the name of a job, and prints the seconds per launch or replay.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "../cases/common/harness.h"

constexpr int LAUNCHES = 4000, THREADS = 8, NODES = 200, REPLAYS = 50;
// More events than the launch queue holds, so that none is recorded again while it is pending.
constexpr int EVENTS = 2048;
// More than a core's own caches hold.
constexpr int COLD_LAUNCHES = 200, EVICTED_BYTES = 4 << 20, CACHE_LINE = 64;

__global__ void empty() {}

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The first steps bring this process's context back onto the GPU, and are not timed.
template <class Step>
double time_each(int count, Step step) {
  for (int i = 0; i < count / 20; i++) step(i);
  CHECK(cudaDeviceSynchronize());
  auto start = Clock::now();
  for (int i = 0; i < count; i++) step(i);
  CHECK(cudaDeviceSynchronize());
  return seconds_since(start) / count;
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::vector<cudaEvent_t> new_events(int count) {
  std::vector<cudaEvent_t> events(count);
  for (auto &event : events) CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return events;
}

// A framework's own code empties the caches between two launches. Only the launches are timed.
template <class Step>
double time_cold(Step step) {
  static volatile char *others = new char[EVICTED_BYTES]();
  std::vector<double> times;
  for (int i = 0; i < COLD_LAUNCHES; i++) {
    for (int at = 0; at < EVICTED_BYTES; at += CACHE_LINE) others[at] = others[at] + 1;
    auto start = Clock::now();
    step(i);
    times.push_back(seconds_since(start));
  }
  CHECK(cudaDeviceSynchronize());
  std::sort(times.begin(), times.end());
  return times[COLD_LAUNCHES / 2];
}

void launch_with(cudaLaunchAttribute attribute) {
  cudaLaunchConfig_t config = {dim3(1), dim3(1), 0, nullptr, &attribute, 1};
  CHECK(cudaLaunchKernelEx(&config, empty));
}

// Launches with one of the marks that a recorder could use, or with none.
double launches(bool is_cold, const std::string &mark) {
  auto time = [&](auto step) { return is_cold ? time_cold(step) : time_each(LAUNCHES, step); };
  if (mark.empty()) return time([](int) { empty<<<1, 1>>>(); });
  static auto events = new_events(EVENTS);
  if (mark == "event") {
    return time([](int i) {
      empty<<<1, 1>>>();
      cudaEventRecord(events[i % EVENTS]);
    });
  }
  if (mark == "programmatic") {
    return time([](int i) {
      cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticEvent};
      attribute.val.programmaticEvent = {events[i % EVENTS], 0, 0};
      launch_with(attribute);
    });
  }
  return time([](int i) {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeLaunchCompletionEvent};
    attribute.val.launchCompletionEvent = {events[i % EVENTS], 0};
    launch_with(attribute);
  });
}

// The threads last as long as the process, as a real program's workers do.
struct Crew {
  pthread_barrier_t line;
  bool with_events = false;

  Crew() {
    pthread_barrier_init(&line, nullptr, THREADS + 1);
    for (int i = 0; i < THREADS; i++) std::thread([this] { serve(); }).detach();
  }

  void serve() {
    cudaStream_t stream = new_stream();
    auto events = new_events(LAUNCHES / THREADS);
    for (;;) {
      for (int count : {LAUNCHES / THREADS / 20, LAUNCHES / THREADS}) {
        pthread_barrier_wait(&line);
        for (int i = 0; i < count; i++) {
          empty<<<1, 1, 0, stream>>>();
          if (with_events) cudaEventRecord(events[i], stream);
        }
        CHECK(cudaStreamSynchronize(stream));
        pthread_barrier_wait(&line);
      }
    }
  }

  double run() {
    pthread_barrier_wait(&line);
    auto start = Clock::now();
    pthread_barrier_wait(&line);
    return seconds_since(start);
  }
};

double threaded_launches(bool with_events) {
  static Crew *crew = new Crew;
  crew->with_events = with_events;
  crew->run();
  return crew->run() / LAUNCHES;
}

double graph_replays() {
  static cudaStream_t stream = new_stream();
  static cudaGraphExec_t replay = [] {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < NODES; i++) empty<<<1, 1, 0, stream>>>();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    return replay;
  }();
  return time_each(REPLAYS, [](int) { CHECK(cudaGraphLaunch(replay, stream)); });
}

// Switches one part of the probe off, and the others on. Says whether it has such a switch.
bool leave_out(const std::string &part) {
  auto function = reinterpret_cast<int (*)(const char *)>(dlsym(RTLD_DEFAULT, "cuwhy_leave_out"));
  return function && function(part.c_str());
}

int main() {
  empty<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
  std::cout << getpid() << std::endl;
  for (std::string line; std::cin >> line;) {
    size_t colon = line.find(':');
    std::string job = line.substr(0, colon), detail = colon == line.npos ? "" : line.substr(colon + 1);
    if (job == "without") {
      std::cout << leave_out(detail) << std::endl;
      continue;
    }
    double seconds = job == "threads" ? threaded_launches(!detail.empty())
                     : job == "graph" ? graph_replays()
                                      : launches(job == "cold", detail);
    CHECK(cudaGetLastError());
    std::cout << seconds << std::endl;
  }
}
