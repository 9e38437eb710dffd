// Each thread moves 16 bytes. The first few also move the bytes that are left over.
extern "C" __global__ void copy_bytes(const unsigned char *__restrict__ from, size_t from_len,
                                      unsigned char *__restrict__ to, size_t to_len) {
  size_t len = min(from_len, to_len), vectors = len / 16;
  size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
  if (i < vectors) ((uint4 *)to)[i] = ((const uint4 *)from)[i];
  if (i < len % 16) to[vectors * 16 + i] = from[vectors * 16 + i];
}
