// Each GPU has a worker thread. On the second GPU alone, the first 2D copy never returns.
// expect: driver-hang says=cuMemcpy2D
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

enum { WIDTH = 640, HEIGHT = 480 };
static unsigned char image[HEIGHT][WIDTH];

static void *worker(void *argument) {
  int device = (intptr_t)argument;
  use_device(device);
  CUfunction blur = kernel("blur(ptr) touch $0; run 200");
  Copy2D upload = {.from = {.place = {MEMORY_HOST, image}, .pitch = WIDTH},
                   .to.place.type = MEMORY_DEVICE, .width = WIDTH, .height = HEIGHT};
  OK(cuMemAllocPitch_v2(&upload.to.place.device, &upload.to.pitch, WIDTH, HEIGHT, 4));
  if (device == 1) say("waiting");
  OK(cuMemcpy2D_v2(&upload)); // <- host
  OK(LAUNCH(blur, NULL, upload.to.place.device));
  OK(cuCtxSynchronize());
  return NULL;
}

int main(void) {
  standinStall("cuMemcpy2D", 1, 20000, 0);
  pthread_t workers[] = {new_thread(worker, 0), new_thread(worker, 1)};
  for (int i = 0; i < 2; i++) pthread_join(workers[i], NULL);
}
