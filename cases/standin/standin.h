// Helpers for the stand-in cases. A call that a finding may name is made by a macro, never by a
// function here, so that its line is the case's own.
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cuda_api.h"

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define RETURNS(wanted, call) check((call), (wanted), #call, __LINE__)
#define OK(call) RETURNS(0, call)
#define HOLDS(condition) RETURNS(1, !!(condition))

// Up to four arguments, each a number or a device pointer.
#define ARGUMENTS(...) pointers_to((void *[4]){0}, (uint64_t[4]){__VA_ARGS__})
#define LAUNCH_WITH(launcher, kernel, blocks, threads, stream, ...) \
  (launcher)(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, ARGUMENTS(__VA_ARGS__), NULL)
#define LAUNCH_SHAPED(...) LAUNCH_WITH(cuLaunchKernel, __VA_ARGS__)
#define LAUNCH(kernel, ...) LAUNCH_SHAPED(kernel, 64, 256, __VA_ARGS__)

// The host's view of a word of pinned memory.
#define WORD(address) (*(volatile uint32_t *)(address))
#define VARIANT(name) (argc > 1 && strcmp(argv[1], name) == 0)

// A stall case's loop, and the step at which it stalls.
enum { STEPS = 1500, ODD_STEP = 1100, STEP_US = 400 };

static inline void check(long got, long wanted, const char *what, int line) {
  if (got == wanted) return;
  fprintf(stderr, "check failed on line %d: %s gave %ld, not %ld\n", line, what, got, wanted);
  fflush(stdout);
  _exit(1);
}

static inline void **pointers_to(void **pointers, uint64_t *values) {
  for (int i = 0; i < 4; i++) pointers[i] = &values[i];
  return pointers;
}

static inline void say(const char *line) {
  puts(line);
  fflush(stdout);
}

static inline CUcontext use_device(int device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

// Makes every hang on the host end by itself, as the stand-in's own do.
static inline void give_up_later(void) { alarm(25); }

typedef struct {
  struct { uint32_t magic; uint16_t version, header_bytes; uint64_t bytes; } header;
  struct {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t bytes, unused;
    uint16_t minor, major;
    uint32_t architecture;
    uint64_t more[4];
  } entry;
  char script[512];
} FatBinary;

// Wraps a script as machine code for one architecture, so that nothing takes it for PTX.
static inline FatBinary *fat_binary(const char *script, unsigned architecture) {
  FatBinary *image = malloc(sizeof *image);
  *image = (FatBinary){
      .header = {0xba55ed50, 1, sizeof image->header, sizeof *image - sizeof image->header},
      .entry = {2, 0x101, sizeof image->entry, sizeof image->script, .architecture = architecture}};
  snprintf(image->script, sizeof image->script, "%s", script);
  return image;
}

// Loads the kernel of a one-line script into the current context, ready to run.
static inline CUfunction kernel(const char *script) {
  CUmodule module;
  CUfunction function;
  FatBinary *image = fat_binary(script, 90);
  char *name = strndup(script, strcspn(script, "("));
  OK(cuModuleLoadData(&module, image));
  OK(cuModuleGetFunction(&function, module, name));
  free(name);
  free(image);
  return function;
}

// As the CUDA runtime does it: the code is loaded by the first launch.
static inline CUfunction lazy_kernel(const char *script, unsigned architecture) {
  CUmodule library;
  CUfunction function;
  char *name = strndup(script, strcspn(script, "("));
  OK(cuLibraryLoadData(&library, fat_binary(script, architecture), NULL, NULL, 0, NULL, NULL, 0));
  OK(cuLibraryGetKernel(&function, library, name));
  free(name);
  return function;
}

static inline CUstream new_stream(void) {
  CUstream stream;
  OK(cuStreamCreate(&stream, NON_BLOCKING));
  return stream;
}

static inline CUevent new_event(void) {
  CUevent event;
  OK(cuEventCreate(&event, DISABLE_TIMING));
  return event;
}

// A zeroed word that the host and both devices can reach.
static inline CUdeviceptr new_word(void) {
  void *word;
  OK(cuMemHostAlloc(&word, 4, 0));
  WORD(word) = 0;
  return (CUdeviceptr)word;
}

static inline pthread_t new_thread(void *(*body)(void *), intptr_t argument) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, body, (void *)argument));
  return thread;
}

static inline int exit_status_of(pid_t child) {
  int status;
  RETURNS(child, waitpid(child, &status, 0));
  return status;
}
