/* Reads the scenario file that both stand-in libraries, nvml.c and cuda.c, answer from.
 *
 * driver.py writes the file, one record a line:
 *
 *   gpu UUID MINOR MEMORY BUS_ID MIG NAME     in index order; NAME runs to the end of the line
 *   instance GPU SLOT UUID GI CI MEMORY NAME  a MIG instance; slots can have holes
 *   process GPU LIST PID MEMORY LINGER GI CI  LIST is compute, graphics or mps
 *   ancestor GPU OTHER LEVEL
 *   link GPU PEER                             one NVLink; PEER -1 is a switch, -2 down, -3 asleep
 *   health GPU NAME=NUMBER...                 what health.py makes; a name left out is unsupported
 *   uvm MAJOR                                 the major that the kernel gave /dev/nvidia-uvm
 *   fault CALL GPU CODE                       GPU -1 is any; CODE -1 blocks the caller
 *   work GPU PID ENGINE PERCENT FROM UNTIL    in microseconds; UNTIL is -1 if steady, FROM if a burst
 *   clock SKIPPED STEPPED_AT STEP             how far it runs ahead, and a step in its stamps
 *   costs CHARGED                             1 makes each call take the CPU time of the real one
 *
 * Beside it lies the journal, to which cuda.c adds a line for each step. A process with a context
 * also locks one byte of the journal, which tells others its PID and ends when it does.
 *
 * Like the rest of the rig, it expects calls from one thread at a time.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
};
enum { MAX_GPUS = 64, MAX_SLOTS = 7, MAX_LINKS = 36, MAX_PROCESSES = 4096, MAX_FAULTS = 1024 };
enum { MAX_WORKS = 4096, MAX_CONTEXTS = 64, MAX_LINE = 2048 };
enum { ANY_GPU = -1, SWITCH = -1, DOWN = -2, ASLEEP = -3, HANG = -1, STEADY = -1 };
enum { HANG_POLL_MICROSECONDS = 10000 };

#define CONTEXT_MEMORY (512UL << 20)
#define MEMORY_NOT_AVAILABLE ULONG_MAX
#define IN_A_CONTAINER "/.fake-driver/scenario" /* Where the stand-in toolkit mounts it. */
#define TRY(call)                       \
    do {                                \
        int status_ = (call);           \
        if (status_ != SUCCESS)         \
            return status_;             \
    } while (0)

/* The scenario's records. A handle is a pointer to a Gpu, which can be a MIG instance. */
typedef struct Gpu {
    const struct Gpu *parent;
    unsigned gpu_instance, compute_instance;
    char uuid[96], name[96], bus_id[32];
    unsigned minor, mig, link_count;
    unsigned long memory;
    int ancestors[MAX_GPUS], peers[MAX_LINKS];
} Gpu;
typedef struct { int gpu, pid, linger; char list[16]; unsigned long memory; unsigned gi, ci; bool is_repeat; } Process;
typedef struct { char call[16]; int gpu, code; } Fault;
typedef struct { int gpu, pid; char engine[16]; unsigned percent; long from, until; } Work;

static Gpu gpus[MAX_GPUS], instances[MAX_GPUS][MAX_SLOTS];
static char health_lines[MAX_GPUS][MAX_LINE];
static Process processes[MAX_PROCESSES];
static unsigned char pids_seen[8192];
static Fault faults[MAX_FAULTS];
static Work works[MAX_WORKS];
static unsigned gpu_count, process_count, fault_count, work_count, costs_charged, uvm_major;
static unsigned recorded_processes; /* Those after them are the contexts of cuda.c. */
static long skipped, stepped_at, step;
static struct timespec loaded_version;

/* ---- The scenario ---- */

static bool in_a_container(void) {
    static int known = -1;
    if (known < 0)
        known = access(IN_A_CONTAINER, F_OK) == 0;
    return known;
}

static const char *scenario_path(void) {
    const char *path = getenv("FAKE_NVML_SCENARIO");
    return in_a_container() ? IN_A_CONTAINER : path ? path : "/etc/fake-nvml/scenario";
}

/* It is never closed, as that would drop this process's locks. */
static int journal(void) {
    static int file = -1;
    if (file < 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s.cuda", scenario_path());
        file = open(path, O_RDWR | O_APPEND | O_CLOEXEC);
    }
    return file;
}

/* A process can be in several lists, and holds its memory once. Only a PID whose bit is set can be
   a repeat, which spares a crowd the search: its time would be charged to the agent. */
static void add_process(Process process) {
    unsigned bit = (unsigned)process.pid % (8 * sizeof pids_seen);
    process.is_repeat = false;
    if (pids_seen[bit / 8] & 1 << bit % 8)
        for (const Process *other = processes; other < processes + process_count; other++)
            process.is_repeat |= other->gpu == process.gpu && other->pid == process.pid;
    pids_seen[bit / 8] |= 1 << bit % 8;
    processes[process_count++] = process;
}

