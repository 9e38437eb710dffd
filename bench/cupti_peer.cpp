// The peer: CUPTI's driver callbacks and kernel records, with handlers that do nothing.
// The driver loads it through CUDA_INJECTION64_PATH. If KERNEL_NAMES names a file, it also writes
// the name of every kernel that ran there, one to a line.
#include <cupti_activity.h>
#include <cupti_callbacks.h>

#include "../cases/common/harness.h"

namespace {

constexpr size_t BUFFER_BYTES = 8 << 20;
FILE *names;

void CUPTIAPI on_call(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}

void CUPTIAPI give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = static_cast<uint8_t *>(malloc(BUFFER_BYTES));
  *size = BUFFER_BYTES;
  *most_records = 0;
}

void CUPTIAPI take_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t used) {
  CUpti_Activity *record = nullptr;
  while (names && cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      // Later versions of the record only add fields.
      fprintf(names, "%s\n", reinterpret_cast<CUpti_ActivityKernel9 *>(record)->name);
    }
  }
  free(buffer);
}

}  // namespace

extern "C" int InitializeInjection() {
  if (const char *path = getenv("KERNEL_NAMES")) names = fopen(path, "a");
  CUpti_SubscriberHandle subscriber;
  CHECK(cuptiSubscribe(&subscriber, on_call, nullptr));
  CHECK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API));
  CHECK(cuptiActivityRegisterCallbacks(give_buffer, take_buffer));
  CHECK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
  return 1;
}
