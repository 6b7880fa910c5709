/* A stand-in for a GPU runtime on the node of gpu-node, built against the vendor's header with -DCUDA, -DHIP or
 * -DLEVEL_ZERO. It applies the visible-device variables as the vendor documents them.
 *
 * STAND_IN makes it misbehave: reversed counts the GPUs backwards, old cannot tell a client of MPS,
 * and absent, hang and crash do as they say.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { GPUS = 4, MOST = 2 * GPUS };
/* Positions among the node's GPUs, or for Level Zero among their tiles. */
static int shown[MOST], count;

static int is(const char *fault) {
    const char *given = getenv("STAND_IN");
    return given && !strcmp(given, fault);
}

static int bus(int gpu) { return 0x21 + 0x20 * gpu; }

static int start(int all) {
    if (is("hang")) sleep(600);
    if (is("crash")) abort();
    count = is("absent") ? 0 : all;
    for (int i = 0; i < count; i++) shown[i] = is("reversed") ? count - 1 - i : i;
    return count;
}

#ifndef LEVEL_ZERO
static void address(char *text, size_t room, int ordinal) { snprintf(text, room, "0000:%02X:00.0", bus(shown[ordinal])); }

#ifdef CUDA
enum { IS_CUDA = 1 };
#else
enum { IS_CUDA = 0 };
#endif

/* Indexes or UUIDs, up to the first entry that is bad or comes again. CUDA reads only an index's digits, stops where
 * the form changes, and shows nothing after a duplicate. */
static int filter(const char *list) {
    if (!list) return count;
    int kept[MOST], length = 0;
    char copy[1024];
    snprintf(copy, sizeof copy, "%s", list);
    for (const char *word = strtok(copy, ","); word; word = strtok(NULL, ",")) {
        char *end;
        long index = strtol(word, &end, 10);
        int is_uuid = !strncmp(word, "GPU-", 4), is_index = (IS_CUDA ? end > word : !*end) && index >= 0 && index < count;
        int gpu = is_uuid ? word[4] - 'a' : is_index ? shown[index] : -1;
        if (IS_CUDA && is_uuid != !strncmp(list, "GPU-", 4)) break;
        for (int i = 0; i < length; i++) {
            if (kept[i] == gpu && IS_CUDA) return count = 0;
            if (kept[i] == gpu) gpu = -1;
        }
        if (gpu < 0 || gpu >= GPUS) break;
        kept[length++] = gpu;
    }
    for (int i = 0; i < length; i++) shown[i] = kept[i];
    return count = length;
}
#endif

#ifdef CUDA
#include <cuda.h>
#include <signal.h>

