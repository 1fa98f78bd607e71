/* A stand-in libnvidia-ml.so.1 for the real pynvml to load.
 *
 * nvmlInit reads "key value" lines from the file named by $SIMULATED_NVML. A key is "<gpu index>.<name>"
 * or "sys.<name>". A value is a number, a text, "!N" (return NVML error N) or "hang".
 * "~S:V" answers V after S seconds. A missing key answers NOT_SUPPORTED. machine.py writes the file.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

typedef unsigned u32;
typedef unsigned long long u64;
typedef long gpu_t; /* the handle: index + 1; 0 stands for the system */
enum { OK, UNINITIALIZED, INVALID, UNSUPPORTED, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9 };

typedef struct { char key[48], value[96]; } entry_t;
static entry_t table[8192];
static int entries;

static int by_key(const void *a, const void *b) { return strcmp(a, b); }

static int lookup(gpu_t gpu, const char *name, const char **value) {
    char key[48];
    if (!entries) return UNINITIALIZED;
    if (gpu) snprintf(key, sizeof key, "%ld.%s", gpu - 1, name);
    else snprintf(key, sizeof key, "sys.%s", name);
    const entry_t *found = bsearch(key, table, entries, sizeof *table, by_key);
    if (!found) return UNSUPPORTED;
    if (!strcmp(found->value, "hang")) sleep(120);
    *value = found->value;
    if (**value == '~') {
        usleep(atof(*value + 1) * 1e6);
        *value = strchr(*value, ':') + 1;
    }
    return **value == '!' ? atoi(*value + 1) : OK;
}

static int text(gpu_t gpu, const char *name, char *out, u32 size) {
    const char *value;
    int rc = lookup(gpu, name, &value);
    if (!rc) snprintf(out, size, "%s", value);
    return rc;
}

static int wide(gpu_t gpu, const char *name, u64 *out) {
    const char *value;
    int rc = lookup(gpu, name, &value);
    if (!rc) *out = strtoll(value, NULL, 0);
    return rc;
}

static int word(gpu_t gpu, const char *name, u32 *out) {
    u64 value;
    int rc = wide(gpu, name, &value);
    if (!rc) *out = value;
    return rc;
}

#define KEY(...) ({ snprintf(key, sizeof key, __VA_ARGS__); key; })
static __thread char key[40];

int nvmlInitWithFlags(u32 flags) {
    const char *path = getenv("SIMULATED_NVML");
    FILE *file = path ? fopen(path, "r") : NULL;
    u32 unused;
    if (!file) return NO_DRIVER;
    for (entries = 0; entries < 8192 &&
         fscanf(file, "%47s %95[^\n]", table[entries].key, table[entries].value) == 2;) entries++;
    fclose(file);
    qsort(table, entries, sizeof *table, by_key);
    return word(0, "init", &unused);
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int rc) { return "NVML error"; }
int nvmlSystemGetDriverVersion(char *out, u32 n) { return text(0, "driver", out, n); }
int nvmlSystemGetNVMLVersion(char *out, u32 n) { return text(0, "nvml", out, n); }
int nvmlSystemGetCudaDriverVersion(u32 *out) { return word(0, "cuda", out); }
int nvmlSystemGetCudaDriverVersion_v2(u32 *out) { return word(0, "cuda", out); }
int nvmlDeviceGetCount_v2(u32 *out) { return word(0, "count", out); }
int nvmlDeviceGetIndex(gpu_t gpu, u32 *out) { *out = gpu - 1; return OK; }

int nvmlDeviceGetHandleByIndex_v2(u32 index, gpu_t *out) {
    u32 unused;
    int rc = word(index + 1, "handle", &unused);
    *out = index + 1;
    return rc == UNSUPPORTED ? INVALID : rc;
}

