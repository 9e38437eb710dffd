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

// A thread sets COLUMNS neighbouring floats. The last may lie in the padding at a row's end.
template <int COLUMNS, class Pixel>
__device__ void fill_level(float *pyramid, Level level, Pixel pixel) {
  int x = (blockIdx.x * blockDim.x + threadIdx.x) * COLUMNS - BORDER;
  int y = blockIdx.y * blockDim.y + threadIdx.y - BORDER;
  if (x >= level.width + BORDER || y >= level.height + BORDER) return;
  struct alignas(4 * COLUMNS) Greys {
    float at[COLUMNS];
  } greys;
  for (int i = 0; i < COLUMNS; i++)
    greys.at[i] = pixel(mirror(x + i, level.width), mirror(y, level.height));
  *(Greys *)(pyramid + level.origin + y * level.stride + x) = greys;
}

// The host has the same numbers. The first keeps the products of gradients finite.
constexpr float MAX_GREY = 65536;
constexpr int BASE_COLUMNS = 4;

// `scale` turns pixels into grey levels. A NaN becomes black.
template <class Pixel>
__device__ void fill_base(const char *frame, size_t pitch, float scale, float *pyramid, Level level) {
  fill_level<BASE_COLUMNS>(pyramid, level, [&](int x, int y) {
    float grey = ((const Pixel *)(frame + y * pitch))[x] * scale;
    return isnan(grey) ? 0 : fminf(fmaxf(grey, -MAX_GREY), MAX_GREY);
  });
}

extern "C" __global__ void pyramid_base_u8(const char *frame, size_t pitch, int, int, float scale,
                                           float *pyramid, Level level) {
  fill_base<unsigned char>(frame, pitch, scale, pyramid, level);
}

extern "C" __global__ void pyramid_base_u16(const char *frame, size_t pitch, int, int, float scale,
                                            float *pyramid, Level level) {
  fill_base<unsigned short>(frame, pitch, scale, pyramid, level);
}

extern "C" __global__ void pyramid_base_f32(const char *frame, size_t pitch, int, int, float scale,
                                            float *pyramid, Level level) {
  fill_base<float>(frame, pitch, scale, pyramid, level);
}

