/* The part of nvml.c that tells how healthy a GPU is. The values and their names are health.py's. */

/* Microseconds. Power, temperature, ECC totals and remapped rows were measured at 70 to 100. */
enum { SENSOR_COST = 70, HEALTH_COST = 100, FIELDS_COST = 270 };
enum { UNSIGNED_LONG_LONG = 3, UNKNOWN_ERROR = 999, VERSION_MISMATCH = 25, UNSUPPORTED = -1 };
enum { SLOWDOWN_THRESHOLD = 1, IN_DRAM = 2, IN_SRAM = 7, VGPU_MODE = 2, COMPUTE_LICENSE = 4 };
enum { NO_LICENSE_NEEDED = 0, LICENSED = 1, FABRIC_COMPLETED = 3, FABRIC_FAILED = 4 };
enum { NVLINK_STATE_FIELD = 165, LINK_INACTIVE = 0, LINK_ACTIVE = 1, LINK_SLEEPING = 2 };

/* NVML's own layouts. */
typedef struct { unsigned id, scope; int64_t stamp, latency; int type, status; uint64_t value; } Field;
typedef struct { uint8_t cluster[16]; int status; unsigned clique; uint8_t state; } FabricInfo;
typedef struct { unsigned version, flag; } UnrepairableMemory;
typedef struct { uint64_t parity, sec_ded, correctable; } SramCounts;
typedef struct {
    unsigned version;
    SramCounts aggregate, since_load;
    uint64_t in_l2, in_sm, in_pcie, in_mcu, elsewhere;
    unsigned threshold_exceeded;
} SramStatus;
typedef struct { unsigned code, state; char info[128], product[128]; unsigned enabled, expiry[4]; } Feature;
typedef struct { int supported; unsigned count; Feature features[3]; } Licenses;

static int begin_health_query(const Gpu *gpu, int cost) {
    charge(cost);
    return begin_query("health", gpu);
}

static int value_of(const Gpu *gpu, const char *name, unsigned *out) {
    long value = health_or(gpu, name, UNSUPPORTED);
    /* NVML has no figures for rows while MIG instances exist. */
    if (value == UNSUPPORTED || (gpu->mig && strstr(name, "remapped_rows")))
        return NOT_SUPPORTED;
    *out = value;
    return SUCCESS;
}

static int query(const Gpu *gpu, int cost, const char *name, unsigned *out) {
    TRY(begin_health_query(gpu, cost));
    return value_of(gpu, name, out);
}

static int query_wide(const Gpu *gpu, const char *name, uint64_t *out) {
    unsigned value;
    TRY(query(gpu, HEALTH_COST, name, &value));
    *out = value;
    return SUCCESS;
}

/* ---- Single values ---- */

#define EXPORT_VALUE(symbol, cost, name) \
    int symbol(const Gpu *gpu, unsigned *out) { return query(gpu, cost, name, out); }

EXPORT_VALUE(nvmlDeviceGetPowerUsage, SENSOR_COST, "power.watts")
EXPORT_VALUE(nvmlDeviceGetPowerManagementLimit, SENSOR_COST, "power.limit")
EXPORT_VALUE(nvmlDeviceGetEnforcedPowerLimit, HEALTH_COST, "power.limit")
EXPORT_VALUE(nvmlDeviceGetCurrPcieLinkWidth, HEALTH_COST, "pcie.width")
EXPORT_VALUE(nvmlDeviceGetMaxPcieLinkWidth, HEALTH_COST, "pcie.max_width")
EXPORT_VALUE(nvmlDeviceGetCurrPcieLinkGeneration, HEALTH_COST, "pcie.generation")
EXPORT_VALUE(nvmlDeviceGetMaxPcieLinkGeneration, HEALTH_COST, "pcie.max_generation")
EXPORT_VALUE(nvmlDeviceGetRetiredPagesPendingStatus, HEALTH_COST, "retired_pages.pending")
EXPORT_VALUE(nvmlDeviceGetComputeMode, HEALTH_COST, "compute_mode")

/* Every clock, and every sensor, gives the same answer. */
#define EXPORT_VALUE_OF_ANY_KIND(symbol, cost, name)      \
    int symbol(const Gpu *gpu, int kind, unsigned *out) { \
        (void)kind;                                       \
        return query(gpu, cost, name, out);               \
    }

