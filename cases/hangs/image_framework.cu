// A framework has worker threads, and images that copy themselves to the host on demand.
// One worker's 2D copy never returns, and the main thread waits for that worker.
// expect: kernel-hang kernel=normalize_rows says="Memcpy2D"
// flags: --hang-after 1s --on-hang kill
#include <future>
#include <vector>

#include "harness.cuh"

constexpr int WIDTH = 640, HEIGHT = 48;

// Each row waits for the row above it, so the first row has to be told to begin.
__global__ void normalize_rows(char *pixels, size_t pitch, volatile int *turn, int first) {
  unsigned long long start = nanos();
  while (*turn < first + (int)blockIdx.x && patient(start)) {}  // <- device
  for (int x = threadIdx.x; x < WIDTH; x += blockDim.x) pixels[blockIdx.x * pitch + x] = 1;
  __syncthreads();
  if (threadIdx.x == 0) *turn = first + blockIdx.x + 1;
}

struct Image {
  cudaStream_t stream = new_stream();
  int *turn = device_zeros<int>();
  char *device = nullptr;
  size_t pitch = 0;
  std::vector<char> host = std::vector<char>(WIDTH * HEIGHT);
  bool host_is_stale = false;

  Image() { CHECK(cudaMallocPitch(&device, &pitch, WIDTH, HEIGHT)); }

  void normalize(int first) {
    normalize_rows<<<HEIGHT, 32, 0, stream>>>(device, pitch, turn, first);  // <- host
    host_is_stale = true;
  }

  char at(int x, int y) {
    if (host_is_stale) {
      CHECK(cudaMemcpy2DAsync(host.data(), WIDTH, device, pitch, WIDTH, HEIGHT,
                              cudaMemcpyDeviceToHost, stream));
      CHECK(cudaStreamSynchronize(stream));
      host_is_stale = false;
    }
    return host[y * WIDTH + x];
  }
};

int main() {
  Image images[2];
  for (int worker = 0; worker < 2; worker++) {
    auto pixel = std::async(std::launch::async, [&] {
      CHECK(cudaSetDevice(0));
      images[worker].normalize(worker);  // Right for worker 0 alone.
      if (worker == 1) say("waiting");
      return images[worker].at(0, 0);
    });
    printf("worker %d: %d\n", worker, pixel.get());
  }
}
