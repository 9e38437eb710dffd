// With work pending, the program forks children that never touch CUDA. Some start another program.
// expect: quiet
#include <sys/wait.h>

#include "harness.cuh"

int main() {
  for (int child = 0; child < 6; child++) {
    work<<<2, 64>>>(5 * MILLISECOND);
    if (fork() == 0) {
      if (child % 2) execlp("echo", "echo", "another program", nullptr);
      _exit(child);
    }
    int status;
    wait(&status);
    printf("child %d: %d\n", child, status);
    fflush(stdout);
  }
  show(cudaDeviceSynchronize());
}
