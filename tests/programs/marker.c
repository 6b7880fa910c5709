/* A library that leaves the name of each program that loads it in the file $MARKS. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void mark(void)
{
    FILE *marks = fopen(getenv("MARKS"), "a");
    if (marks) {
        fprintf(marks, "%s\n", program_invocation_short_name);
        fclose(marks);
    }
}
