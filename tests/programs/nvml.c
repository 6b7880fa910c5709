/* A stand-in for libnvidia-ml.so.1. The file gpu-process.BUS has the process on that GPU: its id, its MiB, and the
 * percentage of the time for which it keeps the GPU busy. Each client of MPS has the same in gpu-client.BUS.PID.
 * The files are in the job's working folder.
 */
#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7 };

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

enum { MOST = 64 };

/* Several modelled nodes may run at once, each with a /dev of its own. */
static int runs_on_this_node(unsigned pid)
{
    char path[64];
    struct stat ours, theirs;
    snprintf(path, sizeof path, "/proc/%u/root/dev", pid);
    return !stat("/dev", &ours) && !stat(path, &theirs) && ours.st_dev == theirs.st_dev;
}

/* Returns how many processes have a file whose name fits `format`, and adds up their percentages. */
static unsigned find(const char *format, uintptr_t device, struct process found[MOST], unsigned *percent)
{
    char name[32], pattern[64];
    glob_t files;
    unsigned count = 0, pid, mebibytes, own;
    snprintf(name, sizeof name, format, (unsigned)device);
    /* The plugin's watcher, which cannot be traced, has a working folder of its own. */
    snprintf(pattern, sizeof pattern, "%s%s", prctl(PR_GET_DUMPABLE) == 1 ? "" : "/proc/[0-9]*/cwd/", name);
    if (glob(pattern, GLOB_NOSORT, NULL, &files))
        return 0;
    for (size_t i = 0; i < files.gl_pathc && count < MOST; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        if (!file)
            continue;
        int is_new = fscanf(file, "%u %u %u", &pid, &mebibytes, &own) == 3 && runs_on_this_node(pid);
        for (unsigned earlier = 0; earlier < count; earlier++)
            is_new = is_new && found[earlier].pid != pid;
        if (is_new) {
            found[count++] = (struct process){ .pid = pid, .bytes = (unsigned long long)mebibytes << 20 };
            *percent += own;
        }
        fclose(file);
    }
    globfree(&files);
    return count;
}

static int list(const char *format, uintptr_t device, unsigned *count, struct process *processes)
{
    struct process found[MOST];
    unsigned room = *count, percent = 0;
    *count = find(format, device, found, &percent);
    for (unsigned i = 0; i < *count && i < room; i++)
        processes[i] = found[i];
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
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
    return list("gpu-process.%x", device, count, processes);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(uintptr_t device, unsigned *count, struct process *processes)
{
    return list("gpu-client.%x.*", device, count, processes);
}

int nvmlDeviceGetUtilizationRates(uintptr_t device, unsigned *rates)
{
    struct process found[MOST];
    unsigned percent = 0;
    if (!find("gpu-client.%x.*", device, found, &percent))
        find("gpu-process.%x", device, found, &percent);
    rates[0] = rates[1] = percent < 100 ? percent : 100;
    return SUCCESS;
}
