// The part of the driver API that the stand-in cases use, and the stand-in's own controls.
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef uint64_t CUdeviceptr;
typedef struct context *CUcontext;
typedef struct stream *CUstream;
typedef struct event *CUevent;
typedef struct module *CUmodule;
typedef struct function *CUfunction;
typedef struct graph *CUgraph;
typedef struct graph_exec *CUgraphExec;

enum {
  INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEINITIALIZED = 4,
  INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, ECC_UNCORRECTABLE = 214,
  NVLINK_UNCORRECTABLE = 220, INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600,
  ILLEGAL_ADDRESS = 700, LAUNCH_OUT_OF_RESOURCES = 701, LAUNCH_TIMEOUT = 702,
  PEER_ACCESS_ALREADY_ENABLED = 704, LAUNCH_FAILED = 719, CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901, GRAPH_EXEC_UPDATE_FAILURE = 910,
};
enum { NON_BLOCKING = 1, DISABLE_TIMING = 2, PER_THREAD_DEFAULT_STREAM = 2 };
enum { CAPTURE_GLOBAL = 0, MEMORY_HOST = 1, MEMORY_DEVICE = 2, WAIT_EQUAL = 1 };
enum { THROTTLE_POWER_CAP = 0x4, THROTTLE_HARDWARE = 0x8, THROTTLE_HEAT = 0x40 };

typedef struct { int type; void *host; CUdeviceptr device; void *array; } Place;
typedef struct {
  struct { size_t x, y; Place place; size_t pitch; } from, to;
  size_t width, height;
} Copy2D;
typedef struct {
  struct { size_t x, y, z, level; Place place; CUcontext context; size_t pitch, height; } from, to;
  size_t width, height, depth;
} Copy3D;
typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  CUstream stream;
  void *attributes;
  unsigned attribute_count;
} LaunchConfig;
typedef struct {
  CUfunction function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
  void *kernel, *context;
} KernelNode;

typedef int LaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned shared_bytes, CUstream, void **arguments, void **extra);

int cuInit(unsigned flags);
int cuDriverGetVersion(int *);
int cuGetProcAddress(const char *, void **, int version, uint64_t flags);
int cuGetProcAddress_v2(const char *, void **, int version, uint64_t flags, int *status);

int cuDevicePrimaryCtxRetain(CUcontext *, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active);
int cuCtxCreate_v2(CUcontext *, unsigned flags, int device);
int cuCtxDestroy_v2(CUcontext);
int cuCtxSetCurrent(CUcontext);
int cuCtxGetCurrent(CUcontext *);
int cuCtxSynchronize(void);
int cuCtxEnablePeerAccess(CUcontext, unsigned flags);

int cuModuleLoadData(CUmodule *, const void *image);
int cuModuleUnload(CUmodule);
int cuModuleGetFunction(CUfunction *, CUmodule, const char *name);
int cuModuleEnumerateFunctions(CUfunction *, unsigned count, CUmodule);
int cuLibraryLoadData(CUmodule *, const void *image, void *, void *, unsigned, void *, void *, unsigned);
int cuLibraryGetKernel(CUfunction *, CUmodule, const char *name);
LaunchKernel cuLaunchKernel, cuLaunchKernel_ptsz;
int cuLaunchKernelEx(const LaunchConfig *, CUfunction, void **arguments, void **extra);
int cuLaunchHostFunc(CUstream, void (*)(void *), void *data);
int cuLaunchHostFunc_v2(CUstream, void (*)(void *), void *data, unsigned mode);
int cuLogsRegisterCallback(void (*)(void *, int level, char *, size_t), void *data, void *handle);
int cuCheckpointProcessLock(int pid, void *options);
int cuCheckpointProcessUnlock(int pid, void *options);

