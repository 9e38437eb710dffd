// Each thread runs the automaton of search/automaton.rs over stretches of the text. A transition is
// (next state << 1 | whether words end before this byte). States are numbered from the busiest on,
// and the first have their rows and their counters in shared memory.

struct Layout {
  unsigned classes, start, context, hot_rows, hot_counters;
};

constexpr unsigned BLOCK = 1024, STEP = 32;
// Each lookup waits for the one before, so a thread takes turns between this many stretches.
constexpr int RUNS = 3;
// In a hot row: the transition does not fit 16 bits. One more stands for all rows that are not hot.
constexpr unsigned FAR = 0xFFFF;

// Shared memory holds the classes of the 256 bytes, the hot rows, and then the hot counters.
extern __shared__ uint4 shared[];

__device__ __forceinline__ uint4 load_text(const uint4 *at) {
  // The hints keep the text out of the L1 cache, and bring the next step into the L2 cache too.
  uint4 bytes;
  asm("ld.global.nc.L1::no_allocate.L2::64B.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(bytes.x), "=r"(bytes.y), "=r"(bytes.z), "=r"(bytes.w)
      : "l"(at));
  return bytes;
}

// A step of each of two neighbouring lanes. Each lane loads half of both, so that a load takes whole
// sectors and need not keep them in the L1 cache, which the table needs.
struct Halves {
  uint4 of_even, of_odd;

  __device__ __forceinline__ void load(const uint4 *text, unsigned even_step, unsigned odd_step) {
    of_even = load_text(text + 2 * even_step + threadIdx.x % 2);
    of_odd = load_text(text + 2 * odd_step + threadIdx.x % 2);
  }

  __device__ __forceinline__ void exchange(uint4 (&own)[2]) const {
    bool is_odd = threadIdx.x % 2;
    uint4 given = is_odd ? of_even : of_odd;
    uint4 got = {__shfl_xor_sync(~0u, given.x, 1), __shfl_xor_sync(~0u, given.y, 1),
                 __shfl_xor_sync(~0u, given.z, 1), __shfl_xor_sync(~0u, given.w, 1)};
    own[0] = is_odd ? got : of_even, own[1] = is_odd ? of_odd : got;
  }
};

template <class Report>
__device__ __forceinline__ void scan(const uint4 *__restrict__ text, unsigned len,
                                     const unsigned *__restrict__ table, Layout layout,
                                     Report report) {
  const unsigned char *class_of = (const unsigned char *)shared;
  const unsigned short *hot = (const unsigned short *)(class_of + 256);
  unsigned steps = len / STEP, lead = layout.context / STEP, runs = gridDim.x * BLOCK * RUNS;
  unsigned share = max((steps - lead + runs - 1) / runs, lead), span = RUNS * share;
  unsigned thread = blockIdx.x * BLOCK + threadIdx.x, hot_end = layout.hot_rows * layout.classes;
  if (thread / 32 * 32 * (unsigned long long)span + lead >= steps) return;
  // A shuffle keeps the address in registers. Otherwise each lookup would fetch it again.
  table = (const unsigned *)__shfl_sync(~0u, (unsigned long long)table, 0);

  unsigned states[RUNS];
  for (unsigned &state : states) state = layout.start;
  // The first `lead` steps only bring the automaton into the right state.
  for (unsigned done = 0; done < lead + share; done++) {
    unsigned step[RUNS], mine[RUNS];
    uint4 bytes[RUNS][2];
    Halves halves[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      unsigned even = thread / 2 * 2 * span + run * share + done;
      halves[run].load(text, min(even, steps - 1), min(even + span, steps - 1));
    }
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      step[run] = thread * span + run * share + done;
      mine[run] = done >= lead && step[run] < steps;
      halves[run].exchange(bytes[run]);
    }
#pragma unroll 1
    for (int half = 0; half < 2; half++) {
      unsigned left[RUNS], flags[RUNS] = {};
      auto report_step = [&](int i) {
#pragma unroll
        for (int run = 0; run < RUNS; run++)
          if (flags[run]) report(left[run], step[run] * STEP + 16 * half + i);
      };
#pragma unroll
      for (int i = 0; i < 16; i++) {
        unsigned at[RUNS], transitions[RUNS];
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
          unsigned byte = __byte_perm(((const unsigned *)bytes[run])[i / 4], 0, 0x4440 + i % 4);
          at[run] = states[run] * layout.classes + class_of[byte];
          transitions[run] = hot[min(at[run], hot_end)];
        }
#pragma unroll
        for (int run = 0; run < RUNS; run++)
          if (transitions[run] == FAR) transitions[run] = __ldg(table + at[run]);
        // The last byte's words are reported while this one's lookups are under way.
        report_step(i - 1);
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
          left[run] = states[run], flags[run] = transitions[run] & mine[run];
          states[run] = transitions[run] >> 1;
        }
      }
      report_step(15);
      for (auto &own : bytes) own[0] = own[1];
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