static int handle_by(const char *name, const char *wanted, gpu_t *out) {
    char value[96];
    for (u32 index = 0; index < 64; index++)
        if (!text(index + 1, name, value, sizeof value) && strlen(value) >= strlen(wanted) &&
            !strcasecmp(value + strlen(value) - strlen(wanted), wanted))
            return nvmlDeviceGetHandleByIndex_v2(index, out);
    return NOT_FOUND;
}
/* The MIG instances of GPU N are the devices from 100 + 10 * N on that have a UUID. */
int nvmlDeviceGetMaxMigDeviceCount(gpu_t g, u32 *out) { *out = 7; return OK; }
int nvmlDeviceGetGpuInstanceId(gpu_t g, u32 *out) { return word(g, "gpu_instance", out); }
int nvmlDeviceGetMigDeviceHandleByIndex(gpu_t g, u32 slot, gpu_t *out) {
    char uuid[96];
    *out = 100 + 10 * (g - 1) + slot + 1;
    int rc = text(*out, "uuid", uuid, sizeof uuid);
    return rc == UNSUPPORTED ? NOT_FOUND : rc;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, gpu_t *out) { return handle_by("uuid", uuid, out); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, gpu_t *out) { return handle_by("bus_id", id, out); }

#define TEXT(F, K) int nvmlDeviceGet##F(gpu_t g, char *o, u32 n) { return text(g, K, o, n); }
#define WORD(F, K) int nvmlDeviceGet##F(gpu_t g, u32 *o) { return word(g, K, o); }
#define WIDE(F, K) int nvmlDeviceGet##F(gpu_t g, u64 *o) { return wide(g, K, o); }
#define PAIR(F, A, B) \
    int nvmlDeviceGet##F(gpu_t g, u32 *a, u32 *b) { return word(g, A, a) ?: word(g, B, b); }
#define NTH(F, K) int nvmlDeviceGet##F(gpu_t g, u32 i, u32 *o) { return word(g, KEY(K "%u", i), o); }

TEXT(Name, "name") TEXT(UUID, "uuid") TEXT(Serial, "serial") TEXT(VbiosVersion, "vbios")
TEXT(InforomImageVersion, "inforom") TEXT(BoardPartNumber, "part")
WORD(MinorNumber, "minor") WORD(Architecture, "architecture") WORD(MemoryBusWidth, "bus_width")
WORD(PowerUsage, "power") WORD(PowerManagementLimit, "power_limit")
WORD(EnforcedPowerLimit, "power_limit") WORD(PowerManagementDefaultLimit, "power_default")
WORD(PerformanceState, "pstate") WORD(PersistenceMode, "persistence")
WORD(ComputeMode, "compute_mode") WORD(VirtualizationMode, "virtualization")
WORD(CurrPcieLinkGeneration, "pcie_gen") WORD(MaxPcieLinkGeneration, "pcie_gen_max")
WORD(GpuMaxPcieLinkGeneration, "pcie_gen_max") WORD(CurrPcieLinkWidth, "pcie_width")
WORD(MaxPcieLinkWidth, "pcie_width_max") WORD(PcieReplayCounter, "pcie_replays")
WORD(C2cModeInfoV, "c2c") WORD(NumaNodeId, "numa_node")
WORD(RetiredPagesPendingStatus, "retired_pending")
WIDE(CurrentClocksEventReasons, "clock_reasons") WIDE(CurrentClocksThrottleReasons, "clock_reasons")
PAIR(EccMode, "ecc_mode", "ecc_mode") PAIR(MigMode, "mig", "mig")
PAIR(CudaComputeCapability, "cc_major", "cc_minor")
NTH(Temperature, "temperature") NTH(TemperatureThreshold, "temperature_limit")
NTH(ClockInfo, "clock") NTH(MaxClockInfo, "clock_max") NTH(ApplicationsClock, "clock_max")
NTH(DefaultApplicationsClock, "clock_max") NTH(NvLinkState, "nvlink")

