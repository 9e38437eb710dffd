// Each thread runs the automaton of search/automaton.rs over a stretch of the text. A transition is
// (next state << 1 | whether words end before this byte). States are numbered from the busiest on,
// and the first have their rows and their counters in shared memory.

struct Layout {
  unsigned classes, start, context, hot_rows, hot_counters;
};

constexpr unsigned BLOCK = 1024, STEP = 32;
// In a hot row: the transition does not fit 16 bits.
constexpr unsigned FAR = 0xFFFF;

// Shared memory holds the classes of the 256 bytes, the hot rows, and then the hot counters.
extern __shared__ uint4 shared[];

template <class Report>
__device__ __forceinline__ void scan(const uint4 *__restrict__ text, unsigned len,
                                     const unsigned *__restrict__ table, Layout layout,
                                     Report report) {
  const unsigned char *class_of = (const unsigned char *)shared;
  const unsigned short *hot = (const unsigned short *)(class_of + 256);
  unsigned steps = len / STEP, lead = layout.context / STEP, threads = gridDim.x * BLOCK;
  unsigned share = max((steps - lead + threads - 1) / threads, lead);
  unsigned long long start = lead + (blockIdx.x * BLOCK + threadIdx.x) * (unsigned long long)share;
  if (start >= steps) return;
  unsigned first = start, end = min(first + share, steps), state = layout.start;

  // The bytes before the stretch only bring the automaton into the right state.
  for (unsigned step = first - lead; step < end; step++) {
    uint4 a = text[2 * step], b = text[2 * step + 1];
    unsigned words[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}, mine = step >= first;
#pragma unroll
    for (int i = 0; i < STEP; i++) {
      unsigned at = state * layout.classes + class_of[words[i / 4] >> i % 4 * 8 & 255];
      unsigned transition = state < layout.hot_rows ? hot[at] : FAR;
      if (transition == FAR) transition = table[at];
      if (transition & mine) report(state, step * STEP + i);
      state = transition >> 1;
    }
  }
}

__device__ void load_hot(const uint4 *hot, size_t hot_bytes) {
  for (unsigned i = threadIdx.x; i < hot_bytes / 16; i += BLOCK) shared[i] = hot[i];
}

// One counter per state, however many words end there: dense matches cost one addition a byte.
extern "C" __global__ void __launch_bounds__(BLOCK, 1)
    count_words(const uint4 *text, size_t len, const unsigned *table, const uint4 *hot,
                size_t hot_bytes, Layout layout, unsigned long long *visits) {
  unsigned *counters = (unsigned *)(shared + hot_bytes / 16);
  load_hot(hot, hot_bytes);
  for (unsigned i = threadIdx.x; i < layout.hot_counters; i += BLOCK) counters[i] = 0;
  __syncthreads();
  scan(text, len, table, layout, [&](unsigned state, unsigned) {
    if (state < layout.hot_counters) atomicAdd(counters + state, 1);
    else atomicAdd(visits + state, 1);
  });
  __syncthreads();
  for (unsigned i = threadIdx.x; i < layout.hot_counters; i += BLOCK)
    if (counters[i]) atomicAdd(visits + i, counters[i]);
}

// Lists (offset, state) in any order. `ends` has room for one per byte.
extern "C" __global__ void __launch_bounds__(BLOCK, 1)
    find_words(const uint4 *text, size_t len, const unsigned *table, const uint4 *hot,
               size_t hot_bytes, Layout layout, uint2 *ends, unsigned *found) {
  load_hot(hot, hot_bytes);
  __syncthreads();
  scan(text, len, table, layout,
       [&](unsigned state, unsigned offset) { ends[atomicAdd(found, 1)] = {offset, state}; });
}
