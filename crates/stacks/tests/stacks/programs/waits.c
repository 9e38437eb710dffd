// Threads that wait for each other, and some that only look so.
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t plain, recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, robust, inheriting;
static pthread_mutex_t own, orphaned, guard;
static pthread_cond_t never;
static int bare[10];

#define THREAD(name, body) \
  static void *name##_thread(void *unused) { \
    pthread_setname_np(pthread_self(), #name); \
    body; \
    return unused; \
  }
THREAD(plain, pthread_mutex_lock(&plain))
THREAD(recursive, pthread_mutex_lock(&recursive))
THREAD(robust, pthread_mutex_lock(&robust))
THREAD(inheriting, pthread_mutex_lock(&inheriting))
THREAD(own, pthread_mutex_lock(&own); pthread_mutex_lock(&own))
THREAD(orphaned, pthread_mutex_lock(&orphaned))
THREAD(timed, pthread_mutex_timedlock(&plain, &(struct timespec){time(0) + 60, 0}))
THREAD(condition, pthread_mutex_lock(&guard); pthread_cond_wait(&never, &guard))
THREAD(bare, bare[0] = getpid(); syscall(SYS_futex, bare, FUTEX_WAIT, bare[0], 0))

static pthread_t start(void *(*body)(void *)) {
  pthread_t thread;
  pthread_create(&thread, 0, body, 0);
  return thread;
}

int main(void) {
  alarm(30);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&robust, &attributes);
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
  pthread_mutex_init(&inheriting, &attributes);
  pthread_mutex_lock(&plain);
  pthread_mutex_lock(&recursive);
  pthread_mutex_lock(&robust);
  pthread_mutex_lock(&inheriting);

  pthread_join(start(orphaned_thread), 0);
  void *(*others[])(void *) = {recursive_thread, robust_thread, inheriting_thread, own_thread,
                               orphaned_thread,  timed_thread,  condition_thread,  bare_thread};
  for (int i = 0; i < 8; i++) start(others[i]);
  pthread_t joined = start(plain_thread);
  puts("ready");
  fflush(stdout);
  pthread_join(joined, 0);
}
