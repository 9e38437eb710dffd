// NVRTC compiles this file too, with USER_TEST defined and `user_test` appended. It has no includes.
typedef unsigned long long u64;

// Philox4x32-10 of the counter (sample, pair, 0), as two doubles in [0, 1).
__device__ __forceinline__ double2 draw_pair(u64 seed, u64 sample, unsigned pair) {
  unsigned a = sample, b = sample >> 32, c = pair, d = 0, low = seed, high = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; round++) {
    u64 from_a = (u64)a * 0xD2511F53u, from_c = (u64)c * 0xCD9E8D57u;
    a = (unsigned)(from_c >> 32) ^ b ^ low, b = from_c;
    c = (unsigned)(from_a >> 32) ^ d ^ high, d = from_a;
    low += 0x9E3779B9u, high += 0xBB67AE85u;
  }
  const double unit = 1.0 / (1ull << 53);
  return {(((u64)b << 32 | a) >> 11) * unit, (((u64)d << 32 | c) >> 11) * unit};
}

struct Draws {
  u64 seed, sample;
  __device__ __forceinline__ double operator()(unsigned index) const {
    double2 pair = draw_pair(seed, sample, index / 2);
    return index % 2 ? pair.y : pair.x;
  }
};

template <class Test>
__device__ void count(u64 *accepted, u64 seed, u64 first, u64 samples, Test test) {
  u64 mine = 0, threads = gridDim.x * (u64)blockDim.x;
  for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < samples; i += threads)
    mine += test(Draws{seed, first + i});
  for (int step = 16; step; step /= 2) mine += __shfl_xor_sync(~0u, mine, step);
  if (threadIdx.x % 32 == 0) atomicAdd(accepted, mine);
}

#ifdef USER_TEST

__device__ __forceinline__ bool user_test(Draws u, double x, double y, double z, double w);

extern "C" __global__ void count_accepted(u64 *accepted, u64 seed, u64 first, u64 samples, unsigned) {
  count(accepted, seed, first, samples, [](Draws u) { return user_test(u, u(0), u(1), u(2), u(3)); });
}

#else

// The intrinsics keep the compiler from fusing operations, which would round differently.
__device__ double square(double value) { return __dmul_rn(value, value); }
__device__ double squares(Draws u) { return __dadd_rn(square(u(0)), square(u(1))); }

__device__ bool makes_triangle(Draws u) {
  double near = fmin(u(0), u(1)), far = fmax(u(0), u(1));
  return near < 0.5 && far > 0.5 && __dsub_rn(far, near) < 0.5;
}

// `test` is the number of a `Test`.
extern "C" __global__ void count_accepted(u64 *accepted, u64 seed, u64 first, u64 samples,
                                          unsigned test) {
  auto run = [&](auto accepts) { count(accepted, seed, first, samples, accepts); };
  if (test == 0) run([](Draws u) { return squares(u) < 1; });
  if (test == 1) run([](Draws u) { return __dadd_rn(squares(u), square(u(2))) < 1; });
  if (test == 2) run([](Draws u) { return makes_triangle(u); });
  if (test == 3) run([](Draws u) { return square(u(1)) >= __dmul_rn(4 * u(0), u(2)); });
}

// The host has the same number.
constexpr int PAIRS_PER_THREAD = 4;

extern "C" __global__ void fill_uniform(double *to, size_t len, u64 seed, u64 first) {
  size_t start = blockIdx.x * (size_t)blockDim.x * PAIRS_PER_THREAD + threadIdx.x;
#pragma unroll
  for (int k = 0; k < PAIRS_PER_THREAD; k++) {
    size_t i = start + k * blockDim.x;
    double2 pair = draw_pair(seed, first + i, 0);
    if (i < len / 2) ((double2 *)to)[i] = pair;
    else if (2 * i < len) to[2 * i] = pair.x;
  }
}

#endif
