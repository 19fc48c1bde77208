/* Preloaded into a server, this slows its disk.
 *
 * While $STALL_FILE exists, each sync waits, and with $STALL_WRITES each pwrite does too. If the
 * file holds text, only the files whose paths contain that text are held.
 * With $SYNC_DELAY_MS, each sync takes that much longer.
 * With $SYNC_LOG, the path of each file that is synced is added to that file. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PATH_BYTES = 512 };

static void path_of(int file, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, PATH_BYTES - 1);
    path[length < 0 ? 0 : length] = 0;
}

static int is_held(const char *path) {
    const char *name = getenv("STALL_FILE");
    int stall = name == NULL ? -1 : open(name, O_RDONLY);
    if (stall < 0) {
        return 0;
    }
    char text[64] = {0};
    ssize_t length = read(stall, text, sizeof text - 1);
    close(stall);
    return length >= 0 && strstr(path, text) != NULL;
}

static void wait_for_release(const char *path) {
    while (is_held(path)) {
        usleep(10000);
    }
}

static int slowly(long call, int file) {
    char path[PATH_BYTES];
    path_of(file, path);
    wait_for_release(path);
    const char *delay = getenv("SYNC_DELAY_MS");
    if (delay != NULL) {
        usleep(1000 * atoi(delay));
    }
    const char *name = getenv("SYNC_LOG");
    int log = name == NULL ? -1 : open(name, O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (log >= 0) {
        dprintf(log, "%s\n", path);
        close(log);
    }
    return (int)syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    if (getenv("STALL_WRITES") != NULL) {
        char path[PATH_BYTES];
        path_of(file, path);
        wait_for_release(path);
    }
    return syscall(SYS_pwrite64, file, bytes, length, offset);
}
