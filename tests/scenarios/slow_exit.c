/* Preloaded, this gives a process's other threads time to go wrong after `main` has returned. */
#include <unistd.h>

__attribute__((destructor)) static void linger(void) { usleep(300000); }