int cuStreamCreate(CUstream *, unsigned flags);
int cuStreamDestroy_v2(CUstream);
int cuStreamQuery(CUstream);
int cuStreamSynchronize(CUstream);
int cuStreamSynchronize_ptsz(CUstream);
int cuStreamWaitEvent(CUstream, CUevent, unsigned flags);
int cuStreamWaitValue32_v2(CUstream, CUdeviceptr, uint32_t value, unsigned flags);
int cuStreamWriteValue32_v2(CUstream, CUdeviceptr, uint32_t value, unsigned flags);
int cuEventCreate(CUevent *, unsigned flags);
int cuEventRecord(CUevent, CUstream);
int cuCtxWaitEvent(CUcontext, CUevent);
int cuEventQuery(CUevent);
int cuEventSynchronize(CUevent);
int cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

int cuStreamBeginCapture_v2(CUstream, int mode);
int cuStreamBeginRecaptureToGraph(CUstream, int mode, CUgraph, void *on_mismatch, void *data);
int cuStreamBeginCaptureToCig(CUstream, void *parameters);
int cuStreamEndCaptureToCig(CUstream);
int cuGraphKernelNodeSetParams_v2(void *node, const KernelNode *);
int cuStreamEndCapture(CUstream, CUgraph *);
int cuGraphGetNodes(CUgraph, void **nodes, size_t *count);
int cuGraphInstantiateWithFlags(CUgraphExec *, CUgraph, uint64_t flags);
int cuGraphExecUpdate_v2(CUgraphExec, CUgraph, void *result);
int cuGraphExecKernelNodeSetParams_v2(CUgraphExec, void *node, const KernelNode *);
int cuGraphDestroy(CUgraph);
int cuGraphExecDestroy(CUgraphExec);
int cuGraphUpload(CUgraphExec, CUstream);
int cuGraphLaunch(CUgraphExec, CUstream);

int cuMemGetInfo_v2(size_t *free, size_t *total);
int cuMemAlloc_v2(CUdeviceptr *, size_t);
int cuMemAllocPitch_v2(CUdeviceptr *, size_t *pitch, size_t width, size_t height, unsigned element);
int cuMemAllocManaged(CUdeviceptr *, size_t, unsigned flags);
int cuMemAllocAsync(CUdeviceptr *, size_t, CUstream);
int cuMemHostAlloc(void **, size_t, unsigned flags);
int cuMemHostRegister_v2(void *, size_t, unsigned flags);
int cuMemHostUnregister(void *);
int cuMemFree_v2(CUdeviceptr);
int cuMemFreeAsync(CUdeviceptr, CUstream);
int cuMemFreeHost(void *);
int cuMemAddressReserve(CUdeviceptr *, size_t, size_t alignment, CUdeviceptr, uint64_t flags);
int cuMemCreate(uint64_t *, size_t, const void *properties, uint64_t flags);
int cuMemMap(CUdeviceptr, size_t, size_t offset, uint64_t physical, uint64_t flags);
int cuMemSetAccess(CUdeviceptr, size_t, const void *access, size_t count);
int cuMemUnmap(CUdeviceptr, size_t);
int cuMemRelease(uint64_t physical);
int cuPointerGetAttribute(void *, int attribute, CUdeviceptr);

int cuMemcpyHtoD_v2(CUdeviceptr, const void *, size_t);
int cuMemcpyDtoH_v2(void *, CUdeviceptr, size_t);
int cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t, CUstream);
int cuMemcpyPeer(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t);
int cuMemcpy2D_v2(const Copy2D *);
int cuMemcpy3D_v2(const Copy3D *);
int cuMemsetD32_v2(CUdeviceptr, unsigned value, size_t count);

void standinStall(const char *call_prefix, unsigned device, unsigned ms, int holds_driver);
size_t standinStallsLeft(void);
void standinFreeze(unsigned device, unsigned ms);
void standinWatchdog(unsigned device, unsigned ms);
void standinThrottle(unsigned device, uint64_t reasons);
void standinXid(unsigned device, unsigned xid);
void standinOtherProcess(unsigned device, unsigned pid, uint64_t bytes, int graphics, unsigned busy_ms);
uint64_t standinUnreadyQueries(void);
void standinEventsLeft(unsigned count);
void standinSet(unsigned device, const char *setting, uint64_t value);
