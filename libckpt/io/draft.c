/* Drafts. Where the file system allows, a draft has no name until it is whole, so that even
 * SIGKILL leaves nothing behind. */
#include "io/draft.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "io/reader.h"
#include "util/error.h"

enum { LONGEST_STEM = 200 }; /* of a name, within that of its draft */

static ckpt_status already_exists(const ckpt_draft *draft, ckpt_error *err)
{
    return CKPT_FAIL(err, CKPT_EXISTS, draft->to.path,
                     "this file exists; choose another name, or allow replacing it (--force)");
}

static ckpt_status open_folder(ckpt_draft *draft, ckpt_error *err)
{
    const char *path = draft->to.path;
    char folder[PATH_MAX];
    draft->name = basename(path);
    if (snprintf(folder, sizeof folder, "%.*s.", (int)(draft->name - path), path) >= PATH_MAX)
        return CKPT_FAIL_ERRNO(err, path, "write it", ENAMETOOLONG);
    if (!*draft->name)
        return CKPT_FAIL_ERRNO(err, path, "write it", *path ? EISDIR : ENOENT);
    draft->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (draft->folder < 0 && errno == ENOENT)
        return CKPT_FAIL(err, CKPT_IO, path,
                         "its folder does not exist; create that first, or check the path");
    return draft->folder < 0 ? CKPT_FAIL_ERRNO(err, path, "open its folder", errno) : CKPT_OK;
}

