/* Stands in for both libcuda.so.1 and libnvidia-ml.so.1. It lists devices and computes nothing.
 *
 *   STUB_GPUS        the GPUs' serial numbers in CUDA's order, one digit each, such as 0123
 *   STUB_CUDA_ERROR  what cuInit returns
 *   STUB_NVML_ERROR  what nvmlInit returns
 *   STUB_HANG        if set, cuInit never returns
 *   STUB_BUSY_FILE   every GPU is busy while this file exists
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

static char serials[64];

int cuInit(unsigned flags) {
    while (getenv("STUB_HANG")) pause();
    const char *all = setting("STUB_GPUS"), *mask = getenv("CUDA_VISIBLE_DEVICES");
    size_t count = 0;
    for (const char *c = mask; c && *c; c++)
        if (*c >= '0' && (size_t)(*c - '0') < strlen(all)) serials[count++] = all[*c - '0'];
    serials[count] = 0;
    if (!mask) strcpy(serials, all);
    return getenv("STUB_CUDA_ERROR") ? atoi(setting("STUB_CUDA_ERROR")) : serials[0] ? 0 : 100;
}
int cuGetErrorName(int code, const char **name) {
    *name = code == 802 ? "CUDA_ERROR_SYSTEM_NOT_READY" : code == 100 ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return *name ? 0 : 1;
}
int cuDeviceGetCount(int *count) { *count = strlen(serials); return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = serials[ordinal] - '0'; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stub A100"); return 0; }
int cuDeviceGetPCIBusId(char *bus, int size, int device) { snprintf(bus, size, "0000:1%d:00.0", device); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 40ull << 30; return 0; }
int cuDeviceGetUuid_v2(unsigned char *uuid, int device) { memset(uuid, device * 0x11, 16); return 0; }

int nvmlInitWithFlags(unsigned flags) { return atoi(setting("STUB_NVML_ERROR")); }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { snprintf(version, size, "550.54.15"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = strlen(setting("STUB_GPUS")); return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) { *handle = serials; return 0; }
int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates) {
    rates[0] = rates[1] = access(setting("STUB_BUSY_FILE"), F_OK) ? 0 : 100;
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, void *processes) { *count = 0; return 0; }
