// The bugs of `realtime --plant`.

__device__ unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Nothing ever sets the flag.
extern "C" __global__ void wait_for_flag(const volatile unsigned char *flag, unsigned long long patience) {
  unsigned long long start = nanoseconds();
  while (*flag == 0 && nanoseconds() - start < patience) {}
}

// The row's offset lies beyond every address that a GPU has.
extern "C" __global__ void clear_row(unsigned char *pixels, unsigned long long offset) {
  pixels[offset + threadIdx.x] = 0;
}

extern "C" __global__ void copy_alone(const volatile unsigned char *from, size_t from_len,
                                      volatile unsigned char *to, size_t to_len) {
  for (size_t i = 0; i < min(from_len, to_len); i++) to[i] = from[i];
}
