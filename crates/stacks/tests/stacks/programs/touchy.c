// Counts everything by which a program could notice a ptrace stop, until its input ends.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static atomic_int interrupted, cut_short, sent, received, done;
static int ends[2];

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

// Computes for long enough to be interrupted, then dips into a call that fails with EINTR.
static void *alternating(void *unused) {
  int events = epoll_create1(0);
  struct epoll_event event;
  for (;;) {
    for (double until = seconds() + 0.004; seconds() < until;) {}
    interrupted += epoll_wait(events, &event, 1, 1) < 0;
  }
  return unused;
}

static void *sleeping(void *unused) {
  struct epoll_event event;
  interrupted += epoll_wait(epoll_create1(0), &event, 1, -1) < 0;
  return unused;
}

static void *writing(void *unused) {
  static char block[1 << 20];
  for (;;) cut_short += write(ends[1], block, sizeof block) != sizeof block;
  return unused;
}

static void *reading(void *unused) {
  static char block[1 << 16];
  while (read(ends[0], block, sizeof block) > 0) usleep(200);
  return unused;
}

static void count(int signal) { received += signal == SIGRTMIN; }
static void *signalling(void *unused) {
  for (signal(SIGRTMIN, count); !done; sent++) raise(SIGRTMIN);
  return unused;
}

int main(void) {
  alarm(30);
  if (pipe(ends)) return 1;
  pthread_t thread;
  void *(*bodies[])(void *) = {alternating, sleeping, writing, reading, signalling};
  for (int i = 0; i < 5; i++) pthread_create(&thread, 0, bodies[i], 0);
  puts("ready");
  fflush(stdout);
  getchar();
  done = 1;
  pthread_join(thread, 0);
  printf("%d interrupted, %d cut short, %d signals lost\n", interrupted, cut_short, sent - received);
  return 42;
}
