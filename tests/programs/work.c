/* A program to be watched. It keeps OpenMP's threads busy for as many seconds as its first argument says, after
 * doing what the others say:
 *   pile      binds all its threads to one CPU       sleepers  starts 256 threads that sleep
 *   memory    touches 48 MiB                         gpu       opens every GPU, as runtimes do
 *   nic       opens the adapter that UCX is told to use, or the first
 *   gibibytes touches 4 GiB                          fork      goes on as two processes
 *   sampled   waits until the watcher has read its pages and open files, before it is busy and after
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *sleep_on(void *unused)
{
    pause();
    return unused;
}

/* The emulated node's devices have no driver, so only their path can be opened. */
static int hold(const char *folder, char digit)
{
    char path[64];
    snprintf(path, sizeof path, "%s%c", folder, digit);
    return open(path, O_PATH) < 0;
}

static int pile(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one);
}

static int wait_for_sample(void)
{
    return system("sampled 'resources.:[{]'");
}

char *volatile memory;

int main(int count, char **words)
{
    int failed = count < 2, must_be_sampled = 0;
    const char *adapter = getenv("UCX_NET_DEVICES");
    for (int word = 2; word < count; word++) {
        pthread_t thread;
        must_be_sampled |= !strcmp(words[word], "sampled");
        if (!strcmp(words[word], "pile"))
            failed |= pile();
        if (!strcmp(words[word], "memory") && (memory = malloc(48 << 20)))
            memset(memory, 1, 48 << 20);
        if (!strcmp(words[word], "gibibytes") && (memory = malloc(4UL << 30)))
            memset(memory, 1, 4UL << 30);
        if (!strcmp(words[word], "fork"))
            failed |= fork() < 0;
        if (!strcmp(words[word], "gpu"))
            for (char minor = '0'; minor < '4'; minor++)
                failed |= hold("/dev/nvidia", minor);
        if (!strcmp(words[word], "nic"))
            failed |= hold("/dev/infiniband/uverbs", adapter ? adapter[strlen("mlx5_")] : '0');
        for (int sleeper = 0; sleeper < 256 && !strcmp(words[word], "sleepers"); sleeper++)
            failed |= pthread_create(&thread, NULL, sleep_on, NULL);
    }
    failed |= must_be_sampled && wait_for_sample();
    double end = failed ? 0 : now() + atof(words[1]);
#pragma omp parallel
    while (now() < end)
        continue;
    return failed || (must_be_sampled && wait_for_sample());
}
