/* A SPANK plugin to load before ours. It does to a task what the job's variable NEIGHBOUR says:
 *   image              writes a container image's variable over the job's, as pyxis does
 *   sched_setaffinity  makes the kernel refuse that call, as a seccomp profile may
 *   set_mempolicy      likewise
 *   threads            prints how many threads there are where our plugin relies on there being one
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <slurm/slurm_version.h>
#include <slurm/spank.h>

const char plugin_name[] = "neighbour";
const char plugin_type[] = "spank";
#ifndef RELEASE
#define RELEASE SLURM_VERSION_NUMBER
#endif
const unsigned int plugin_version = RELEASE;

static int refuse(unsigned int call)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ? -1 : 0;
}

static void print_threads(void)
{
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, "Threads:", 8))
            fputs(line, stderr);
    if (status)
        fclose(status);
}

int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    char wish[32] = "";
    (void)count, (void)arguments;
    spank_getenv(spank, "NEIGHBOUR", wish, sizeof wish);
    if (!strcmp(wish, "threads"))
        print_threads();
    if (!strcmp(wish, "image"))
        return spank_setenv(spank, "OMP_NUM_THREADS", "77", 1);
    if (!strcmp(wish, "sched_setaffinity"))
        return refuse(SYS_sched_setaffinity);
    return strcmp(wish, "set_mempolicy") ? 0 : refuse(SYS_set_mempolicy);
}