/* Gives the draft a hidden name of its own: by linking `source`, or without one by creating it. */
static bool take_temporary_name(ckpt_draft *draft, const char *source, mode_t mode)
{
    for (unsigned attempt = 0;; attempt++) {
        snprintf(draft->temporary, sizeof draft->temporary, ".%.*s.%d-%u.tmp", LONGEST_STEM,
                 draft->name, (int)getpid(), attempt);
        bool taken = source
                         ? linkat(draft->folder, source, draft->folder, draft->temporary,
                                  AT_SYMLINK_FOLLOW) == 0
                         : (draft->fd = openat(draft->folder, draft->temporary,
                                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) >= 0;
        if (!taken)
            draft->temporary[0] = '\0';
        if (taken || errno != EEXIST)
            return taken;
    }
}

/* Only root can keep the owner, and some file systems have no modes or ACLs. Where this falls
 * short, the draft stays as private as it was created. */
static void copy_permissions(const ckpt_draft *draft, const struct stat *old)
{
    static const char acl_name[] = "system.posix_acl_access";
    bool same_group = fchown(draft->fd, old->st_uid, old->st_gid) == 0 ||
                      fchown(draft->fd, (uid_t)-1, old->st_gid) == 0;
    char acl[4096];
    ssize_t acl_size = getxattr(draft->to.path, acl_name, acl, sizeof acl);
    if (acl_size > 0)
        fsetxattr(draft->fd, acl_name, acl, (size_t)acl_size, 0);
    else
        fremovexattr(draft->fd, acl_name);
    mode_t mode = old->st_mode & 0777;
    /* Another group must not gain what only the old one had. */
    fchmod(draft->fd, same_group ? mode : mode & (0707 | (mode & 07) << 3));
}

ckpt_status ckpt_draft_open(ckpt_draft *draft, const ckpt_destination *to, ckpt_error *err)
{
    *draft = (ckpt_draft){.to = *to, .fd = -1, .holder = -1, .folder = -1};
    CKPT_TRY(open_folder(draft, err));
    struct stat old;
    bool taken = fstatat(draft->folder, draft->name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (!taken && errno != ENOENT)
        return CKPT_FAIL_ERRNO(err, to->path, "write it", errno);
    bool replacing = taken && fstatat(draft->folder, draft->name, &old, 0) == 0;
    if (replacing && !S_ISREG(old.st_mode))
        return CKPT_FAIL(err, CKPT_IO, to->path,
                         "this is a folder or a device; name a file to write");
    if (taken && !to->replace)
        return already_exists(draft, err);
    if (to->dry_run)
        return faccessat(draft->folder, ".", W_OK, AT_EACCESS) == 0
                   ? CKPT_OK
                   : CKPT_FAIL_ERRNO(err, to->path, "write in its folder", errno);

    mode_t mode = replacing ? 0600 : to->mode;
    if (access("/proc/self/fd", X_OK) == 0)
        draft->fd = openat(draft->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    if (draft->fd < 0 && !take_temporary_name(draft, NULL, mode))
        return CKPT_FAIL_ERRNO(err, to->path, "write in its folder", errno);
    /* Tells a sweep, also one on another machine, that its writer lives. */
    fcntl(draft->fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
    if (replacing)
        copy_permissions(draft, &old);
    return CKPT_OK;
}

ckpt_status ckpt_draft_sync(ckpt_draft *draft, ckpt_error *err)
{
    if (draft->to.dry_run || fsync(draft->fd) == 0)
        return CKPT_OK;
    return CKPT_FAIL_ERRNO(err, draft->to.path, "write it", errno);
}

/* Fails with EEXIST rather than replace. NFS lacks the first way, and object stores the second. */
static bool rename_to_new(int folder, const char *from, const char *to)
{
    if (renameat2(folder, from, folder, to, RENAME_NOREPLACE) == 0)
        return true;
    if (errno != EINVAL && errno != ENOSYS)
        return false;
    if (linkat(folder, from, folder, to, 0) == 0) {
        unlinkat(folder, from, 0);
        return true;
    }
    if (faccessat(folder, to, F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        errno = EEXIST;
        return false;
    }
    return renameat(folder, from, folder, to) == 0;
}

/* A hard link keeps the old file under both names. Without links it has to move, and `moved` says
 * so. */
static bool back_up(ckpt_draft *draft, char *backup, size_t capacity, bool *moved)
{
    for (unsigned number = 0;; number++) {
        snprintf(draft->backup_suffix, sizeof draft->backup_suffix, number ? ".bak.%u" : ".bak",
                 number);
        snprintf(backup, capacity, "%s%s", draft->name, draft->backup_suffix);
        if (linkat(draft->folder, draft->name, draft->folder, backup, 0) == 0)
            return true;
        *moved = errno != EEXIST && rename_to_new(draft->folder, draft->name, backup);
        if (*moved || errno != EEXIST)
            return *moved;
    }
}

static ckpt_status replace(ckpt_draft *draft, ckpt_error *err)
{
    char backup[NAME_MAX + sizeof draft->backup_suffix];
    bool moved = false;
    if (draft->to.back_up && !back_up(draft, backup, sizeof backup, &moved))
        return CKPT_FAIL_ERRNO(err, draft->to.path, "keep a backup of it", errno);
    if (renameat(draft->folder, draft->temporary, draft->folder, draft->name) == 0)
        return CKPT_OK;
    int code = errno;
    if (moved)
        rename_to_new(draft->folder, backup, draft->name);
    else if (draft->to.back_up)
        unlinkat(draft->folder, backup, 0);
    return CKPT_FAIL_ERRNO(err, draft->to.path, "replace it", code);
}

ckpt_status ckpt_draft_publish(ckpt_draft *draft, ckpt_error *err)
{
    if (draft->to.dry_run)
        return CKPT_OK;
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", draft->fd);
    if (!draft->temporary[0] && !take_temporary_name(draft, self, 0))
        return CKPT_FAIL_ERRNO(err, draft->to.path, "write in its folder", errno);
    draft->holder = fcntl(draft->fd, F_DUPFD_CLOEXEC, 0);
    /* Network file systems may report a failed write only here. */
    int closed = close(draft->fd);
    draft->fd = -1;
    if (closed != 0 && errno != EINTR)
        return CKPT_FAIL_ERRNO(err, draft->to.path, "write it", errno);

    if (draft->to.replace)
        CKPT_TRY(replace(draft, err));
    else if (!rename_to_new(draft->folder, draft->temporary, draft->name))
        return errno == EEXIST ? already_exists(draft, err)
                               : CKPT_FAIL_ERRNO(err, draft->to.path, "write it", errno);
    draft->temporary[0] = '\0';
    draft->published = true;
    /* EINVAL means that this file system has no way to sync a folder. */
    if (fsync(draft->folder) != 0 && errno != EINVAL)
        return CKPT_FAIL_ERRNO(err, draft->to.path, "make it durable, though it was written",
                               errno);
    return CKPT_OK;
}

void ckpt_draft_close(ckpt_draft *draft)
{
    if (draft->fd >= 0)
        close(draft->fd);
    if (draft->temporary[0])
        unlinkat(draft->folder, draft->temporary, 0);
    if (draft->holder >= 0)
        close(draft->holder);
    if (draft->folder >= 0)
        close(draft->folder);
}

bool ckpt_draft_alias(ckpt_draft *draft, const char *name)
{
    if (!take_temporary_name(draft, draft->name, 0) ||
        renameat(draft->folder, draft->temporary, draft->folder, name) != 0)
        return false;
    draft->temporary[0] = '\0';
    return true;
}

/* Whether another open file has a lock on these bytes; `unknown` where there are no locks. */
static bool is_locked(int fd, struct flock range, bool unknown)
{
    range.l_type = F_WRLCK;
    return fcntl(fd, F_OFD_GETLK, &range) != 0 ? unknown : range.l_type != F_UNLCK;
}

/* A folder can take only shared locks, so each writer takes one on a byte that stands for the name,
 * and then looks for another's. Two that come at once both step back, for different times. */
ckpt_status ckpt_draft_exclude_others(const ckpt_draft *draft, ckpt_error *err)
{
    enum { ATTEMPTS = 4, PAUSE_NS = 500000, PAUSES = 31 };
    struct flock byte = {.l_start = ckpt_crc32(0, draft->name, strlen(draft->name)), .l_len = 1};
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        byte.l_type = F_RDLCK;
        fcntl(draft->folder, F_OFD_SETLK, &byte);
        if (!is_locked(draft->folder, byte, false))
            return CKPT_OK;
        byte.l_type = F_UNLCK;
        fcntl(draft->folder, F_OFD_SETLK, &byte);
        nanosleep(&(struct timespec){.tv_nsec = (1L + gettid() % PAUSES) * PAUSE_NS}, NULL);
    }
    return CKPT_FAIL(err, CKPT_IO, draft->to.path,
                     "another ckpt is writing it; wait for that one and try again");
}

static void remove_if_abandoned(int folder, const char *name)
{
    int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    if (!is_locked(fd, (struct flock){0}, true))
        unlinkat(folder, name, 0);
    close(fd);
}

void ckpt_draft_sweep(const ckpt_draft *draft, size_t size)
{
    int fd = openat(draft->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    size = size < LONGEST_STEM ? size : LONGEST_STEM;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (entry->d_name[0] == '.' && strncmp(entry->d_name + 1, draft->name, size) == 0 &&
            fnmatch("*.+([0-9])-+([0-9]).tmp", entry->d_name + 1 + size, FNM_EXTMATCH) == 0)
            remove_if_abandoned(draft->folder, entry->d_name);
    if (listing)
        closedir(listing);
    else if (fd >= 0)
        close(fd);
}
