/* A stand-in for libnvidia-ml.so.1 that answers from a scenario file.
 *
 * driver.py writes the file, one record a line:
 *
 *   gpu UUID MINOR MEMORY BUS_ID MIG NAME     in index order; NAME runs to the end of the line
 *   instance GPU SLOT UUID GI CI MEMORY NAME  a MIG instance; slots can have holes
 *   process GPU LIST PID MEMORY LINGER GI CI  LIST is compute, graphics or mps
 *   ancestor GPU OTHER LEVEL
 *   link GPU PEER                             one NVLink; PEER -1 is a switch
 *   fault CALL GPU CODE                       GPU -1 is any; CODE -1 blocks the caller
 *   work GPU PID ENGINE PERCENT FROM UNTIL    in microseconds; UNTIL is -1 if steady, FROM if a burst
 *   clock SKIPPED STEPPED_AT STEP             how far it runs ahead, and a step in its stamps
 *   costs CHARGED                             1 makes each call take the CPU time of the real one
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
enum { MAX_WORKS = 4096 };
enum { ANY_GPU = -1, SWITCH = -1, HANG = -1, STEADY = -1 };
enum { REMOTE_IS_GPU = 0, REMOTE_IS_SWITCH = 2 };
enum { HANG_POLL_MICROSECONDS = 10000 };

#define SWITCH_BUS_ID "00000000:05:00.0"
#define TRY(call)                       \
    do {                                \
        int status_ = (call);           \
        if (status_ != SUCCESS)         \
            return status_;             \
    } while (0)

/* NVML's own layouts. */
typedef struct {
    unsigned pid;
    uint64_t memory;
    unsigned gpu_instance, compute_instance;
#ifdef EARLY_R535
    uint64_t protected_memory;
#endif
} ProcessInfo;
typedef struct { char legacy_id[16]; unsigned domain, bus, device, ids[2]; char bus_id[32]; } PciInfo;

/* The scenario's records. A handle is a pointer to a Gpu, which can be a MIG instance. */
typedef struct Gpu {
    const struct Gpu *parent;
    unsigned gpu_instance, compute_instance;
    char uuid[96], name[96], bus_id[32];
    unsigned minor, mig, link_count;
    unsigned long memory;
    int ancestors[MAX_GPUS], peers[MAX_LINKS];
} Gpu;
typedef struct { int gpu, pid, linger; char list[16]; unsigned long memory; unsigned gi, ci; } Process;
typedef struct { char call[16]; int gpu, code; } Fault;
typedef struct { int gpu, pid; char engine[16]; unsigned percent; long from, until; } Work;

static Gpu gpus[MAX_GPUS], instances[MAX_GPUS][MAX_SLOTS];
static Process processes[MAX_PROCESSES];
static Fault faults[MAX_FAULTS];
static Work works[MAX_WORKS];
static unsigned gpu_count, process_count, fault_count, work_count, costs_charged;
static long skipped, stepped_at, step;
static struct timespec loaded_version;
static int init_count, client_lock = -1;

/* ---- The scenario ---- */

static const char *scenario_path(void) {
    const char *path = getenv("FAKE_NVML_SCENARIO");
    return path ? path : "/etc/fake-nvml/scenario";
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
    else if (sscanf(line, "instance %u %u %95s %u %u %lu %95[^\n]", &index, &other, gpu.uuid,
                    &gpu.gpu_instance, &gpu.compute_instance, &gpu.memory, gpu.name) == 7
             && index < gpu_count && other < MAX_SLOTS) {
        gpu.parent = &gpus[index];
        instances[index][other] = gpu;
    } else if (sscanf(line, "process %d %15s %d %lu %d %u %u", &process.gpu, process.list,
                      &process.pid, &process.memory, &process.linger, &process.gi, &process.ci) == 7
               && process_count < MAX_PROCESSES)
        processes[process_count++] = process;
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
             && sscanf(line, "costs %u", &costs_charged) != 1) {
        /* Dropping a record would let a test pass for the wrong reason. */
        fprintf(stderr, "fake NVML: bad or surplus record: %s", line);
        abort();
    }
}

/* Costs one stat while nothing changes. The writer gives each version its own mtime. */
static int refresh_scenario(void) {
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
    for (char line[512]; fgets(line, sizeof line, file);)
        parse_record(line);
    fclose(file);
    loaded_version = now.st_mtim;
    return SUCCESS;
}

