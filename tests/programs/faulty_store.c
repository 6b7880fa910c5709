/* Preloaded, it makes the user's store behave as the file $CLUSTER/store-fault says: "hang", the number of an error for each new file, or
 * "cached", with which a folder shows a file only a second after it was written, as a client of NFS may.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char *fault(void)
{
    static __thread char value[16];
    char path[256];
    snprintf(path, sizeof path, "%s/store-fault", getenv("CLUSTER") ? getenv("CLUSTER") : "");
    int file = openat(AT_FDCWD, path, O_RDONLY);
    ssize_t length = file < 0 ? 0 : read(file, value, sizeof value - 1);
    value[length < 0 ? 0 : length] = 0;
    close(file);
    return value;
}

int open64(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (strstr(path, "cpu-config/jobs/")) {
        while (!strcmp(fault(), "hang"))
            sleep(100);
        if (flags & O_CREAT && (errno = atoi(fault())))
            return -1;
    }
    return openat(AT_FDCWD, path, flags, mode);
}

struct dirent64 *readdir64(DIR *folder)
{
    struct dirent64 *(*next)(DIR *) = dlsym(RTLD_NEXT, "readdir64"), *entry;
    struct stat file;
    while ((entry = next(folder))) {
        int is_hidden = strstr(entry->d_name, ".json") && !strcmp(fault(), "cached") &&
                        !fstatat(dirfd(folder), entry->d_name, &file, 0);
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        if (!is_hidden || now.tv_sec - file.st_mtim.tv_sec + (now.tv_nsec - file.st_mtim.tv_nsec) / 1e9 > 1)
            break;
        errno = 0;
    }
    return entry;
}
