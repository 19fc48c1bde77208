/* Preloaded into a server, this holds each sync for as long as $STALL_FILE exists. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int when_released(long call, int file) {
    const char *path = getenv("STALL_FILE");
    while (path != NULL && access(path, F_OK) == 0) {
        usleep(10000);
    }
    return (int)syscall(call, file);
}

int fsync(int file) { return when_released(SYS_fsync, file); }

int fdatasync(int file) { return when_released(SYS_fdatasync, file); }
