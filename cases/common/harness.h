// What the C++ cases share on the host.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// Every planted hang gives up after this long.
constexpr unsigned PATIENCE_SECONDS = 10;
constexpr unsigned long long MICROSECOND = 1000, MILLISECOND = 1000 * MICROSECOND;
constexpr unsigned long long PATIENCE = PATIENCE_SECONDS * 1000 * MILLISECOND;

// For runtime and driver calls alike: both give 0 for success.
#define CHECK(call)                                                          \
  do {                                                                       \
    if (int status_ = (call)) {                                              \
      fprintf(stderr, "%s:%d: error %d\n", __FILE__, __LINE__, status_);     \
      exit(1);                                                               \
    }                                                                        \
  } while (0)

// Prints a line at once, for the runner to time.
inline void say(const char *word) {
  puts(word);
  fflush(stdout);
}

inline bool asked_for(const char *word, char **argv) {
  return argv[1] && strcmp(argv[1], word) == 0;
}

// Ends a hang that no kernel can end.
inline void give_up_later() { alarm(PATIENCE_SECONDS); }
