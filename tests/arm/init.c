/* The emulated machine's first process. It runs its arguments, says how that ended, and stops. */
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static int run(char** command) {
  if (mount("proc", "/proc", "proc", 0, NULL) != 0 || mount("sys", "/sys", "sysfs", 0, NULL) != 0 ||
      mount("dev", "/dev", "devtmpfs", 0, NULL) != 0) {
    perror("mount");
    return -1;
  }
  const pid_t child = fork();
  if (child == 0) {
    execv(command[0], command);
    perror(command[0]);
    _exit(127);
  }
  /* Orphans end here too. */
  int status = -1;
  for (pid_t ended = 0; ended != child; ended = wait(&status)) {
    if (ended < 0) return -1;
  }
  return status;
}

int main(int argc, char** argv) {
  const int status = argc > 1 ? run(argv + 1) : -1;
  printf("\nWait status %d, with pages of %ld bytes.\n", status, sysconf(_SC_PAGESIZE));
  tcdrain(STDOUT_FILENO);
  return reboot(RB_POWER_OFF);
}
