/* A stand-in for libnvidia-ml.so.1 that answers from the scenario. */
#include "scenario.c"

enum { REMOTE_IS_GPU = 0, REMOTE_IS_SWITCH = 2 };

#define SWITCH_BUS_ID "00000000:05:00.0"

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

static int init_count, client_lock = -1;

/* ---- The start of every call ---- */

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
    return begin_query(call, board_of(device));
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
    if (link >= MAX_LINKS)
        return INVALID_ARGUMENT;
    if (gpu->mig || link >= gpu->link_count)
        return NOT_SUPPORTED;
    *peer = gpu->peers[link];
    return SUCCESS;
}

static bool is_up(int peer) { return peer != DOWN && peer != ASLEEP; }

int nvmlDeviceGetTopologyCommonAncestor(const Gpu *gpu, const Gpu *other, int *level) {
    TRY(begin_query("topology", gpu));
    TRY(begin_query("topology", other));
    *level = gpu->ancestors[other - gpus];
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(const Gpu *gpu, unsigned link, PciInfo *info) {
    int peer;
    TRY(find_peer(gpu, link, &peer));
    if (!is_up(peer))
        return NOT_SUPPORTED;
    return describe_pci(info, peer == SWITCH ? SWITCH_BUS_ID : gpus[peer].bus_id);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const Gpu *gpu, unsigned link, unsigned *type) {
    int peer;
    TRY(find_peer(gpu, link, &peer));
    *type = peer == SWITCH ? REMOTE_IS_SWITCH : REMOTE_IS_GPU;
    return is_up(peer) ? SUCCESS : NOT_SUPPORTED;
}

#include "nvml_load.c"
#include "nvml_health.c"