EXPORT_VALUE_OF_ANY_KIND(nvmlDeviceGetTemperature, SENSOR_COST, "temperature.celsius")
EXPORT_VALUE_OF_ANY_KIND(nvmlDeviceGetClockInfo, HEALTH_COST, "clock.mhz")
EXPORT_VALUE_OF_ANY_KIND(nvmlDeviceGetMaxClockInfo, HEALTH_COST, "clock.max_mhz")

int nvmlDeviceGetTemperatureThreshold(const Gpu *gpu, int kind, unsigned *out) {
    TRY(begin_health_query(gpu, HEALTH_COST));
    return kind == SLOWDOWN_THRESHOLD ? value_of(gpu, "temperature.slowdown", out) : NOT_SUPPORTED;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(const Gpu *gpu, uint64_t *out) {
    return query_wide(gpu, "clock.reasons", out);
}

/* ---- Memory errors ---- */

/* By NVML's counter type, then its error type. */
static const char *const ECC_COUNTS[2][2] = {
    {"ecc.volatile.correctable", "ecc.volatile.uncorrectable"},
    {"ecc.aggregate.correctable", "ecc.aggregate.uncorrectable"},
};

int nvmlDeviceGetTotalEccErrors(const Gpu *gpu, unsigned type, unsigned counter, uint64_t *out) {
    return type > 1 || counter > 1 ? INVALID_ARGUMENT : query_wide(gpu, ECC_COUNTS[counter][type], out);
}

int nvmlDeviceGetMemoryErrorCounter(const Gpu *gpu, unsigned type, unsigned counter, int location,
                                    uint64_t *out) {
    TRY(nvmlDeviceGetTotalEccErrors(gpu, type, counter, out));
    if (location != health_or(gpu, "ecc.location", IN_DRAM))
        *out = 0;
    return location == IN_DRAM || location == IN_SRAM ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetRemappedRows(const Gpu *gpu, unsigned *correctable, unsigned *uncorrectable,
                              unsigned *pending, unsigned *failed) {
    TRY(query(gpu, HEALTH_COST, "remapped_rows.correctable", correctable));
    TRY(value_of(gpu, "remapped_rows.uncorrectable", uncorrectable));
    TRY(value_of(gpu, "remapped_rows.pending", pending));
    return value_of(gpu, "remapped_rows.failed", failed);
}

/* ---- NVLink ---- */

static int link_state(const Gpu *gpu, unsigned link, unsigned *state) {
    int peer;
    TRY(find_peer(gpu, link, &peer));
    *state = is_up(peer) ? LINK_ACTIVE : peer == ASLEEP ? LINK_SLEEPING : LINK_INACTIVE;
    return SUCCESS;
}

/* It knows only two states, so a link that sleeps looks down. */
int nvmlDeviceGetNvLinkState(const Gpu *gpu, unsigned link, unsigned *active) {
    unsigned state;
    TRY(begin_health_query(gpu, HEALTH_COST));
    TRY(link_state(gpu, link, &state));
    *active = state == LINK_ACTIVE;
    return SUCCESS;
}

/* ---- Fields ---- */

static const struct { unsigned id; int type; const char *name; } FIELDS[] = {
    {3, UNSIGNED_LONG_LONG, "ecc.volatile.correctable"},
    {4, UNSIGNED_LONG_LONG, "ecc.volatile.uncorrectable"},
    {5, UNSIGNED_LONG_LONG, "ecc.aggregate.correctable"},
    {6, UNSIGNED_LONG_LONG, "ecc.aggregate.uncorrectable"},
    {29, UNSIGNED_INT, "retired_pages.correctable"},
    {30, UNSIGNED_INT, "retired_pages.uncorrectable"},
    {31, UNSIGNED_INT, "retired_pages.pending"},
    {142, UNSIGNED_INT, "remapped_rows.correctable"},
    {143, UNSIGNED_INT, "remapped_rows.uncorrectable"},
    {144, UNSIGNED_INT, "remapped_rows.pending"},
    {145, UNSIGNED_INT, "remapped_rows.failed"},
#ifndef OLD_DRIVER
    {NVLINK_STATE_FIELD, UNSIGNED_INT, NULL},
    {230, UNSIGNED_INT, "recovery_action"},
#endif
};

static void fill_field(const Gpu *gpu, Field *field) {
    unsigned value = 0;
    field->status = NOT_SUPPORTED;
    for (unsigned i = 0; i < sizeof FIELDS / sizeof *FIELDS; i++)
        if (FIELDS[i].id == field->id) {
            field->type = FIELDS[i].type;
            field->status = field->id == NVLINK_STATE_FIELD ? link_state(gpu, field->scope, &value)
                                                            : value_of(gpu, FIELDS[i].name, &value);
        }
    field->stamp = microseconds(CLOCK_REALTIME);
    field->value = value;
}

int nvmlDeviceGetFieldValues(const Gpu *gpu, int count, Field *fields) {
    TRY(begin_health_query(gpu, FIELDS_COST));
    for (int i = 0; i < count; i++)
        fill_field(gpu, &fields[i]);
    return SUCCESS;
}

/* ---- Licences ---- */

int nvmlDeviceGetVirtualizationMode(const Gpu *gpu, unsigned *mode) {
    unsigned license;
    TRY(query(gpu, HEALTH_COST, "license", &license));
    *mode = license == NO_LICENSE_NEEDED ? 0 : VGPU_MODE;
    return SUCCESS;
}

int nvmlDeviceGetGridLicensableFeatures_v4(const Gpu *gpu, Licenses *out) {
    unsigned license;
    TRY(query(gpu, HEALTH_COST, "license", &license));
    Feature feature = {.code = COMPUTE_LICENSE, .state = license == LICENSED, .enabled = true,
                       .product = "NVIDIA Virtual Compute Server"};
    *out = license == NO_LICENSE_NEEDED ? (Licenses){0} : (Licenses){true, 1, {feature}};
    return SUCCESS;
}

/* ---- Calls that came after R470 ---- */
#ifndef OLD_DRIVER

#define CHECK_VERSION_1(out) TRY((out)->version == (1 << 24 | sizeof *(out)) ? SUCCESS : VERSION_MISMATCH)

int nvmlDeviceGetCurrentClocksEventReasons(const Gpu *gpu, uint64_t *out) {
    return query_wide(gpu, "clock.reasons", out);
}

/* The status means nothing before the state is "completed", and here it misleads on purpose. */
int nvmlDeviceGetGpuFabricInfo(const Gpu *gpu, FabricInfo *info) {
    unsigned fabric;
    TRY(query(gpu, HEALTH_COST, "fabric", &fabric));
    if (fabric == FABRIC_FAILED)
        *info = (FabricInfo){.state = FABRIC_COMPLETED, .status = UNKNOWN_ERROR};
    else
        *info = (FabricInfo){.state = fabric, .status = fabric ? SUCCESS : NOT_SUPPORTED};
    return SUCCESS;
}

static SramCounts sram_counts(const Gpu *gpu, const char *const names[2]) {
    if (health_or(gpu, "ecc.location", IN_DRAM) != IN_SRAM)
        return (SramCounts){0};
    return (SramCounts){.correctable = health_or(gpu, names[0], 0), .parity = health_or(gpu, names[1], 0)};
}

int nvmlDeviceGetSramEccErrorStatus(const Gpu *gpu, SramStatus *status) {
    unsigned exceeded, location;
    CHECK_VERSION_1(status);
    TRY(query(gpu, HEALTH_COST, "sram_threshold", &exceeded));
    TRY(value_of(gpu, "ecc.location", &location)); /* It needs ECC. */
    SramCounts aggregate = sram_counts(gpu, ECC_COUNTS[1]);
    *status = (SramStatus){status->version, aggregate, sram_counts(gpu, ECC_COUNTS[0]),
                           .in_sm = aggregate.parity, .threshold_exceeded = exceeded};
    return SUCCESS;
}

int nvmlDeviceGetUnrepairableMemoryFlag_v1(const Gpu *gpu, UnrepairableMemory *status) {
    CHECK_VERSION_1(status);
    return query(gpu, HEALTH_COST, "unrepairable", &status->flag);
}
#endif
