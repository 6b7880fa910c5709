/* A SPANK plugin that is loaded twice, around the one to be measured. On being loaded and in each hook it notes the
 * calling thread's CPU time in the file LOG, under the name NAME. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <slurm/slurm_version.h>

const char plugin_name[] = NAME;
const char plugin_type[] = "spank";
const unsigned int plugin_version = SLURM_VERSION_NUMBER;

static int note(const char *moment)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    FILE *log = strcmp(program_invocation_short_name, "srun") ? fopen(LOG, "a") : NULL;
    if (log) {
        fprintf(log, "%d %s %s %ld.%09ld\n", getpid(), moment, NAME, (long)now.tv_sec, now.tv_nsec);
        fclose(log);
    }
    return 0;
}

__attribute__((constructor)) static void loaded(void) { note("load"); }
int slurm_spank_init(void) { return note("init"); }
int slurm_spank_user_init(void) { return note("user_init"); }
int slurm_spank_task_init(void) { return note("task_init"); }
