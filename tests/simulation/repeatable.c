/*
 * Makes the same in every run what dependencies take from the system and not from muster's platform:
 * the keys of hash maps, the seed of tokio's `select!`, h2's timers and hyper's Date header.
 */

#include <stdatomic.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

ssize_t getrandom(void *buffer, size_t length, unsigned flags) {
    (void)flags;
    memset(buffer, 0x5a, length);
    return (ssize_t)length;
}

/* The time of day stands still. Other clocks move by 1 µs a call, since quanta waits for them to move. */
int clock_gettime(clockid_t clock, struct timespec *now) {
    static atomic_long calls;
    long micros = clock == CLOCK_REALTIME ? 0 : ++calls;
    now->tv_sec = 1000000 + micros / 1000000;
    now->tv_nsec = micros % 1000000 * 1000;
    return 0;
}
