// A Monte Carlo kernel draws points until one lies in a circle. In one batch a thread's seed is 0,
// its generator gives 0 for ever, and the host stays in its synchronize.
// expect: kernel-hang kernel=simulate
// flags: --hang-after 1s --on-hang kill
#include "harness.cuh"

__device__ __forceinline__ float draw(unsigned &state) {
  state ^= state << 13;
  state ^= state >> 17;
  state ^= state << 5;
  return state / 2147483648.0f - 1;
}

__global__ void simulate(unsigned first_seed, float *sum) {
  unsigned long long start = nanos();
  unsigned state = (first_seed + blockIdx.x * blockDim.x + threadIdx.x) * 2654435761u;
  float x, y;
  do x = draw(state), y = draw(state); while (x * x + y * y >= 1 && patient(start));  // <- device
  atomicAdd(sum, x * x + y * y);
}

int main() {
  float *sum = device_zeros<float>();
  for (int batch = 20; batch >= 0; batch--) {
    simulate<<<64, 128>>>(batch * 64 * 128, sum);  // <- host
    if (batch == 0) say("waiting");
    CHECK(cudaDeviceSynchronize());
  }
}
