// An MPI program whose ranks meet after each of many steps. Each prints its rank and the part of its CPU time in MPI.
//   ranks SECONDS WEIGHT...    until one has used so much CPU time; rank r works for as long as its weight says
// A negative weight is slept away. With weight 0, rank 0 waits for a message, and another ends without sending it.
// With BREAK="WAY RANK", that rank exits, is killed, sleeps or spins after a second, or first reads alone for a while.
#include <math.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile double result;

static double used(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static int is_broken(const char *way, int rank) {
    char own[32];
    snprintf(own, sizeof own, "%s %d", way, rank);
    return getenv("BREAK") && !strcmp(getenv("BREAK"), own);
}

static void fail(int rank) {
    if (is_broken("exits", rank)) exit(3);
    if (is_broken("killed", rank)) raise(SIGKILL);
    while (is_broken("sleeps", rank)) sleep(1000);
    while (is_broken("spins", rank)) result = sin(result);
}

int main(int argc, char **argv) {
    int rank, is_over = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double weight = atof(argv[rank + 2 < argc ? rank + 2 : argc - 1]), start = used(), waited = 0;
    if (weight == 0 && rank == 0) MPI_Recv(&is_over, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (weight == 0) return MPI_Finalize();
    while (is_broken("reads", rank) && used() < start + 4) result = sin(result);
    while (!is_over) {
        if (used() > start + 1) fail(rank);
        if (weight < 0) usleep(-weight * 5000);
        for (long i = 0; i < weight * 4e5; i++) result = sin(i);
        double before = used();
        int is_late = before - start > atof(argv[1]);
        MPI_Allreduce(&is_late, &is_over, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        waited += used() - before;
    }
    printf("waited %d %f\n", rank, waited / used());
    MPI_Finalize();
}
