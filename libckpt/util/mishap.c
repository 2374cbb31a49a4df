/* Watching for failures of the machine. */
#include "util/mishap.h"

#include <errno.h>

static _Thread_local ckpt_mishap_watch *innermost;

void ckpt_mishaps_begin(ckpt_mishap_watch *watch)
{
    watch->outer = innermost;
    watch->first.status = CKPT_OK;
    innermost = watch;
}

ckpt_status ckpt_mishaps_end(ckpt_mishap_watch *watch, ckpt_status status, ckpt_error *err)
{
    innermost = watch->outer;
    if (watch->first.status == CKPT_OK)
        return status;
    ckpt_mishap_note(&watch->first);
    *err = watch->first;
    return err->status;
}

void ckpt_mishap_note(const ckpt_error *mishap)
{
    if (innermost && innermost->first.status == CKPT_OK)
        innermost->first = *mishap;
}

bool ckpt_errno_is_mishap(int code)
{
    return code == EIO || code == ESTALE || code == ENOMEM || code == EMFILE || code == ENFILE ||
           code == ETIMEDOUT || code == ENOTCONN || code == EUCLEAN || code == EBADMSG ||
           code == EREMOTEIO || code == ENOSPC || code == EDQUOT;
}