int nvmlDeviceValidateInforom(gpu_t g) { u32 unused; return word(g, "inforom_valid", &unused); }
int nvmlDeviceGetTemperatureV(gpu_t g, u32 *s) { return word(g, "temperature0", s + 2); }
int nvmlDeviceGetMarginTemperature(gpu_t g, u32 *s) { return word(g, "margin", s + 1); }
int nvmlDeviceGetUtilizationRates(gpu_t g, u32 *s) { s[1] = 0; return word(g, "utilization", s); }
int nvmlDeviceGetRepairStatus(gpu_t g, u32 *s) { s[2] = 0; return word(g, "repair_pending", s + 1); }

int nvmlDeviceGetPciInfo_v3(gpu_t g, struct { char legacy[16]; u32 n[5]; char id[32]; } *s) {
    int rc = text(g, "bus_id", s->id, sizeof s->id) ?: word(g, "pci_device_id", s->n + 3);
    if (rc) return rc;
    sscanf(s->id, "%x:%x:%x", s->n, s->n + 1, s->n + 2);
    snprintf(s->legacy, sizeof s->legacy, "%.12s", s->id + 4);
    return OK;
}

int nvmlDeviceGetMemoryInfo(gpu_t g, u64 *s) { /* total, free, used; used counts the reserved part */
    int rc = wide(g, "memory_total", s) ?: wide(g, "memory_used", s + 2);
    s[2] += 480ULL << 20;
    s[1] = s[0] - s[2];
    return rc;
}

int nvmlDeviceGetMemoryInfo_v2(gpu_t g, u64 *s) { /* version, total, reserved, free, used */
    int rc = wide(g, "memory_total", s + 1) ?: wide(g, "memory_used", s + 4);
    s[2] = 480ULL << 20;
    s[3] = s[1] - s[2] - s[4];
    return rc;
}

int nvmlDeviceGetTotalEccErrors(gpu_t g, u32 uncorrected, u32 aggregate, u64 *out) {
    return wide(g, KEY("ecc_%s_%s", uncorrected ? "unc" : "cor", aggregate ? "total" : "volatile"), out);
}

int nvmlDeviceGetMemoryErrorCounter(gpu_t g, u32 uncorrected, u32 aggregate, u32 where, u64 *out) {
    int rc = nvmlDeviceGetTotalEccErrors(g, uncorrected, aggregate, out);
    if (where != 2) *out = 0; /* every error is in DRAM */
    return rc;
}

int nvmlDeviceGetSramEccErrorStatus(gpu_t g, struct { u64 head[12]; u32 exceeded; } *s) {
    memset(s->head + 1, 0, 11 * sizeof(u64));
    return word(g, "sram_exceeded", &s->exceeded);
}

int nvmlDeviceGetRemappedRows(gpu_t g, u32 *cor, u32 *unc, u32 *pending, u32 *failed) {
    return word(g, "remap_cor", cor) ?: word(g, "remap_unc", unc) ?:
           word(g, "remap_pending", pending) ?: word(g, "remap_failed", failed);
}

int nvmlDeviceGetRetiredPages(gpu_t g, u32 cause, u32 *count, u64 *pages) {
    return word(g, cause ? "retired_dbe" : "retired_sbe", count);
}

int nvmlDeviceGetNvLinkErrorCounter(gpu_t g, u32 link, u32 counter, u64 *out) {
    static const char *names[] = {"replay", "recovery", "crc", "none", "none"};
    return counter > 4 ? INVALID : wide(g, KEY("nvlink_%s%u", names[counter], link), out);
}