static int current, is_client;
static size_t held;
static double began, busy;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* For nvml.c. */
static CUresult publish(void) {
    char name[64], draft[64];
    if (is_client) snprintf(name, sizeof name, "gpu-client.%x.%d", bus(shown[current]), getpid());
    else snprintf(name, sizeof name, "gpu-process.%x", bus(shown[current]));
    snprintf(draft, sizeof draft, "draft.%d", getpid());
    FILE *file = fopen(draft, "w");
    if (!file) return CUDA_ERROR_UNKNOWN;
    fprintf(file, "%d %zu %.0f\n", getpid(), 300 + (held >> 20), 100 * busy / (now() - began + 0.01));
    return fclose(file) || rename(draft, name) ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

static int read_daemons(const char *name, char *line, int room) {
    char path[1024];
    snprintf(path, sizeof path, "%s/%s", getenv("CUDA_MPS_PIPE_DIRECTORY") ?: "/tmp/nvidia-mps", name);
    FILE *file = fopen(path, "r");
    int found = file && fgets(line, room, file) && *line != '\n';
    if (file) fclose(file);
    return found;
}

/* A client of the stand-in for MPS counts only the daemon's GPUs. */
static int connect_to_mps(void) {
    char line[1024];
    is_client = read_daemons("nvidia-cuda-mps-control.pid", line, sizeof line) && !kill(atoi(line), 0);
    return is_client && read_daemons("gpus", line, sizeof line) ? filter(strtok(line, "\n")) : count;
}

CUresult cuInit(unsigned flags) {
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    return start(GPUS) && connect_to_mps() && filter(getenv("CUDA_VISIBLE_DEVICES")) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}
CUresult cuDeviceGetCount(int *result) { return *result = count, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, ordinal < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuDeviceGetPCIBusId(char *text, int room, CUdevice device) { return address(text, room, device), CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute != CU_DEVICE_ATTRIBUTE_MPS_ENABLED || device >= count || is("old")) return CUDA_ERROR_INVALID_VALUE;
    return *value = is_client, CUDA_SUCCESS;
}
#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return memset(uuid, 0xaa + 0x11 * shown[device], sizeof *uuid), CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    char name[32];
    snprintf(name, sizeof name, "/dev/nvidia%d", shown[current = device]);
    began = now();
    return (*context = (CUcontext)fopen(name, "r")) ? publish() : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuCtxSetCurrent(CUcontext context) { return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return *module = (CUmodule)strdup(image), CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return (*function = (CUfunction)strstr((char *)module, name)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
CUresult cuMemAlloc(CUdeviceptr *place, size_t bytes) { return held += bytes, *place = (CUdeviceptr)malloc(bytes), publish(); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return memcpy(to, (void *)from, bytes), CUDA_SUCCESS; }

/* The one kernel of tests/gpu spins for so many nanoseconds, and then stores 42. */
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned a, unsigned b, unsigned c, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    if (!function || x * y * z * a * b * c != 1 || shared || stream || extra) return CUDA_ERROR_INVALID_VALUE;
    double seconds = *(unsigned long long *)arguments[1] * 1e-9;
    for (double end = now() + seconds; now() < end;)
        for (volatile int i = 0; i < 20000; i++) {}
    **(unsigned **)arguments[0] = 42;
    busy += seconds;
    return publish();
}
#endif

#ifdef HIP
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

hipError_t hipInit(unsigned flags) {
    const char *second = getenv("HIP_VISIBLE_DEVICES") ? getenv("HIP_VISIBLE_DEVICES") : getenv("CUDA_VISIBLE_DEVICES");
    if (flags) return hipErrorInvalidValue;
    return start(GPUS) && filter(getenv("ROCR_VISIBLE_DEVICES")) && filter(second) ? hipSuccess : hipErrorNoDevice;
}
hipError_t hipGetDeviceCount(int *result) { return *result = count, hipSuccess; }
hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) { return *device = ordinal, ordinal < count ? hipSuccess : hipErrorInvalidDevice; }
hipError_t hipDeviceGetPCIBusId(char *text, int room, int device) { return address(text, room, device), hipSuccess; }
#endif

#ifdef LEVEL_ZERO
#include <level_zero/ze_api.h>

/* Each card has two tiles. The mask picks tiles, or in the composite hierarchy cards, and cannot reorder them. */
ze_result_t zeInit(ze_init_flags_t flags) {
    const char *mask = getenv("ZE_AFFINITY_MASK"), *hierarchy = getenv("ZE_FLAT_DEVICE_HIERARCHY");
    int step = hierarchy && !strcmp(hierarchy, "COMPOSITE") ? 2 : 1, all = start(MOST), picked[MOST] = {0};
    char copy[1024];
    snprintf(copy, sizeof copy, "%s", mask ? mask : "");
    for (const char *word = strtok(copy, ","); word; word = strtok(NULL, ","))
        if ((step == 2 || !strchr(word, '.')) && atoi(word) < MOST) picked[atoi(word)] = 1;
    count = 0;
    for (int device = 0; device * step < all; device++)
        if (!mask || !*mask || picked[device]) shown[count++] = shown[device * step];
    return count && flags == ZE_INIT_FLAG_GPU_ONLY ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
}
ze_result_t zeDriverGet(uint32_t *length, ze_driver_handle_t *drivers) {
    if (*length) drivers[0] = (ze_driver_handle_t)shown;
    return *length = 1, ZE_RESULT_SUCCESS;
}
ze_result_t zeDeviceGet(ze_driver_handle_t driver, uint32_t *length, ze_device_handle_t *devices) {
    for (uint32_t i = 0; i < *length; i++) devices[i] = (ze_device_handle_t)((int *)driver + i);
    return *length = count, ZE_RESULT_SUCCESS;
}
ze_result_t zeDevicePciGetPropertiesExt(ze_device_handle_t device, ze_pci_ext_properties_t *properties) {
    if (properties->stype != ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES || properties->pNext) return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    *properties = (ze_pci_ext_properties_t){.address = {.bus = bus(*(int *)device / 2)}, .maxSpeed = {-1, -1, -1}};
    return ZE_RESULT_SUCCESS;
}
#endif
