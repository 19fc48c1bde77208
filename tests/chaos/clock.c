/* Preloaded into a server, this shifts its time of day by the seconds in $CLOCK_OFFSET_FILE. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <dlfcn.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset_seconds;
static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map_offset(void) {
    const char *path = getenv("CLOCK_OFFSET_FILE");
    if (path == NULL) {
        abort();
    }
    const void *mapped = mmap(NULL, sizeof(int64_t), PROT_READ, MAP_SHARED, open(path, O_RDONLY), 0);
    if (mapped == MAP_FAILED) {
        abort();
    }
    offset_seconds = mapped;
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (real_clock_gettime == NULL) {
        return (int)syscall(SYS_clock_gettime, clock, now);
    }
    int result = real_clock_gettime(clock, now);
    if (result == 0 && clock == CLOCK_REALTIME) {
        now->tv_sec += *offset_seconds;
    }
    return result;
}