typedef struct { unsigned char uuid[16]; u32 status, clique; unsigned char state; } fabric_t;
int nvmlDeviceGetGpuFabricInfo(gpu_t g, fabric_t *s) {
    char digits[33];
    if (!text(g, "cluster_uuid", digits, sizeof digits))
        for (int i = 0; i < 16; i++) sscanf(digits + 2 * i, "%2hhx", s->uuid + i);
    word(g, "clique", &s->clique);
    u32 state = 0;
    int rc = word(g, "fabric_state", &state) ?: word(g, "fabric_status", &s->status);
    s->state = state;
    return rc;
}
int nvmlDeviceGetGpuFabricInfoV(gpu_t g, u32 *s) {
    word(g, "fabric_health", s + 8);
    if (s[0] >> 24 >= 3) word(g, "fabric_summary", s + 9); /* the struct's version */
    return nvmlDeviceGetGpuFabricInfo(g, (fabric_t *)(s + 1));
}

typedef struct { u32 version; char guid[16], chassis[16]; unsigned char slot, tray, host, peer, module; } place_t;
int nvmlDeviceGetPlatformInfo(gpu_t g, place_t *s) {
    u32 slot = 0, tray = 0, module = 0;
    int rc = text(g, "chassis", s->chassis, sizeof s->chassis) ?: word(g, "slot", &slot) ?:
             word(g, "tray", &tray) ?: word(g, "module", &module);
    s->slot = slot, s->tray = tray, s->module = module;
    return rc;
}

typedef struct { u32 pid; u64 memory; u32 instance, compute_instance; } process_t;
int nvmlDeviceGetComputeRunningProcesses_v3(gpu_t g, u32 *count, process_t *out) {
    u32 pid = 0, room = *count;
    int rc = word(g, "process", &pid);
    *count = pid != 0;
    if (rc || !pid) return rc;
    if (!room) return TOO_SMALL;
    *out = (process_t){pid, 1ULL << 30, -1, -1};
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v2(gpu_t g, u32 *count, process_t *out) {
    return nvmlDeviceGetComputeRunningProcesses_v3(g, count, out);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(gpu_t g, u32 *count, void *out) { *count = 0; return OK; }

typedef struct { u32 id, scope; u64 time, latency; u32 type, rc; u64 value; } field_t;
int nvmlDeviceGetFieldValues(gpu_t g, int count, field_t *fields) {
    static const char *names[256] = {
        [1] = "ecc_mode", [2] = "ecc_mode", [3] = "ecc_cor_volatile", [4] = "ecc_unc_volatile",
        [5] = "ecc_cor_total", [6] = "ecc_unc_total", [29] = "retired_sbe", [30] = "retired_dbe",
        [31] = "retired_pending", [82] = "memory_temperature", [91] = "nvlink_count",
        [94] = "pcie_replays", [142] = "remap_cor", [143] = "remap_unc", [144] = "remap_pending",
        [145] = "remap_failed", [161] = "nvlink_replay%u", [162] = "nvlink_recovery%u",
        [163] = "nvlink_crc%u", [165] = "nvlink%u", [170] = "c2c_count", [171] = "c2c_link%u",
        [206] = "nvlink_malformed%u", [207] = "nvlink_overrun%u", [208] = "nvlink_receive%u",
        [211] = "nvlink_integrity%u", [213] = "nvlink_recovered%u", [214] = "nvlink_unrecovered%u",
        [215] = "nvlink_recoveries%u", [219] = "nvlink_effective%u", [220] = "nvlink_effective_rate%u",
        [221] = "nvlink_symbol%u", [222] = "nvlink_symbol_rate%u", [230] = "recovery_action",
        [231] = "c2c_crc%u", [232] = "c2c_replay%u", [233] = "c2c_repeated_replay%u", [234] = "c2c_power%u",
    };
    u32 unused;
    for (field_t *f = fields; f < fields + count; f++) {
        f->type = 3; /* unsigned long long */
        f->rc = f->id < 256 && names[f->id] ? wide(g, KEY(names[f->id], f->scope), &f->value) : UNSUPPORTED;
        if (f->id >= 161 && f->id <= 165 && !word(g, "lacks_nvlink_fields", &unused)) f->rc = UNSUPPORTED;
    }
    return OK;
}
