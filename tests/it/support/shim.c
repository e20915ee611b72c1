// Preloaded into a node, so that a test controls its clock and its resolver. See shim.rs.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// The monotonic clock is ahead by one second for each byte in the file `clock`.
int clock_gettime(clockid_t clock, struct timespec *time) {
    struct stat file;
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_MONOTONIC && stat(FOLDER "/clock", &file) == 0) {
        time->tv_sec += file.st_size;
    }
    return result;
}

// Waits are short, so that the node notices when its clock has jumped.
int epoll_wait(int epoll, struct epoll_event *events, int most, int timeout) {
    return epoll_pwait(epoll, events, most, timeout < 0 || timeout > 2 ? 2 : timeout, NULL);
}

// Every name is 127.0.0.1, so no real resolver is asked. A lookup of `slow.test` hangs while the file `hung` exists,
// and adds a byte to it.
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    int hung = name && strcmp(name, "slow.test") == 0 ? open(FOLDER "/hung", O_WRONLY | O_APPEND) : -1;
    if (hung >= 0) {
        int counted = write(hung, ".", 1) == 1;
        close(hung);
        while (counted && access(FOLDER "/hung", F_OK) == 0) {
            usleep(20000);
        }
    }
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real("127.0.0.1", service, hints, found);
}
