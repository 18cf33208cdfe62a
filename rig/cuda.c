/* A stand-in for libcuda.so.1 that answers from the scenario. It has the calls of the agent's probe,
 * and one context and one allocation at a time. */
#include "scenario.c"

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    DEVICE_UNAVAILABLE = 46,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    UNKNOWN_ERROR = 999,
};
enum { HANG_IN_INIT = 1, HANG_IN_CONTEXT, HANG_IN_COPY }; /* As in health.py. */
enum { PROHIBITED = 2, EXCLUSIVE_PROCESS = 3 };
enum { GPU_IS_LOST = 15 };

#define ADDRESS 0x7f1200000000UL /* Of the allocation. A pointer cut to 32 bits misses it. */

static const Gpu *visible[MAX_GPUS], *context, *current;
static int visible_count;
static bool started;
static unsigned char *memory;
static size_t memory_size;

static void note(const char *action, const Gpu *device) {
    if (dprintf(journal(), "%s %s\n", action, device->uuid) < 0) {
        /* A test would otherwise take a GPU that was used for one that was left alone. */
        perror("fake CUDA: cannot write the journal");
        abort();
    }
}

static void hang_while_asked(const Gpu *device, int where) {
    while (refresh_scenario() == SUCCESS && health_or(device, "cuda.hang", 0) == where)
        usleep(HANG_POLL_MICROSECONDS);
}

/* ---- Which devices it sees ---- */

/* With no driver behind it, a node that the cgroup permits fails to open in another way. */
static bool may_open(const char *path) {
    return open(path, O_RDONLY | O_CLOEXEC) >= 0 || (errno != ENOENT && errno != EPERM);
}

static bool is_wsl(void) { return access("/dev/dxg", F_OK) == 0; }

