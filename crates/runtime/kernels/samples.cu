// The kernels of the examples, the tests and the benchmark. `.ci/kernels make` makes samples.ptx.

typedef unsigned long long u64;

__device__ u64 thread_index() { return blockIdx.x * (u64)blockDim.x + threadIdx.x; }

template <class T> __device__ T* row(T* image, size_t pitch, unsigned y) {
  return (T*)((char*)image + y * pitch);
}

extern "C" __global__ void add(unsigned* data, size_t len, unsigned amount) {
  if (u64 i = thread_index(); i < len) data[i] += amount;
}

extern "C" __global__ void triple(const unsigned* from, size_t from_len, unsigned* to, size_t to_len) {
  if (u64 i = thread_index(); i < from_len && i < to_len) to[i] = 3 * from[i];
}

// The same under another name, for the benchmark to alternate with.
extern "C" __global__ void triple_too(const unsigned* from, size_t from_len, unsigned* to, size_t to_len) {
  if (u64 i = thread_index(); i < from_len && i < to_len) to[i] = 3 * from[i];
}

// The scale and the offset.
__constant__ float levels[2];

extern "C" __global__ void convert(cudaTextureObject_t from, float* to, size_t pitch, int width, int height) {
  u64 x = thread_index();
  unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  row(to, pitch, y)[x] = fmaf(tex2D<unsigned char>(from, x + 0.5f, y + 0.5f), levels[0], levels[1]);
}

extern "C" __global__ void shift(cudaTextureObject_t from, float* to, size_t pitch, int width, int height,
                                 float dx, float dy) {
  u64 x = thread_index();
  unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < width && y < height) row(to, pitch, y)[x] = tex2D<float>(from, x + 0.5f + dx, y + 0.5f + dy);
}

// Counts the items whose hash, after `rounds` rounds, is a multiple of 1024.
extern "C" __global__ void count_hits(u64* hits, size_t len, u64 first, u64 count, unsigned rounds) {
  u64 i = thread_index();
  if (i >= count || len == 0) return;
  unsigned hash = first + i;
  for (unsigned round = 0; round < rounds; round++) hash = (hash ^ hash >> 15) * 2654435761u + 1;
  if (hash % 1024 == 0) atomicAdd(hits, 1);
}

// A hang that ends by itself.
extern "C" __global__ void stall(unsigned* data, size_t len, unsigned milliseconds) {
  u64 start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < milliseconds * 1000000ull);
  if (thread_index() == 0 && len > 0) data[0] += 1;
}

extern "C" __global__ void crash() { __trap(); }
