/* Prints one line of tab-separated NAME=VALUE: what the kernel, and OpenMP if it is linked, gave this task. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef PTHREAD
#include <pthread.h>
#endif

enum { MOST_THREADS = 1024, PAGES = 64, NODE_OF_ADDRESS = 3 };

static void read_mask(char list[256])
{
    char line[4096];
    FILE *status = fopen("/proc/thread-self/status", "r");
    while (status && fgets(line, sizeof line, status))
        sscanf(line, "Cpus_allowed_list: %255s", list);
    if (status)
        fclose(status);
}

#ifdef PTHREAD
static void *print_mask(void *unused)
{
    char list[256] = "";
    read_mask(list);
    printf("pthread=%s\t", list);
    return unused;
}
#endif

/* The policy's number, and the nodes on which fresh pages really land. */
static void print_memory(void)
{
    int policy = 0;
    unsigned long nodes = 0;
    long size = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, PAGES * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0);
    for (int page = 0; page < PAGES; page++) {
        int node = 0;
        pages[page * size] = 1;
        syscall(SYS_get_mempolicy, &node, NULL, 0, pages + page * size, NODE_OF_ADDRESS);
        nodes |= 1UL << node % 64;
    }
    printf("\tpolicy=%d\tpages=", policy & 0xff);
    for (int node = 0; node < 64; node++)
        if (nodes >> node & 1)
            printf("%d,", node);
}

/* The emulated node's GPUs have no driver, so opening one fails either way: with EPERM only if a cgroup forbids it. */
static void print_devices(void)
{
    printf("\topen=");
    for (int minor = 0; minor < 4; minor++) {
        char path[32];
        snprintf(path, sizeof path, "/dev/nvidia%d", minor);
        int file = open(path, O_RDONLY);
        if (file >= 0 || errno == ENXIO || errno == ENODEV)
            printf("%d,", minor);
    }
}

/* The CPUs of a Slurm step's cgroup. */
static void print_step(void)
{
    char line[512], group[512], path[600] = "", cpus[256] = "";
    FILE *file = fopen("/proc/self/cgroup", "r");
    while (file && fgets(line, sizeof line, file)) {
        if (strstr(line, "/step_") && sscanf(line, "0::%511s", group) == 1)
            snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpuset.cpus.effective", group);
        if (strstr(line, "/step_") && sscanf(line, "%*d:cpuset:%511s", group) == 1)
            snprintf(path, sizeof path, "/sys/fs/cgroup/cpuset%s/cpuset.cpus", group);
    }
    if (file)
        fclose(file);
    if (!(file = fopen(path, "r")))
        return;
    if (fscanf(file, "%255s", cpus) == 1)
        printf("\tstep=%s", cpus);
    fclose(file);
}

int main(void)
{
    static char buffer[1 << 16], masks[MOST_THREADS][256];
    static const char *const prefixes[] = {"OMP", "XLA_", "CUDA_", "CPU_CONFIG", "SLURM_CPU_CONFIG", "SLURM_PROCID",
                                           "SLURMD_NODENAME", "KOKKOS_", "JAX_", "UCX_NET", "MV2_", "SITE_", "LOCAL_RANK",
                                           "PYTHON_EXEC"};
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    int threads = 1;
#ifdef _OPENMP
#pragma omp parallel
    {
        read_mask(masks[omp_get_thread_num() % MOST_THREADS]);
#pragma omp master
        threads = omp_get_num_threads();
    }
    printf("threads=%d\tplaces=%d\t", threads, omp_get_num_places());
#else
    read_mask(masks[0]);
#endif
#ifdef PTHREAD
    pthread_t other;
    if (pthread_create(&other, NULL, print_mask, NULL) || pthread_join(other, NULL))
        return 1;
#endif
    printf("cpus=");
    for (int thread = 0; thread < threads && thread < MOST_THREADS; thread++)
        printf("%s;", masks[thread]);
    print_memory();
    print_devices();
    print_step();
    for (char **variable = environ; *variable; variable++)
        for (size_t prefix = 0; prefix < sizeof prefixes / sizeof *prefixes; prefix++)
            if (!strncmp(*variable, prefixes[prefix], strlen(prefixes[prefix])) && strncmp(*variable, "OMPI_", 5))
                /* Slurm mixes the tasks' lines if they are longer than 1,024 bytes. */
                printf("\t%.72s", *variable);
    puts("");
    return 0;
}
