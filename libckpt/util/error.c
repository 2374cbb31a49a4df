/* The wording that all errors share. */
#include "util/error.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "ckpt/private/typo.h"
#include "util/mishap.h"

ckpt_status ckpt_fail(ckpt_error *err, ckpt_status status, const char *format, ...)
{
    char raw[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    ckpt_text_escape(err->message, sizeof err->message, raw, strlen(raw));
    err->status = status;
    return status;
}

void ckpt_error_set(ckpt_error *err, ckpt_status status, const char *path, const char *format, ...)
{
    char cause[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    const char *verdict = status == CKPT_TRUNCATED    ? "the file is cut short: "
                          : status == CKPT_DAMAGED    ? "the file is damaged: "
                          : status == CKPT_INCOMPLETE ? "the checkpoint is incomplete: "
                                                      : "";
    const char *advice = *verdict ? "; fetch it again, or use an earlier save" : "";
    ckpt_fail(err, status, "%s: %s%s%s", path ? path : "(in memory)", verdict, cause, advice);
    if (status == CKPT_NO_MEMORY)
        ckpt_mishap_note(err);
}

const char *ckpt_error_cause(const ckpt_error *err, const char *path)
{
    char shown[sizeof err->message];
    size_t size = ckpt_text_escape(shown, sizeof shown, path, strlen(path));
    bool starts =
        strncmp(err->message, shown, size) == 0 && strncmp(err->message + size, ": ", 2) == 0;
    return err->message + (starts ? size + 2 : 0);
}

static const char *advice_for(int code)
{
    switch (code) {
    case ENOENT:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case EISDIR:
        return "check the path";
    case EACCES:
    case EPERM:
        return "check the permissions of the file and its folder";
    case EROFS:
        return "write to another folder";
    case ENOSPC:
    case EDQUOT:
        return "free some space, or write to another disk";
    case EFBIG:
        return "raise the file size limit, or write to another disk";
    default:
        return "check the disk and try again";
    }
}

/* Finds the first name in the path that its folder lacks, and puts the one most like it there. */
static const char *ask_about_path(ckpt_typo *out, const char *path)
{
    char folder[PATH_MAX], name[NAME_MAX + 1];
    const char *start = path, *end;
    for (;; start = end + 1) {
        end = strchrnul(start, '/');
        snprintf(folder, sizeof folder, "%.*s", (int)(end - path), path);
        if (end > start && access(folder, F_OK) != 0)
            break;
        if (!*end)
            return "";
    }
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    snprintf(folder, sizeof folder, "%.*s.", (int)(start - path), path);
    ckpt_typo among = {name};
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            ckpt_typo_offer(&among, entry->d_name);
    if (listing)
        closedir(listing);
    int size = snprintf(out->nearest, sizeof out->nearest, "%.*s%s%s", (int)(start - path), path,
                        among.nearest, end);
    return *among.nearest && size < (int)sizeof out->nearest && access(out->nearest, F_OK) == 0
               ? ckpt_typo_question(out)
               : "";
}

void ckpt_error_set_errno(ckpt_error *err, const char *path, const char *action, int code)
{
    char reason[128];
    if (path && !*path) {
        ckpt_fail(err, CKPT_IO, "the path is empty; check the variable or command that gave it");
        return;
    }
    ckpt_typo typo = {0};
    ckpt_error_set(err, CKPT_IO, path, "cannot %s: %s; %s%s", action,
                   strerror_r(code, reason, sizeof reason),
                   path && code == ENOENT ? ask_about_path(&typo, path) : "", advice_for(code));
    if (ckpt_errno_is_mishap(code))
        ckpt_mishap_note(err);
}
