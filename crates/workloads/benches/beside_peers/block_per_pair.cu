// The peer of `triples`: a block of 512 threads looks at every point for one pair.
extern "C" __global__ void block_per_pair(const float4 *__restrict__ points, size_t count,
                                          const uint2 *pairs, float threshold, unsigned *nearest) {
  __shared__ unsigned long long warps[16];
  auto squared = [](float4 a, float4 b) {
    return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y) + (a.z - b.z) * (a.z - b.z);
  };
  uint2 pair = pairs[blockIdx.x];
  float4 a = points[pair.x], b = points[pair.y];
  float4 middle = {(a.x + b.x) / 2, (a.y + b.y) / 2, (a.z + b.z) / 2};
  float least = 3e38f;
  unsigned which = ~0u;
  for (unsigned k = threadIdx.x; k < (unsigned)count; k += 512) {
    float distance = squared(points[k], middle);
    if (distance < least && k != pair.x && k != pair.y) least = distance, which = k;
  }
  unsigned long long best = (unsigned long long)__float_as_uint(least) << 32 | which;
  for (int step = 16; step; step /= 2) best = min(best, __shfl_xor_sync(~0u, best, step));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = best;
  __syncthreads();
  if (threadIdx.x >= 16) return;
  best = warps[threadIdx.x];
  for (int step = 8; step; step /= 2) best = min(best, __shfl_xor_sync(0xFFFF, best, step));
  if (threadIdx.x == 0)
    nearest[blockIdx.x] = __uint_as_float(best >> 32) / squared(a, b) < threshold ? best : ~0u;
}
