// An OpenMP program whose first thread does all the work, for five seconds of CPU time.
#include <time.h>

int main(void) {
    for (struct timespec used = {0, 0}; used.tv_sec < 5; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used)) {
        for (volatile int i = 0; i < 2000000; i++) {}
#pragma omp parallel
        for (volatile int i = 0; i < 100; i++) {}
    }
}
