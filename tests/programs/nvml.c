/* A stand-in for libnvidia-ml.so.1. The file gpu-process.BUS has the process on that GPU: its id, its MiB, and the
 * percentage of the time for which it keeps the GPU busy. Each client of MPS has the same in gpu-client.BUS.PID.
 */
#include <glob.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7 };

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

static int has_process(uintptr_t device, unsigned figures[3])
{
    char name[32];
    snprintf(name, sizeof name, "gpu-process.%x", (unsigned)device);
    FILE *file = fopen(name, "r");
    int found = file && fscanf(file, "%u %u %u", &figures[0], &figures[1], &figures[2]) == 3;
    if (file)
        fclose(file);
    return found;
}

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, uintptr_t *device)
{
    *device = strtoul(address + 5, NULL, 16);
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, struct process *processes)
{
    unsigned figures[3] = { 0 }, room = *count;
    *count = has_process(device, figures);
    if (*count > room)
        return INSUFFICIENT_SIZE;
    if (*count)
        processes[0] = (struct process){ .pid = figures[0], .bytes = (unsigned long long)figures[1] << 20 };
    return SUCCESS;
}

/* Returns how many clients are alive, and adds up their percentages. */
static unsigned clients(uintptr_t device, struct process *processes, unsigned room, unsigned *percent)
{
    char pattern[32];
    glob_t files;
    unsigned count = 0, pid, mebibytes, own;
    snprintf(pattern, sizeof pattern, "gpu-client.%x.*", (unsigned)device);
    if (glob(pattern, 0, NULL, &files))
        return 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        if (!file)
            continue;
        if (fscanf(file, "%u %u %u", &pid, &mebibytes, &own) == 3 && !kill(pid, 0)) {
            if (count < room)
                processes[count] = (struct process){ .pid = pid, .bytes = (unsigned long long)mebibytes << 20 };
            count++;
            *percent += own;
        }
        fclose(file);
    }
    globfree(&files);
    return count;
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(uintptr_t device, unsigned *count, struct process *processes)
{
    unsigned room = *count, percent = 0;
    *count = clients(device, processes, room, &percent);
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetUtilizationRates(uintptr_t device, unsigned *rates)
{
    unsigned figures[3] = { 0 }, percent = 0;
    if (!clients(device, NULL, 0, &percent) && has_process(device, figures))
        percent = figures[2];
    rates[0] = rates[1] = percent < 100 ? percent : 100;
    return SUCCESS;
}
