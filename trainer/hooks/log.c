/* Reports each step to the log and to the run's observer. */
#include "hooks/hook.h"

static ckpt_status after_step(void *self, trainer *run, ckpt_error *err)
{
    (void)self;
    run->options.observer.stepped(run->options.observer.context, run);
    /* Enough digits to give back the very float and double. */
    phrase fields =
        phrase_of("\"loss\":%.9g,\"lr\":%.17g,\"step_ms\":%.4f", run->loss, run->lr, run->step_ms);
    return log_write(&run->folder, run->step, fields.text, err);
}

const hook_type hook_log = {.name = "log", .after_step = after_step};
