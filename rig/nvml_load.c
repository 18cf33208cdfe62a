/* The part of nvml.c that tells how hard a GPU is worked, as an H100 under R580 does. */

enum { PERIOD = 200000, KEPT_SAMPLES = 71, RECENTLY = 2000000 }; /* Times are in microseconds. */
enum { GPU_SAMPLES = 1, ENCODER_SAMPLES = 3, DECODER_SAMPLES = 4, UNSIGNED_INT = 1 };

/* NVML's own layouts. */
typedef struct { uint64_t total, free, used; } MemoryInfo;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } MemoryInfoV2;
typedef struct { unsigned gpu, memory; } Rates;
typedef struct { uint64_t stamp, value; } Sample;
typedef struct { unsigned pid; uint64_t stamp; unsigned sm, memory, encoder, decoder; } ProcessSample;

/* ---- Memory ---- */

static int describe_memory(const Gpu *device, MemoryInfoV2 *info) {
    TRY(begin_device_query("memory", device));
    if (health_or(device, "memory.reserved_mib", -1) < 0)
        return NOT_SUPPORTED;
    uint64_t reserved = reserved_memory(device), used = used_memory(device);
    *info = (MemoryInfoV2){info->version, device->memory, reserved, device->memory - reserved - used, used};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const Gpu *device, MemoryInfo *info) {
    MemoryInfoV2 exact = {0};
    charge(200);
    TRY(describe_memory(device, &exact));
    *info = (MemoryInfo){exact.total, exact.free, exact.used + exact.reserved};
    return SUCCESS;
}

#ifndef OLD_DRIVER
int nvmlDeviceGetMemoryInfo_v2(const Gpu *device, MemoryInfoV2 *info) {
    charge(160);
    return describe_memory(device, info);
}
#endif

/* ---- Work ---- */

static int begin_load_query(const char *call, const Gpu *device) {
    TRY(begin_device_query(call, device));
    return device->parent || device->mig ? NOT_SUPPORTED : SUCCESS;
}

/* When the newest sample was taken, on the scenario's clock. */
static int64_t last_sample(void) { return (microseconds(CLOCK_REALTIME) + skipped) / PERIOD * PERIOD; }

static uint64_t stamp_of(int64_t taken) { return taken >= stepped_at ? taken + step : taken; }

/* Whether the work shows in the sample taken at that time. Steady work ends with its process. */
static bool shows(const Work *work, const Gpu *gpu, int64_t taken) {
    if (work->gpu != gpu - gpus || work->from > taken)
        return false;
    if (work->until != STEADY)
        return work->until > taken - PERIOD;
    for (const Process *process = processes; process < processes + process_count; process++)
        if (process->pid == work->pid && runs_on(process, gpu))
            return true;
    return false;
}

static unsigned percent(const Gpu *gpu, const char *engine, int64_t taken) {
    unsigned sum = 0;
    for (const Work *work = works; work < works + work_count; work++)
        if (strcmp(work->engine, engine) == 0 && shows(work, gpu, taken))
            sum += work->percent;
    return MIN(sum, 100);
}

int nvmlDeviceGetUtilizationRates(const Gpu *gpu, Rates *rates) {
    charge(110);
    TRY(begin_load_query("utilization", gpu));
    rates->gpu = percent(gpu, "compute", last_sample());
    rates->memory = rates->gpu / 2;
    return SUCCESS;
}

static int video_utilization(const Gpu *gpu, const char *engine, unsigned *value, unsigned *period) {
    charge(80);
    TRY(begin_load_query("video", gpu));
    *value = percent(gpu, engine, last_sample());
    *period = PERIOD;
    return SUCCESS;
}

int nvmlDeviceGetEncoderUtilization(const Gpu *gpu, unsigned *value, unsigned *period) {
    return video_utilization(gpu, "encode", value, period);
}

int nvmlDeviceGetDecoderUtilization(const Gpu *gpu, unsigned *value, unsigned *period) {
    return video_utilization(gpu, "decode", value, period);
}

