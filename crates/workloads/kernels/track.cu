// A pyramid is one buffer of floats. Each level has a mirrored border, so no sample needs a check.
constexpr int BORDER = 32, MAX_LEVELS = 8;

struct Level {
  int origin, stride, width, height;
};

struct Plan {
  Level levels[MAX_LEVELS];
  int level_count, window, iterations;
  float max_residual;
};

enum Status : unsigned { TRACKED, OUTSIDE, FLAT, CHANGED };

struct Point {
  float x, y, residual;
  Status status;
};

__device__ int mirror(int i, int size) {
  if ((unsigned)i < size) return i;
  int period = max(2 * size - 2, 1);
  i = abs(i) % period;
  return i < size ? i : period - i;
}

template <class Pixel>
__device__ void fill_level(float *pyramid, Level level, Pixel pixel) {
  int x = blockIdx.x * blockDim.x + threadIdx.x - BORDER;
  int y = blockIdx.y * blockDim.y + threadIdx.y - BORDER;
  if (x < level.width + BORDER && y < level.height + BORDER)
    pyramid[level.origin + y * level.stride + x] =
        pixel(mirror(x, level.width), mirror(y, level.height));
}

extern "C" __global__ void pyramid_base(const unsigned char *frame, size_t pitch, int, int,
                                        float *pyramid, Level level) {
  fill_level(pyramid, level, [&](int x, int y) { return frame[y * pitch + x]; });
}

// The sums are whole numbers under 2^24, so they are exact in any order.
extern "C" __global__ void pyramid_halve(float *pyramid, Level from, Level to) {
  fill_level(pyramid, to, [&](int x, int y) {
    auto row = [&](int dy) {
      const float2 *at = (const float2 *)(pyramid + from.origin + (2 * y + dy) * from.stride) + x;
      float2 left = at[-1], middle = at[0];
      return left.x + at[1].x + 4 * (left.y + middle.y) + 6 * middle.x;
    };
    return floorf((row(-2) + row(2) + 4 * (row(-1) + row(1)) + 6 * row(0)) / 256 + 0.5f);
  });
}

__device__ float warp_sum(float value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

// False for NaN too.
__device__ bool touches(Level level, float2 corner, int window) {
  return corner.x >= -window && corner.x < level.width && corner.y >= -window &&
         corner.y < level.height;
}

// Interpolates ROWS rows from one pixel left of (x, y) on. A lane gets one column.
template <int ROWS>
__device__ __forceinline__ void sample(const float *pyramid, Level level, float x, float y,
                                       int first_row, int window, float (&column)[ROWS]) {
  float left = floorf(x), top = floorf(y), across = x - left, down = y - top;
  int lane = min((int)threadIdx.x % 32, window + 2);
  const float *at =
      pyramid + (level.origin + ((int)top + first_row) * level.stride + (int)left - 1 + lane);
  float above = __ldg(at);
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    float below = __ldg(at + (row + 1) * level.stride), here = above + down * (below - above);
    column[row] = here + across * (__shfl_down_sync(~0u, here, 1) - here);
    above = below;
  }
}

// Gradients fade to nothing over the pixel beyond the frame's edge.
__device__ float coverage(float at, int size) { return __saturatef(fminf(at + 1, size - at)); }

