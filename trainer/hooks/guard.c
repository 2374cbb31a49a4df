/* Ends a run whose loss is not finite, before that step can be logged or saved. */
#include "hooks/hook.h"

#include <inttypes.h>

static ckpt_status after_step(void *self, trainer *run, ckpt_error *err)
{
    (void)self;
    if (isfinite(run->loss))
        return CKPT_OK;
    return ckpt_fail(err, CKPT_INVALID,
                     "%s: the loss is not finite at step %" PRId64
                     ", so the run stops without saving; lower optimizer.lr and --resume",
                     run->folder.path, run->step);
}

const hook_type hook_guard = {.name = "guard", .after_step = after_step};
