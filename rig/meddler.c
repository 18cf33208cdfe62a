/* Preloaded into the agent, to bring about at an exact moment what is otherwise left to chance:
 * a step of its wall clock, a death halfway through a write, a halt inside a container's cgroup.
 *
 * meddler.py gives the orders, through a file that both map.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { TEXT = 128, HALT_POLL_MICROSECONDS = 2000 };

typedef struct {
    int64_t clock_offset;
    int64_t tears, halts, halted; /* The first two are switches. */
    char folder[TEXT], content[TEXT], container[TEXT];
} Orders;

static volatile Orders *orders = &(Orders){0};

__attribute__((constructor)) static void map_orders(void) {
    const char *path = getenv("MEDDLER_ORDERS");
    if (!path)
        return;
    int file = open(path, O_RDWR | O_CLOEXEC);
    orders = mmap(NULL, sizeof(Orders), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (orders == MAP_FAILED)
        abort();
    close(file);
}

/* Python reads the time through this call alone. */
int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real)
        real = dlsym(RTLD_NEXT, "clock_gettime");
    int status = real(clock, now);
    if (status == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += orders->clock_offset;
    return status;
}

static bool is_to_be_torn(int file, const void *data, size_t size) {
    char link[32], path[PATH_MAX] = {0};
    const char *folder = (const char *)orders->folder, *content = (const char *)orders->content;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strncmp(path, folder, strlen(folder)) == 0
        && memmem(data, size, content, strlen(content));
}

ssize_t write(int file, const void *data, size_t size) {
    if (orders->tears && is_to_be_torn(file, data, size)) {
        orders->tears = false;
        syscall(SYS_write, file, data, size / 2);
        raise(SIGKILL);
    }
    return syscall(SYS_write, file, data, size);
}

static bool is_in_container(void) {
    char cgroups[4096] = {0};
    int file = open("/proc/self/cgroup", O_RDONLY | O_CLOEXEC);
    ssize_t size = read(file, cgroups, sizeof cgroups - 1);
    close(file);
    return size > 0 && strstr(cgroups, (const char *)orders->container);
}

int access(const char *path, int mode) {
    if (orders->halts && is_in_container())
        for (orders->halted = true; orders->halts;)
            usleep(HALT_POLL_MICROSECONDS);
    return faccessat(AT_FDCWD, path, mode, 0);
}