/* The newest fault that matches wins. */
static int find_fault(const char *call, int gpu) {
    for (unsigned i = fault_count; i-- > 0;)
        if (strcmp(faults[i].call, call) == 0 && (faults[i].gpu == ANY_GPU || faults[i].gpu == gpu))
            return faults[i].code;
    return SUCCESS;
}

static int apply_scenario(const char *call, int gpu) {
    for (;;) {
        TRY(refresh_scenario());
        int code = find_fault(call, gpu);
        if (code != HANG)
            return code;
        usleep(HANG_POLL_MICROSECONDS);
    }
}

static int begin_call(const char *call, int gpu) {
    return init_count ? apply_scenario(call, gpu) : UNINITIALIZED;
}

static int begin_query(const char *call, const Gpu *gpu) {
    TRY(begin_call(call, gpu - gpus));
    return gpu >= gpus && gpu < gpus + gpu_count ? SUCCESS : INVALID_ARGUMENT;
}

/* For the few queries that a MIG instance answers too. It shares its parent's faults. */
static int begin_device_query(const char *call, const Gpu *device) {
    TRY(begin_call("", ANY_GPU)); /* The instance may be gone by now. */
    return begin_query(call, device->parent ? device->parent : device);
}

/* ---- Costs ---- */

static int64_t microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Burns the caller's CPU time. The figures are microseconds, measured on an H100 under R580. */
static void charge(int cost) {
    if (!costs_charged)
        return;
    int64_t end = microseconds(CLOCK_THREAD_CPUTIME_ID) + cost;
    while (microseconds(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int spin = 0; spin < 1000; spin++) {}
}

/* ---- Start and end ---- */

/* A read lock shows a client in /proc/locks, needs no write access and ends with its process. */
static void register_client(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.clients", scenario_path());
    client_lock = open(path, O_RDONLY | O_CLOEXEC);
    fcntl(client_lock, F_SETLK, &(struct flock){.l_type = F_RDLCK});
}

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    TRY(apply_scenario("init", ANY_GPU));
    if (init_count++ == 0) {
        charge(12000 + 6000); /* With the first handle. */
        register_client();
    }
    return SUCCESS;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

int nvmlShutdown(void) {
    if (init_count == 0)
        return UNINITIALIZED;
    if (--init_count == 0) {
        charge(4000);
        close(client_lock);
    }
    return SUCCESS;
}

/* pynvml has its own text for the common codes, and asks only about the rest. */
const char *nvmlErrorString(int code) { return code == SUCCESS ? "Success" : "Unknown Error"; }

/* ---- Devices ---- */

static int copy_string(char *buffer, unsigned size, const char *text) {
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

static int describe_pci(PciInfo *info, const char *bus_id) {
    *info = (PciInfo){0};
    sscanf(bus_id, "%x:%x:%x", &info->domain, &info->bus, &info->device);
    snprintf(info->legacy_id, sizeof info->legacy_id, "%04X:%02X:%02X.0", info->domain, info->bus,
             info->device);
    return copy_string(info->bus_id, sizeof info->bus_id, bus_id);
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(begin_call("count", ANY_GPU));
    *count = gpu_count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **handle) {
    TRY(begin_call("handle", index));
    if (index >= gpu_count)
        return INVALID_ARGUMENT;
    *handle = &gpus[index];
    return SUCCESS;
}

int nvmlDeviceGetUUID(const Gpu *gpu, char *buffer, unsigned size) {
    charge(110);
    TRY(begin_device_query("uuid", gpu));
    return copy_string(buffer, size, gpu->uuid);
}

int nvmlDeviceGetName(const Gpu *gpu, char *buffer, unsigned size) {
    TRY(begin_device_query("name", gpu));
    return copy_string(buffer, size, gpu->name);
}

int nvmlDeviceGetMinorNumber(const Gpu *gpu, unsigned *minor) {
    TRY(begin_query("minor", gpu));
    *minor = gpu->minor;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(const Gpu *gpu, PciInfo *info) {
    TRY(begin_query("pci", gpu));
    return describe_pci(info, gpu->bus_id);
}

int nvmlDeviceGetMigMode(const Gpu *gpu, unsigned *current, unsigned *pending) {
    charge(400);
    TRY(begin_query("mig", gpu));
    *current = *pending = gpu->mig;
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(const Gpu *gpu, unsigned *count) {
    TRY(begin_query("instances", gpu));
    *count = MAX_SLOTS;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(const Gpu *gpu, unsigned slot, Gpu **handle) {
    TRY(begin_query("instances", gpu));
    if (slot >= MAX_SLOTS)
        return INVALID_ARGUMENT;
    *handle = &instances[gpu - gpus][slot];
    return (*handle)->parent ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(const Gpu *instance, unsigned *id) {
    TRY(begin_device_query("instances", instance));
    *id = instance->gpu_instance;
    return instance->parent ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeInstanceId(const Gpu *instance, unsigned *id) {
    TRY(begin_device_query("instances", instance));
    *id = instance->compute_instance;
    return instance->parent ? SUCCESS : NOT_SUPPORTED;
}

/* ---- Process lists ---- */

static bool is_listed(const Process *process, const char *list, const Gpu *gpu) {
    return process->gpu == gpu - gpus && strcmp(process->list, list) == 0
        && (process->linger || kill(process->pid, 0) == 0 || errno != ESRCH);
}

static bool has_entry(int pid, const char *list, const Gpu *gpu) {
    for (const Process *process = processes; process < processes + process_count; process++)
        if (process->pid == pid && is_listed(process, list, gpu))
            return true;
    return false;
}

static int list_processes(const char *list, const Gpu *gpu, unsigned *count, ProcessInfo *out) {
    charge(out ? 60 : 290); /* A list that is not empty takes a second call. */
    TRY(begin_query(list, gpu));
    unsigned capacity = out ? *count : 0, found = 0;
    for (const Process *process = processes; process < processes + process_count; process++) {
        if (!is_listed(process, list, gpu))
            continue;
        if (found < capacity)
            out[found] = (ProcessInfo){.pid = process->pid, .memory = process->memory,
                                       .gpu_instance = process->gi, .compute_instance = process->ci};
        found++;
    }
    *count = found;
    return found <= capacity ? SUCCESS : INSUFFICIENT_SIZE;
}

#define EXPORT_LIST(symbol, list)                                   \
    int symbol(const Gpu *gpu, unsigned *count, ProcessInfo *out) { \
        return list_processes(list, gpu, count, out);               \
    }

EXPORT_LIST(nvmlDeviceGetComputeRunningProcesses_v2, "compute")
EXPORT_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")
EXPORT_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, "mps")
#ifndef OLD_DRIVER /* _v3 came with R510. */
EXPORT_LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
EXPORT_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
EXPORT_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")

/* Only their presence matters: early R535 has the first without the second. */
int nvmlDeviceGetConfComputeMemSizeInfo(void) { return NOT_SUPPORTED; }
#ifndef EARLY_R535
int nvmlDeviceGetRunningProcessDetailList(void) { return NOT_SUPPORTED; }
#endif
#endif

/* ---- Topology ---- */

static int find_peer(const Gpu *gpu, unsigned link, int *peer) {
    TRY(begin_query("nvlink", gpu));
    if (gpu->mig || gpu->link_count == 0)
        return NOT_SUPPORTED;
    if (link >= gpu->link_count)
        return INVALID_ARGUMENT;
    *peer = gpu->peers[link];
    return SUCCESS;
}

int nvmlDeviceGetTopologyCommonAncestor(const Gpu *gpu, const Gpu *other, int *level) {
    TRY(begin_query("topology", gpu));
    TRY(begin_query("topology", other));
    *level = gpu->ancestors[other - gpus];
    return SUCCESS;
}

int nvmlDeviceGetNvLinkState(const Gpu *gpu, unsigned link, unsigned *active) {
    int peer;
    TRY(find_peer(gpu, link, &peer));
    *active = true;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(const Gpu *gpu, unsigned link, PciInfo *info) {
    int peer;
    TRY(find_peer(gpu, link, &peer));
    return describe_pci(info, peer == SWITCH ? SWITCH_BUS_ID : gpus[peer].bus_id);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const Gpu *gpu, unsigned link, unsigned *type) {
    int peer;
    TRY(find_peer(gpu, link, &peer));
    *type = peer == SWITCH ? REMOTE_IS_SWITCH : REMOTE_IS_GPU;
    return SUCCESS;
}

#include "nvml_load.c"
