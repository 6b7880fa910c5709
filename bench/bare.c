/* The least that a SPANK plugin can do to place a task: one binding, and as many variables as cpu-config sets. */
#define _GNU_SOURCE
#include <sched.h>

#include <slurm/spank.h>

SPANK_PLUGIN(bare, 1);

int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    for (char name[] = "BARE_A"; name[5] < 'A' + 16; name[5]++)
        spank_setenv(spank, name, "1", 1);
    return sched_setaffinity(0, sizeof cpus, &cpus);
}