// An 8-bit frame's levels are rounded, as OpenCV's are.
extern "C" __global__ void pyramid_halve(float *pyramid, Level from, Level to, unsigned rounds) {
  fill_level<1>(pyramid, to, [&](int x, int y) {
    auto row = [&](int dy) {
      const float2 *at = (const float2 *)(pyramid + from.origin + (2 * y + dy) * from.stride) + x;
      float2 left = at[-1], middle = at[0];
      return left.x + at[1].x + 4 * (left.y + middle.y) + 6 * middle.x;
    };
    float grey = (row(-2) + row(2) + 4 * (row(-1) + row(1)) + 6 * row(0)) / 256;
    return rounds ? floorf(grey + 0.5f) : grey;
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

// The lane's pixel in the row `top`, where lane 1 has the column `left`.
__device__ const float *column_at(const float *pyramid, Level level, int left, int top, int window) {
  int lane = min((int)threadIdx.x % 32, window + 2);
  return pyramid + (level.origin + top * level.stride + left - 1 + lane);
}

// Interpolates ROWS rows from one pixel left of (x, y) on. A lane gets one column.
template <int ROWS>
__device__ __forceinline__ void sample(const float *pyramid, Level level, float x, float y,
                                       int first_row, int window, float (&column)[ROWS]) {
  float left = floorf(x), top = floorf(y), across = x - left, down = y - top;
  const float *at = column_at(pyramid, level, left, (int)top + first_row, window);
  float above = __ldg(at);
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    float below = __ldg(at + (row + 1) * level.stride), here = above + down * (below - above);
    column[row] = here + across * (__shfl_down_sync(~0u, here, 1) - here);
    above = below;
  }
}

// A column's differences from the patch times its gradients, at each of four neighbouring pixels.
// Interpolating these equals interpolating the pixels, so steps within one pixel load nothing.
struct Products {
  float2 cell, sums[2][2];

  template <int ROWS>
  __device__ __forceinline__ void load(const float *pyramid, Level level, float2 to, int window,
                                       const float2 (&gradients)[ROWS], float2 own) {
    cell = to;
    sums[0][0] = sums[0][1] = sums[1][0] = sums[1][1] = {-own.x, -own.y};
    const float *at = column_at(pyramid, level, cell.x, cell.y, window);
#pragma unroll
    for (int row = 0; row <= ROWS; row++) {
      float here = __ldg(at + row * level.stride);
      float pixels[] = {here, __shfl_down_sync(~0u, here, 1)};
#pragma unroll
      for (int corner = 0; corner < 4; corner++) {
        int dy = corner / 2, dx = corner % 2;
        if (row - dy < 0 || row - dy >= ROWS) continue;
        sums[dy][dx].x += pixels[dx] * gradients[row - dy].x;
        sums[dy][dx].y += pixels[dx] * gradients[row - dy].y;
      }
    }
  }

  __device__ float2 at(float2 corner) const {
    auto between = [](float2 from, float2 to, float share) {
      return float2{from.x + share * (to.x - from.x), from.y + share * (to.y - from.y)};
    };
    float across = corner.x - cell.x, down = corner.y - cell.y;
    return between(between(sums[0][0], sums[0][1], across), between(sums[1][0], sums[1][1], across), down);
  }
};

// Gradients fade to nothing over the pixel beyond the frame's edge. The patch begins at `first`,
// and has `end` pixels before that edge or its own.
__device__ float coverage(float first, float end, int index) {
  return fminf(__saturatef(first + (index + 1)), __saturatef(end - index));
}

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
    float around[ROWS + 2], slope[ROWS + 2], smooth[ROWS + 2], xx = 0, xy = 0, yy = 0;
    sample(before, level, corner.x, corner.y, -1, window, around);
#pragma unroll
    for (int row = 0; row < ROWS + 2; row++) {
      float left = __shfl_up_sync(~0u, around[row], 1), right = __shfl_down_sync(~0u, around[row], 1);
      slope[row] = right - left, smooth[row] = 3 * (left + right) + 10 * around[row];
    }
    float weight = in_window ? coverage(corner.x, level.width - corner.x, lane - 1) / 32 : 0;
    float rows = fminf(level.height - corner.y, window);
    float2 gradients[ROWS], own = {0, 0};
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      float share = weight * coverage(corner.y, rows, row);
      float gx = share * (3 * (slope[row] + slope[row + 2]) + 10 * slope[row + 1]);
      float gy = share * (smooth[row + 2] - smooth[row]);
      gradients[row] = {gx, gy}, patch[row] = around[row + 1];
      xx += gx * gx, xy += gx * gy, yy += gy * gy;
      own.x += patch[row] * gx, own.y += patch[row] * gy;
    }
    xx = warp_sum(xx), xy = warp_sum(xy), yy = warp_sum(yy);
    float determinant = xx * yy - xy * xy;
    float weakest = (xx + yy - sqrtf((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2;
    status = FLAT;
    if (weakest < 0.1024f * area || determinant <= 0) continue;

    status = TRACKED;
    float2 last = {0, 0};
    float inverse = 1 / determinant;
    Products products = {{INFINITY, INFINITY}};
    for (int iteration = 0; iteration < plan.iterations; iteration++) {
      float2 at = {corner.x + flow.x, corner.y + flow.y};
      if (!touches(level, at, window)) {
        status = OUTSIDE;
        break;
      }
      float2 cell = {floorf(at.x), floorf(at.y)};
      if (cell.x != products.cell.x || cell.y != products.cell.y)
        products.load(after, level, cell, window, gradients, own);
      float2 mismatch = products.at(at);
      float bx = warp_sum(mismatch.x), by = warp_sum(mismatch.y);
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