// A warp tracks a point. Lanes 1 to `window` keep a column of the patch each, in registers.
template <int ROWS>
__device__ __forceinline__ void track(const float *before, const float *after, const Plan &plan,
                                      Point *points, unsigned first, unsigned end) {
  unsigned index = first + (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (index >= end) return;
  Point point = points[index];
  if (point.status != TRACKED) return;
  int lane = threadIdx.x % 32, window = plan.window;
  bool in_window = lane >= 1 && lane <= window;
  float half = (window - 1) / 2, area = window * window, patch[ROWS], seen[ROWS];
  float2 flow = {0, 0}, corner;
  Status status;

  for (int number = plan.level_count - 1; number >= 0; number--) {
    Level level = plan.levels[number];
    float scale = 1.0f / (1 << number);
    corner = {point.x * scale - half, point.y * scale - half};
    flow = {2 * flow.x, 2 * flow.y};
    status = OUTSIDE;
    if (!touches(level, corner, window)) continue;

    // Scharr's operator and the interpolation commute, so the gradients come from the samples.
    float around[ROWS + 2], gx[ROWS], gy[ROWS], xx = 0, xy = 0, yy = 0;
    sample(before, level, corner.x, corner.y, -1, window, around);
    float weight = in_window ? coverage(corner.x + lane - 1, level.width) / 32 : 0;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      float smooth = 3 * (around[row] + around[row + 2]) + 10 * around[row + 1];
      float slope = around[row + 2] - around[row];
      float share = row < window ? weight * coverage(corner.y + row, level.height) : 0;
      gx[row] = share * (__shfl_down_sync(~0u, smooth, 1) - __shfl_up_sync(~0u, smooth, 1));
      gy[row] = share * (3 * (__shfl_down_sync(~0u, slope, 1) + __shfl_up_sync(~0u, slope, 1)) +
                         10 * slope);
      patch[row] = around[row + 1];
      xx += gx[row] * gx[row], xy += gx[row] * gy[row], yy += gy[row] * gy[row];
    }
    xx = warp_sum(xx), xy = warp_sum(xy), yy = warp_sum(yy);
    float determinant = xx * yy - xy * xy;
    float weakest = (xx + yy - sqrtf((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2;
    status = FLAT;
    if (weakest < 0.1024f * area || determinant <= 0) continue;

    status = TRACKED;
    float2 last = {0, 0};
    float inverse = 1 / determinant;
    for (int iteration = 0; iteration < plan.iterations; iteration++) {
      float2 at = {corner.x + flow.x, corner.y + flow.y};
      if (!touches(level, at, window)) {
        status = OUTSIDE;
        break;
      }
      sample(after, level, at.x, at.y, 0, window, seen);
      float bx = 0, by = 0;
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        float difference = seen[row] - patch[row];
        bx += difference * gx[row], by += difference * gy[row];
      }
      bx = warp_sum(bx), by = warp_sum(by);
      float2 step = {(xy * by - yy * bx) * inverse, (xy * bx - xx * by) * inverse};
      flow = {flow.x + step.x, flow.y + step.y};
      if (step.x * step.x + step.y * step.y <= 1e-4f) break;
      if (iteration > 0 && fabsf(step.x + last.x) < 0.01f && fabsf(step.y + last.y) < 0.01f) {
        flow = {flow.x - step.x / 2, flow.y - step.y / 2};
        break;
      }
      last = step;
    }
  }

  Level base = plan.levels[0];
  float x = point.x + flow.x, y = point.y + flow.y;
  bool inside = x >= -0.5f && x <= base.width - 0.5f && y >= -0.5f && y <= base.height - 0.5f;
  if (status == TRACKED && !inside) status = OUTSIDE;
  if (status == TRACKED) {
    sample(after, base, x - half, y - half, 0, window, seen);
    float sum = 0;
#pragma unroll
    for (int row = 0; row < ROWS; row++)
      if (in_window && row < window) sum += fabsf(seen[row] - patch[row]);
    point.residual = warp_sum(sum) / area;
    if (point.residual > plan.max_residual) status = CHANGED;
    else point.x = x, point.y = y;
  }
  point.status = status;
  __syncwarp();
  if (lane == 0) points[index] = point;
}

extern "C" __global__ void __launch_bounds__(64)
    track_points(const float *before, const float *after, const __grid_constant__ Plan plan,
                 Point *points, unsigned first, unsigned end) {
  track<21>(before, after, plan, points, first, end);
}

extern "C" __global__ void __launch_bounds__(64)
    track_points_wide(const float *before, const float *after, const __grid_constant__ Plan plan,
                      Point *points, unsigned first, unsigned end) {
  track<29>(before, after, plan, points, first, end);
}