static bool in_reach(const Gpu *device) {
    const Gpu *gpu = board_of(device);
    char node[64], cap[64];
    snprintf(node, sizeof node, "/dev/nvidia%u", gpu->minor);
    snprintf(cap, sizeof cap, "/dev/nvidia-caps/nvidia-cap%u",
             3 + 135 * gpu->minor + 9 * device->gpu_instance);
    if (find_fault("handle", gpu - gpus) == GPU_IS_LOST)
        return false;
    return !in_a_container() || is_wsl() || (may_open(node) && (!device->parent || may_open(cap)));
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

/* A GPU in MIG mode stands for its first instance. The empty name matches any device. */
static const Gpu *device_on(const Gpu *gpu, const char *name) {
    if (!gpu->mig)
        return starts_with(gpu->uuid, name) && in_reach(gpu) ? gpu : NULL;
    for (const Gpu *each = instances[gpu - gpus]; each < instances[gpu - gpus] + MAX_SLOTS; each++)
        if (each->parent && (starts_with(each->uuid, name) || starts_with(gpu->uuid, name)) && in_reach(each))
            return each;
    return NULL;
}

/* The name is the start of a UUID, or an index among the devices in reach. */
static const Gpu *find_device(const char *name) {
    bool is_index = name[strspn(name, "0123456789")] == '\0';
    int to_skip = is_index ? atoi(name) : 0;
    for (const Gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        const Gpu *device = device_on(gpu, is_index ? "" : name);
        if (device && to_skip-- == 0)
            return device;
    }
    return NULL;
}

static void find_visible_devices(void) {
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    visible_count = 0;
    if (!wanted) {
        for (const Gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
            if ((visible[visible_count] = device_on(gpu, "")))
                visible_count++;
        return;
    }
    char *names = strdupa(wanted);
    /* The list ends at the first name that is unknown. */
    for (char *name; visible_count < MAX_GPUS && (name = strsep(&names, ",")); visible_count++)
        if (!*name || !(visible[visible_count] = find_device(name)))
            return;
}

static bool reaches_uvm(void) {
    struct stat node;
    if (!in_a_container() || is_wsl())
        return true;
    return stat("/dev/nvidia-uvm", &node) == 0 && major(node.st_rdev) == uvm_major;
}

int cuInit(unsigned flags) {
    if (flags != 0)
        return INVALID_VALUE;
    if (refresh_scenario() != SUCCESS)
        return NO_DEVICE;
    find_visible_devices();
    if (visible_count == 0)
        return NO_DEVICE;
    for (int i = 0; i < visible_count; i++)
        note("init", visible[i]);
    if (!reaches_uvm())
        return UNKNOWN_ERROR;
    for (int i = 0; i < visible_count; i++) {
        hang_while_asked(visible[i], HANG_IN_INIT);
        TRY(health_or(visible[i], "cuda.init", SUCCESS));
    }
    started = true;
    return SUCCESS;
}

static int check_ordinal(int ordinal) {
    if (!started)
        return NOT_INITIALIZED;
    return ordinal >= 0 && ordinal < visible_count ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGet(int *device, int ordinal) {
    TRY(check_ordinal(ordinal));
    *device = ordinal;
    return SUCCESS;
}

/* ---- The context ---- */

static bool has_room(const Gpu *device, uint64_t size) {
    return size <= device->memory - reserved_memory(device) - used_memory(device);
}

static bool admits_a_context(const Gpu *device) {
    long mode = health_or(device, "compute_mode", 0);
    for (const Process *process = processes; process < processes + process_count; process++)
        if (mode == EXCLUSIVE_PROCESS && runs_on(process, device) && strcmp(process->list, "compute") == 0)
            return false;
    return mode != PROHIBITED;
}

/* Locks a free byte in the device's run of the journal, which has NVML list this process. */
static int register_context(const Gpu *device) {
    int gpu = board_of(device) - gpus, run = device->parent ? 1 + device - instances[gpu] : 0;
    for (int i = 0; i < MAX_CONTEXTS; i++) {
        off_t byte = gpu * BYTES_OF_A_GPU + run * MAX_CONTEXTS + i;
        if (fcntl(journal(), F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1}) == 0)
            return SUCCESS;
    }
    return OUT_OF_MEMORY;
}

int cuDevicePrimaryCtxRetain(const Gpu **handle, int ordinal) {
    TRY(check_ordinal(ordinal));
    const Gpu *device = visible[ordinal];
    if (context)
        return DEVICE_UNAVAILABLE;
    note("context", device);
    hang_while_asked(device, HANG_IN_CONTEXT);
    TRY(health_or(device, "cuda.context", SUCCESS));
    if (!admits_a_context(device))
        return DEVICE_UNAVAILABLE;
    if (!has_room(device, CONTEXT_MEMORY))
        return OUT_OF_MEMORY;
    TRY(register_context(device));
    *handle = context = device;
    return SUCCESS;
}

int cuCtxSetCurrent(const Gpu *handle) {
    if (handle && handle != context)
        return INVALID_CONTEXT;
    current = handle;
    return SUCCESS;
}

static void free_memory(void) {
    free(memory);
    memory = NULL;
    memory_size = 0;
}

int cuDevicePrimaryCtxRelease_v2(int ordinal) {
    TRY(check_ordinal(ordinal));
    if (context != visible[ordinal])
        return INVALID_CONTEXT;
    note("release", context);
    free_memory();
    context = current = NULL;
    fcntl(journal(), F_SETLK, &(struct flock){.l_type = F_UNLCK});
    return SUCCESS;
}

/* ---- Memory ---- */

int cuMemAlloc_v2(uint64_t *pointer, size_t size) {
    if (!current)
        return INVALID_CONTEXT;
    note("allocate", current);
    refresh_scenario();
    TRY(health_or(current, "cuda.allocate", SUCCESS));
    if (memory || !has_room(current, size) || !(memory = calloc(size, 1)))
        return OUT_OF_MEMORY;
    memory_size = size;
    *pointer = ADDRESS;
    return SUCCESS;
}

int cuMemFree_v2(uint64_t pointer) {
    if (!memory || pointer != ADDRESS)
        return INVALID_VALUE;
    free_memory();
    return SUCCESS;
}

static int begin_copy(uint64_t pointer, size_t size) {
    if (!current)
        return INVALID_CONTEXT;
    hang_while_asked(current, HANG_IN_COPY);
    bool fits = pointer >= ADDRESS && size <= memory_size && pointer - ADDRESS <= memory_size - size;
    return fits ? SUCCESS : INVALID_VALUE;
}

int cuMemsetD32_v2(uint64_t pointer, unsigned word, size_t count) {
    TRY(begin_copy(pointer, count * sizeof word));
    for (size_t i = 0; i < count; i++)
        memcpy(memory + (pointer - ADDRESS) + i * sizeof word, &word, sizeof word);
    return SUCCESS;
}

int cuMemcpyHtoD_v2(uint64_t pointer, const void *from, size_t size) {
    TRY(begin_copy(pointer, size));
    memcpy(memory + (pointer - ADDRESS), from, size);
    return SUCCESS;
}

int cuMemcpyDtoH_v2(unsigned char *to, uint64_t pointer, size_t size) {
    TRY(begin_copy(pointer, size));
    memcpy(to, memory + (pointer - ADDRESS), size);
    if (size > 0 && health_or(current, "cuda.wrong_data", false))
        to[size / 2] ^= 1; /* One bit, so that only a full comparison finds it. */
    return SUCCESS;
}