/* The video engines' samples are charged as the GPU's, which alone were measured. */
int nvmlDeviceGetSamples(const Gpu *gpu, int type, uint64_t last_seen, int *value_type,
                         unsigned *count, Sample *out) {
    TRY(begin_load_query(type == GPU_SAMPLES ? "samples" : "video_samples", gpu));
    if (type != GPU_SAMPLES && type != ENCODER_SAMPLES && type != DECODER_SAMPLES)
        return NOT_SUPPORTED;
    *value_type = UNSIGNED_INT;
    if (!out) {
        *count = KEPT_SAMPLES;
        return SUCCESS;
    }
    charge(1500);
    const char *engine = type == GPU_SAMPLES ? "compute" : type == ENCODER_SAMPLES ? "encode" : "decode";
    unsigned found = 0;
    int64_t newest = last_sample();
    for (int64_t taken = newest - (KEPT_SAMPLES - 1) * PERIOD; taken <= newest; taken += PERIOD)
        if (stamp_of(taken) > last_seen && found < *count)
            out[found++] = (Sample){stamp_of(taken), percent(gpu, engine, taken)};
    *count = found;
    return found ? SUCCESS : NOT_FOUND;
}

/* ---- Work by process ---- */

/* An MPS client's work goes to the server: here, the first compute process that is no client. */
static int charged_pid(const Work *work, const Gpu *gpu) {
    if (!has_entry(work->pid, "mps", gpu))
        return work->pid;
    for (const Process *process = processes; process < processes + process_count; process++)
        if (is_listed(process, "compute", gpu) && !has_entry(process->pid, "mps", gpu))
            return process->pid;
    return 0;
}

/* An answer about the last moments alone misses a burst beside steady work. */
static bool is_missed(const Work *work, const Gpu *gpu, uint64_t last_seen) {
    if (work->until != work->from || last_seen + RECENTLY < stamp_of(last_sample()))
        return false;
    for (const Work *other = works; other < works + work_count; other++)
        if (other->until == STEADY && shows(other, gpu, last_sample()))
            return true;
    return false;
}

/* The newest sample in which the process worked. Its stamp is 0 if there is none. */
static ProcessSample newest_sample(int pid, const Gpu *gpu, uint64_t last_seen) {
    ProcessSample sample = {.pid = pid};
    int64_t taken = last_sample();
    for (int i = 0; i < KEPT_SAMPLES && !sample.stamp; i++, taken -= PERIOD)
        for (const Work *work = works; work < works + work_count; work++) {
            if (stamp_of(taken) <= last_seen || !shows(work, gpu, taken)
                || charged_pid(work, gpu) != pid || is_missed(work, gpu, last_seen))
                continue;
            sample.stamp = stamp_of(taken);
            if (strcmp(work->engine, "encode") == 0)
                sample.encoder = work->percent;
            else if (strcmp(work->engine, "decode") == 0)
                sample.decoder = work->percent;
            else
                sample.sm = work->percent;
        }
    return sample;
}

int nvmlDeviceGetProcessUtilization(const Gpu *gpu, ProcessSample *out, unsigned *count,
                                    uint64_t last_seen) {
    TRY(begin_load_query("process_samples", gpu));
    if (!out) {
        *count = KEPT_SAMPLES;
        return INSUFFICIENT_SIZE;
    }
    unsigned found = 0;
    for (const Process *process = processes; process < processes + process_count; process++) {
        if (!runs_on(process, gpu) || process->is_repeat)
            continue;
        ProcessSample sample = newest_sample(process->pid, gpu, last_seen);
        if (sample.stamp && found < *count)
            out[found++] = sample;
    }
    *count = found;
    charge(found ? 1500 : 3000);
    return found ? SUCCESS : NOT_FOUND;
}

/* ---- What only other monitors ask for. If unmeasured, it costs what the cheapest call does. ---- */

int nvmlDeviceGetPcieThroughput(const Gpu *gpu, int direction, unsigned *out) {
    (void)direction;
    charge(70);
    *out = 0;
    return begin_query("health", gpu);
}

/* A missing symbol would have nvitop spend its time on logging tracebacks. */
#define EXPORT_UNSUPPORTED(symbol) int symbol(void) { return NOT_SUPPORTED; }

EXPORT_UNSUPPORTED(nvmlDeviceGetFanSpeed)
EXPORT_UNSUPPORTED(nvmlDeviceGetDriverModel)
EXPORT_UNSUPPORTED(nvmlDeviceGetDisplayActive)
EXPORT_UNSUPPORTED(nvmlDeviceGetPerformanceState)
EXPORT_UNSUPPORTED(nvmlDeviceGetPersistenceMode)
EXPORT_UNSUPPORTED(nvmlSystemGetDriverVersion)
EXPORT_UNSUPPORTED(nvmlSystemGetCudaDriverVersion)
