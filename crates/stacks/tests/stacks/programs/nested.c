// Threads at the end of known call chains.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))
static volatile int after;

KEEP void litter(int depth) {
  if (depth) litter(depth - 1);
  after++;
}
void (*volatile litter_by_pointer)(int) = litter;
KEEP void litter_through_pointers(int depth) {
  if (depth) litter_through_pointers(depth - 1);
  litter_by_pointer(0);
  after++;
}

static inline __attribute__((always_inline)) void inlined(char *buffer) {
  after += read(0, buffer, 1); // reads
}
KEEP void inner(void) {
  char unset[600];
  inlined(unset); // inlines
  after++;
}
void (*volatile inner_by_pointer)(void) = inner;
KEEP void middle(void) {
  litter_through_pointers(20);
  inner_by_pointer(); // calls through a pointer
  after++;
}

KEEP void growing(int bytes) {
  char *unset = alloca(bytes);
  after += read(0, unset, 1);
}
KEEP void *with_alloca(void *unused) {
  pthread_setname_np(pthread_self(), "alloca");
  litter_through_pointers(20);
  growing(400 + after % 2);
  return unused;
}

KEEP void handler(int signal) { after += pause() + signal; }
KEEP void *signalled(void *unused) {
  pthread_setname_np(pthread_self(), "handler");
  signal(SIGUSR1, handler);
  raise(SIGUSR1);
  return unused;
}

KEEP void *spinning(void *unused) {
  pthread_setname_np(pthread_self(), "spinning");
  struct timespec now;
  while (clock_gettime(CLOCK_MONOTONIC, &now) == 0) {}
  return unused;
}

int main(void) {
  alarm(30);
  pthread_t thread;
  pthread_create(&thread, 0, with_alloca, 0);
  pthread_create(&thread, 0, signalled, 0);
  pthread_create(&thread, 0, spinning, 0);
  puts("ready");
  fflush(stdout);
  middle(); // calls directly
  return 0;
}
