/* Stands between our programs and the system. The linker sends each call that is wrapped here, and
 * each is a numbered point at which one thing can go wrong:
 *
 *   CKPT_POINTS=FILE       list the points there: the call, and a hash of the way to it
 *   CKPT_FAULT="N HOW"     at point N: fail, fill (this and all later writes fail), shorten,
 *                          interrupt, kill, or run (the shell command CKPT_MEANWHILE)
 *   CKPT_CORES=N           behave as a machine with N cores
 *   CKPT_PLAIN_FS=1        behave as a file system without nameless files, links or rename flags */
#include <cjson/cJSON.h>
#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/arena.h"

/* The linker gives these names their meaning. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)

typedef enum { PASS, FAIL, FILL, SHORTEN, INTERRUPT, KILL, RUN } fault;

enum { PATH_DEPTH = 6 };

static atomic_long next_point;
static long faulty_point = -1;
static fault chosen;
static atomic_bool disk_full;
static bool plain_fs;
static int points = -1;

int __real_open64(const char *path, int flags, ...);
void *__wrap_malloc(size_t size);

/* A build for coverage allocates while it exits, and does not survive a failure there. */
static void stop(void)
{
    faulty_point = points = -1;
}

__attribute__((constructor)) static void start(void)
{
    static const char *const names[] = {"pass",      "fail", "fill", "shorten",
                                        "interrupt", "kill", "run"};
    char *how = getenv("CKPT_FAULT");
    if (how) {
        faulty_point = strtol(how, &how, 10);
        while (chosen < RUN && strcmp(how + 1, names[chosen]) != 0)
            chosen++;
    }
    if (getenv("CKPT_POINTS"))
        points = __real_open64(getenv("CKPT_POINTS"), O_WRONLY | O_CREAT | O_APPEND, 0666);
    plain_fs = getenv("CKPT_PLAIN_FS") != NULL;
    atexit(stop);
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, free});
}

static void list_point(long point, const char *call)
{
    void *frames[PATH_DEPTH] = {0};
    backtrace(frames, PATH_DEPTH);
    size_t hash = 0;
    for (int i = 0; i < PATH_DEPTH; i++)
        hash = 31 * hash + (size_t)frames[i];
    dprintf(points, "%ld %s %zx\n", point, call, hash);
}

static fault reach(const char *call)
{
    long point = next_point++;
    if (points >= 0)
        list_point(point, call);
    if (point != faulty_point)
        return PASS;
    if (chosen == KILL)
        raise(SIGKILL);
    // NOLINTNEXTLINE(cert-env33-c)
    if (chosen == RUN && system(getenv("CKPT_MEANWHILE")) == -1)
        abort();
    if (chosen == FILL)
        disk_full = true;
    return chosen;
}

static bool refuse(int code)
{
    errno = code;
    return true;
}

static bool fails(const char *call, int code)
{
    return reach(call) == FAIL && refuse(code);
}

static bool fails_to_store(const char *call)
{
    return fails(call, EIO) || (disk_full && refuse(ENOSPC));
}

static bool fails_to_move(const char *call, size_t *size, bool stores)
{
    fault what = reach(call);
    if (what == SHORTEN && *size > 1)
        *size /= 2;
    return (what == FAIL && refuse(EIO)) || (what == INTERRUPT && refuse(EINTR)) ||
           (stores && disk_full && refuse(ENOSPC));
}

#define WRAP(type, name, parameters, arguments, failing, failure)                                  \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return (failing) ? (failure) : __real_##name arguments;                                    \
    }

#define WRAP_MEMORY(type, name, parameters, arguments)                                             \
    WRAP(type, name, parameters, arguments, fails("memory", ENOMEM), NULL)
#define WRAP_ARENA(type, name, parameters, arguments)                                              \
    WRAP(type, name, parameters, arguments, fails("memory", ENOMEM) && (arena->failed = true), NULL)

// clang-format off
WRAP_MEMORY(void *, malloc, (size_t size), (size))
WRAP_MEMORY(void *, calloc, (size_t count, size_t size), (count, size))
WRAP_MEMORY(void *, realloc, (void *old, size_t size), (old, size))
WRAP_MEMORY(void *, aligned_alloc, (size_t unit, size_t size), (unit, size))
WRAP_MEMORY(char *, strdup, (const char *text), (text))
WRAP_ARENA(void *, ckpt_arena_alloc, (ckpt_arena *arena, size_t count, size_t size),
           (arena, count, size))
