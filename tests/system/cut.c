/* Preloaded into a server, this ends it at a chosen operation on its files, with status 99.
 *
 * Each operation is described as "CALL PATH", and each line of the server's log as "log LINE".
 * The first description that matches the shell pattern $CUT_FROM arms the cut. It then falls before
 * the operation that comes $CUT_STEPS later; 0 is that first one itself. Only paths below $CUT_ROOT
 * count. Nothing is armed while the file $CUT_ROOT/../hold exists.
 *
 * $CUT_LEAVES says what the disk has been given beyond what was synced:
 *   nothing  no more
 *   names    the file system's journal, and so names and sizes, but no cached data
 *   start    the first half of the write at which the cut falls
 *   end      its second half
 *   all      everything
 *
 * A write by sled over an old segment, with unsynced writes to three others behind it, is described
 * as "reuse PATH". sled itself sends each write to the device, with no sync in between. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { TEXT_BYTES = 512, SLED_SEGMENT_BYTES = 512 << 10, UNSYNCED_SEGMENTS = 4, SECTOR_BYTES = 512 };
enum { WAIT_AND_WRITE = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int is_armed, steps, unsynced_segments;

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value == NULL ? "" : value;
}

static int leaves(const char *what) { return strcmp(setting("CUT_LEAVES"), what) == 0; }

static int is_held(void) {
    char path[TEXT_BYTES];
    snprintf(path, sizeof path, "%s/../hold", setting("CUT_ROOT"));
    return access(path, F_OK) == 0;
}

/* Returns whether the cut falls here. It then keeps the lock, so that no other operation begins. */
static int is_due(const char *call, const char *subject) {
    char description[2 * TEXT_BYTES];
    snprintf(description, sizeof description, "%s %s", call, subject);
    pthread_mutex_lock(&lock);
    is_armed = is_armed || (fnmatch(setting("CUT_FROM"), description, 0) == 0 && !is_held());
    if (is_armed && steps++ == atoi(setting("CUT_STEPS"))) {
        dprintf(STDERR_FILENO, "cut before: %s\n", description);
        return 1;
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

static int is_due_at(const char *call, const char *path) {
    const char *root = setting("CUT_ROOT");
    return strncmp(path, root, strlen(root)) == 0 && is_due(call, path + strlen(root));
}

static void path_of(int file, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, TEXT_BYTES - 1);
    path[length < 0 ? 0 : length] = 0;
}

static int is_sled(const char *path) { return fnmatch("*/log/db", path, 0) == 0; }

static void cut(void) {
    char path[TEXT_BYTES];
    snprintf(path, sizeof path, "%s/unrelated", setting("CUT_ROOT"));
    int unrelated = open(path, O_WRONLY | O_CREAT, 0600);
    if (leaves("names")) {
        fchmod(unrelated, 0600);
        syscall(SYS_fsync, unrelated);
    } else if (leaves("all")) {
        syscall(SYS_syncfs, unrelated);
    }
    _exit(99);
}

static void step(const char *call, const char *path) {
    if (is_due_at(call, path)) {
        cut();
    }
}

static int sync_file(long call, int file) {
    char path[TEXT_BYTES];
    path_of(file, path);
    step("sync", path);
    if (is_sled(path)) {
        __atomic_store_n(&unsynced_segments, 0, __ATOMIC_SEQ_CST);
    }
    return (int)syscall(call, file);
}

int fsync(int file) { return sync_file(SYS_fsync, file); }

int fdatasync(int file) { return sync_file(SYS_fdatasync, file); }

static int is_reuse(int file, const char *path, off64_t offset) {
    struct stat status;
    return is_sled(path) && offset % SLED_SEGMENT_BYTES == 0 &&
           __atomic_add_fetch(&unsynced_segments, 1, __ATOMIC_SEQ_CST) >= UNSYNCED_SEGMENTS &&
           fstat(file, &status) == 0 && offset + SLED_SEGMENT_BYTES < status.st_size;
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    char path[TEXT_BYTES];
    path_of(file, path);
    if (!is_due_at(is_reuse(file, path, offset) ? "reuse" : "write", path)) {
        return syscall(SYS_pwrite64, file, bytes, length, offset);
    }
    /* A disk writes a sector whole, so the halves meet where two sectors do. */
    off64_t middle = (offset + (off64_t)length / 2) / SECTOR_BYTES * SECTOR_BYTES;
    size_t first_half = middle > offset ? (size_t)(middle - offset) : length;
    size_t from = leaves("end") ? first_half : 0;
    size_t to = leaves("start") ? first_half : length;
    if ((leaves("start") || leaves("end")) && from < to) {
        syscall(SYS_pwrite64, file, (const char *)bytes + from, to - from, offset + from);
        syscall(SYS_sync_file_range, file, offset + from, to - from, WAIT_AND_WRITE);
    }
    cut();
    return -1;
}

ssize_t write(int file, const void *bytes, size_t length) {
    char text[TEXT_BYTES];
    if (file == STDERR_FILENO) {
        snprintf(text, sizeof text, "%.*s", (int)length, (const char *)bytes);
        if (is_due("log", text)) {
            cut();
        }
    } else {
        path_of(file, text);
        step("write", text);
    }
    return syscall(SYS_write, file, bytes, length);
}

int ftruncate64(int file, off64_t length) {
    char path[TEXT_BYTES];
    path_of(file, path);
    step("truncate", path);
    return (int)syscall(SYS_ftruncate, file, length);
}

int rename(const char *from, const char *to) {
    step("rename", to);
    return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int unlinkat(int dir, const char *name, int flags) {
    char path[TEXT_BYTES];
    path_of(dir, path);
    step("unlink", name[0] == '/' ? name : path);
    return (int)syscall(SYS_unlinkat, dir, name, flags);
}

int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }
