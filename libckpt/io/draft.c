/* Drafts. Where the file system allows, a draft has no name until it is whole, so that even
 * SIGKILL leaves nothing behind. */
#include "io/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/error.h"

static ckpt_status already_exists(const ckpt_draft *draft, ckpt_error *err)
{
    return CKPT_FAIL(err, CKPT_EXISTS, draft->to.path,
                     "this file exists; choose another name, or allow replacing it (--force)");
}

static ckpt_status open_folder(ckpt_draft *draft, ckpt_error *err)
{
    const char *path = draft->to.path, *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    draft->name = slash ? slash + 1 : path;
    if (snprintf(folder, sizeof folder, "%.*s.", (int)(draft->name - path), path) >= PATH_MAX)
        return CKPT_FAIL_ERRNO(err, path, "write it", ENAMETOOLONG);
    if (!*draft->name)
        return CKPT_FAIL_ERRNO(err, path, "write it", slash ? EISDIR : ENOENT);
    draft->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return draft->folder < 0 ? CKPT_FAIL_ERRNO(err, path, "open its folder", errno) : CKPT_OK;
}

/* Gives the draft a hidden name of its own: by linking it if it is open, else by creating it. */
static bool take_temporary_name(ckpt_draft *draft, mode_t mode)
{
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", draft->fd);
    for (unsigned attempt = 0;; attempt++) {
        snprintf(draft->temporary, sizeof draft->temporary, ".%.200s.%d-%u.tmp", draft->name,
                 (int)getpid(), attempt);
        bool taken =
            draft->fd >= 0
                ? linkat(AT_FDCWD, self, draft->folder, draft->temporary, AT_SYMLINK_FOLLOW) == 0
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
    *draft = (ckpt_draft){.to = *to, .fd = -1, .folder = -1};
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
    if (draft->fd < 0 && !take_temporary_name(draft, mode))
        return CKPT_FAIL_ERRNO(err, to->path, "write in its folder", errno);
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
    if (!draft->temporary[0] && !take_temporary_name(draft, 0))
        return CKPT_FAIL_ERRNO(err, draft->to.path, "write in its folder", errno);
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
    /* EINVAL means that this file system has no way to sync a folder. */
    if (fsync(draft->folder) != 0 && errno != EINVAL)
        return CKPT_FAIL_ERRNO(err, draft->to.path, "make the new file durable", errno);
    return CKPT_OK;
}

void ckpt_draft_close(ckpt_draft *draft)
{
    if (draft->fd >= 0)
        close(draft->fd);
    if (draft->temporary[0])
        unlinkat(draft->folder, draft->temporary, 0);
    if (draft->folder >= 0)
        close(draft->folder);
}