WRAP_ARENA(void *, ckpt_arena_alloc_aside, (ckpt_arena *arena, size_t count, size_t size),
           (arena, count, size))
WRAP_ARENA(char *, ckpt_arena_copy, (ckpt_arena *arena, const void *data, size_t size),
           (arena, data, size))
WRAP_ARENA(void *, ckpt_arena_grow, (ckpt_arena *arena, void *array, size_t count, size_t size),
           (arena, array, count, size))
WRAP(int, pthread_create, (pthread_t *out, const pthread_attr_t *how, void *(*work)(void *), void *data),
     (out, how, work, data), fails("thread", EAGAIN), EAGAIN)

WRAP(ssize_t, pread64, (int fd, void *out, size_t size, off_t at), (fd, out, size, at),
     fails_to_move("read", &size, false), -1)
WRAP(ssize_t, pwrite64, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at),
     fails_to_move("write", &size, true), -1)
WRAP(int, fallocate64, (int fd, int mode, off_t at, off_t size), (fd, mode, at, size),
     fails_to_store("allocate"), -1)
WRAP(int, ftruncate64, (int fd, off_t size), (fd, size), fails("truncate", EIO), -1)
WRAP(int, fsync, (int fd), (fd), fails_to_store("sync"), -1)
WRAP(int, fdatasync, (int fd), (fd), fails_to_store("sync"), -1)
WRAP(int, fstat64, (int fd, struct stat *out), (fd, out), fails("stat", EIO), -1)
WRAP(int, stat64, (const char *path, struct stat *out), (path, out), fails("stat", EIO), -1)
WRAP(int, lstat64, (const char *path, struct stat *out), (path, out), fails("stat", EIO), -1)
WRAP(int, fstatat64, (int at, const char *path, struct stat *out, int flags), (at, path, out, flags),
     fails("stat", EIO), -1)
WRAP(DIR *, opendir, (const char *path), (path), fails("list", EIO), NULL)
WRAP(int, scandir64, (const char *path, void *out, void *filter, void *order), (path, out, filter, order),
     fails("list", EIO), -1)
WRAP(int, rename, (const char *from, const char *to), (from, to), fails("rename", EIO), -1)
WRAP(int, renameat, (int a, const char *from, int b, const char *to), (a, from, b, to),
     fails("rename", EIO), -1)
WRAP(int, renameat2, (int a, const char *from, int b, const char *to, unsigned flags),
     (a, from, b, to, flags), (plain_fs && refuse(EINVAL)) || fails("rename", EIO), -1)
WRAP(int, linkat, (int a, const char *from, int b, const char *to, int flags), (a, from, b, to, flags),
     (plain_fs && refuse(EPERM)) || fails_to_store("link"), -1)
WRAP(int, unlink, (const char *path), (path), fails("unlink", EIO), -1)
WRAP(int, unlinkat, (int at, const char *path, int flags), (at, path, flags), fails("unlink", EIO), -1)
// clang-format on

int __real_openat64(int at, const char *path, int flags, ...);
int __wrap_openat64(int at, const char *path, int flags, mode_t mode);
int __wrap_open64(const char *path, int flags, mode_t mode);

int __wrap_openat64(int at, const char *path, int flags, mode_t mode)
{
    bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (nameless && plain_fs && refuse(EOPNOTSUPP))
        return -1;
    if (nameless || (flags & O_CREAT) ? fails_to_store("create") : fails("open", EIO))
        return -1;
    return __real_openat64(at, path, flags, mode);
}

int __wrap_open64(const char *path, int flags, mode_t mode)
{
    return __wrap_openat64(AT_FDCWD, path, flags, mode);
}

int __real_sched_getaffinity(pid_t process, size_t size, cpu_set_t *out);
int __wrap_sched_getaffinity(pid_t process, size_t size, cpu_set_t *out);

int __wrap_sched_getaffinity(pid_t process, size_t size, cpu_set_t *out)
{
    const char *cores = getenv("CKPT_CORES");
    if (!cores)
        return __real_sched_getaffinity(process, size, out);
    CPU_ZERO_S(size, out);
    for (size_t i = strtoul(cores, NULL, 10); i-- > 0;)
        CPU_SET_S(i, size, out);
    return 0;
}

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
