/* Adding a cause, a place or advice to an error. */
#include "base/base.h"

#include <errno.h>
#include <string.h>

ckpt_status fail_system(ckpt_error *err, const char *path, const char *action)
{
    return ckpt_fail(err, CKPT_IO, "%s: cannot %s: %s", path, action, strerror(errno));
}

ckpt_status fail_within(ckpt_error *err, const char *format, ...)
{
    const ckpt_error cause = *err;
    char place[sizeof cause.message];
    FORMAT_INTO(place, format);
    return ckpt_fail(err, cause.status, "%s: %s", place, cause.message);
}

ckpt_status fail_advise(ckpt_error *err, const char *format, ...)
{
    const ckpt_error cause = *err;
    char advice[sizeof cause.message];
    FORMAT_INTO(advice, format);
    return ckpt_fail(err, cause.status, "%s; %s", cause.message, advice);
}