static void parse_record(const char *line) {
    Gpu gpu = {0};
    Process process;
    Fault fault;
    Work work;
    unsigned index, other;
    int value;

    if (sscanf(line, "gpu %95s %u %lu %31s %u %95[^\n]", gpu.uuid, &gpu.minor, &gpu.memory,
               gpu.bus_id, &gpu.mig, gpu.name) >= 5 && gpu_count < MAX_GPUS)
        gpus[gpu_count++] = gpu;
    else if (sscanf(line, "health %u", &index) == 1 && index < gpu_count)
        snprintf(health_lines[index], MAX_LINE, "%s", line);
    else if (sscanf(line, "instance %u %u %95s %u %u %lu %95[^\n]", &index, &other, gpu.uuid,
                    &gpu.gpu_instance, &gpu.compute_instance, &gpu.memory, gpu.name) == 7
             && index < gpu_count && other < MAX_SLOTS) {
        gpu.parent = &gpus[index];
        instances[index][other] = gpu;
    } else if (sscanf(line, "process %d %15s %d %lu %d %u %u", &process.gpu, process.list,
                      &process.pid, &process.memory, &process.linger, &process.gi, &process.ci) == 7
               && process_count < MAX_PROCESSES)
        add_process(process);
    else if (sscanf(line, "ancestor %u %u %d", &index, &other, &value) == 3
             && index < gpu_count && other < gpu_count)
        gpus[index].ancestors[other] = value;
    else if (sscanf(line, "link %u %d", &index, &value) == 2
             && index < gpu_count && gpus[index].link_count < MAX_LINKS)
        gpus[index].peers[gpus[index].link_count++] = value;
    else if (sscanf(line, "fault %15s %d %d", fault.call, &fault.gpu, &fault.code) == 3
             && fault_count < MAX_FAULTS)
        faults[fault_count++] = fault;
    else if (sscanf(line, "work %d %d %15s %u %ld %ld", &work.gpu, &work.pid, work.engine,
                    &work.percent, &work.from, &work.until) == 6 && work_count < MAX_WORKS)
        works[work_count++] = work;
    else if (sscanf(line, "clock %ld %ld %ld", &skipped, &stepped_at, &step) != 3
             && sscanf(line, "uvm %u", &uvm_major) != 1
             && sscanf(line, "costs %u", &costs_charged) != 1) {
        /* Dropping a record would let a test pass for the wrong reason. */
        fprintf(stderr, "fake NVML: bad or surplus record: %s", line);
        abort();
    }
}

/* Costs one stat while nothing changes. The writer gives each version its own mtime. */
static int read_records(void) {
    struct stat now;
    if (stat(scenario_path(), &now) != 0)
        return DRIVER_NOT_LOADED;
    if (now.st_mtim.tv_sec == loaded_version.tv_sec && now.st_mtim.tv_nsec == loaded_version.tv_nsec)
        return SUCCESS;

    FILE *file = fopen(scenario_path(), "re");
    if (!file)
        return DRIVER_NOT_LOADED;
    gpu_count = process_count = fault_count = work_count = 0;
    memset(instances, 0, sizeof instances);
    memset(pids_seen, 0, sizeof pids_seen);
    for (char line[MAX_LINE]; fgets(line, sizeof line, file);)
        parse_record(line);
    fclose(file);
    recorded_processes = process_count;
    loaded_version = now.st_mtim;
    return SUCCESS;
}

/* Each GPU has a run of the journal's bytes for itself, then one for each of its MIG slots. */
enum { BYTES_OF_A_GPU = (1 + MAX_SLOTS) * MAX_CONTEXTS };

static void add_contexts(off_t from, off_t until) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = from, .l_len = until - from};
    /* Unlike F_GETLK, this also finds the caller's own lock. */
    if (from >= until || fcntl(journal(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        return;
    int gpu = lock.l_start / BYTES_OF_A_GPU, run = lock.l_start % BYTES_OF_A_GPU / MAX_CONTEXTS;
    Process process = {gpu, lock.l_pid, true, "compute", CONTEXT_MEMORY, UINT_MAX, UINT_MAX, false};
    if (run > 0) {
        process.gi = instances[gpu][run - 1].gpu_instance;
        process.ci = instances[gpu][run - 1].compute_instance;
    }
    if (process_count < MAX_PROCESSES)
        add_process(process);
    add_contexts(from, lock.l_start);
    add_contexts(lock.l_start + lock.l_len, until);
}

static int refresh_scenario(void) {
    TRY(read_records());
    process_count = recorded_processes;
    add_contexts(0, gpu_count * BYTES_OF_A_GPU);
    return SUCCESS;
}

static const Gpu *board_of(const Gpu *device) { return device->parent ? device->parent : device; }

/* One of the GPU's health values. A MIG instance has its parent's. */
static long health_or(const Gpu *device, const char *name, long if_unsupported) {
    char key[64];
    int length = snprintf(key, sizeof key, " %s=", name);
    const char *found = strstr(health_lines[board_of(device) - gpus], key);
    return found ? atol(found + length) : if_unsupported;
}

/* The newest fault that matches wins. */
static int find_fault(const char *call, int gpu) {
    for (unsigned i = fault_count; i-- > 0;)
        if (strcmp(faults[i].call, call) == 0 && (faults[i].gpu == ANY_GPU || faults[i].gpu == gpu))
            return faults[i].code;
    return SUCCESS;
}

/* ---- Processes and their memory ---- */

static bool is_listed(const Process *process, const char *list, const Gpu *gpu) {
    /* A container cannot see whether one of the node's processes has ended. */
    return process->gpu == gpu - gpus && strcmp(process->list, list) == 0
        && (process->linger || in_a_container() || kill(process->pid, 0) == 0 || errno != ESRCH);
}

static bool runs_on(const Process *process, const Gpu *device) {
    if (!device->parent)
        return is_listed(process, process->list, device);
    return is_listed(process, process->list, device->parent)
        && process->gi == device->gpu_instance;
}

static uint64_t reserved_memory(const Gpu *device) {
    return device->parent ? 0 : (uint64_t)health_or(device, "memory.reserved_mib", 0) << 20;
}

static uint64_t used_memory(const Gpu *device) {
    uint64_t used = device->parent ? 0 : (uint64_t)health_or(device, "memory.unlisted_mib", 0) << 20;
    for (const Process *process = processes; process < processes + process_count; process++)
        if (runs_on(process, device) && !process->is_repeat && process->memory != MEMORY_NOT_AVAILABLE)
            used += process->memory;
    return MIN(used, device->memory - reserved_memory(device));
}
