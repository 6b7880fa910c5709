/* A stand-in for libnvidia-ml.so.1 in the emulated node. GPU 0 is 5% busy, and has 3 GiB of the process whose id is in
 * the file gpu-process. The others have no process.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7 };

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, uintptr_t *device)
{
    *device = strcmp(address, "0000:23:00.0") ? 2 : 1;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, struct process *processes)
{
    unsigned pid = 0, room = *count;
    FILE *file = device == 1 ? fopen("gpu-process", "r") : NULL;
    *count = file && fscanf(file, "%u", &pid) == 1;
    if (file)
        fclose(file);
    if (*count > room)
        return INSUFFICIENT_SIZE;
    if (*count)
        processes[0] = (struct process){ .pid = pid, .bytes = 3ULL << 30 };
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(uintptr_t device, unsigned *rates)
{
    rates[0] = rates[1] = device == 1 ? 5 : 0;
    return SUCCESS;
}
