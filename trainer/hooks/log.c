/* Reports each step to the log and to the run's observer. */
#include "run/hook.h"

enum { LONGEST_FIELD = sizeof(struct reading) + 32 };

/* JSON has no NaN or infinity. */
static char *add_field(char *end, const char *name, int digits, double value)
{
    return end + (isfinite(value)
                      ? snprintf(end, LONGEST_FIELD, "\"%s\":%.*g,", name, digits, value)
                      : snprintf(end, LONGEST_FIELD, "\"%s\":null,", name));
}

static ckpt_status after_step(void *self, trainer *run, ckpt_error *err)
{
    (void)self;
    run->options.observer.stepped(run->options.observer.context, run);
    /* Enough digits to give back the very float and double. */
    char fields[(MAX_READINGS + 3) * LONGEST_FIELD];
    char *end = add_field(add_field(fields, "loss", 9, run->loss), "lr", 17, run->lr);
    for (size_t i = 0; i < run->readings.count; i++)
        end = add_field(end, run->readings.at[i].name, 9, run->readings.at[i].value);
    snprintf(end, LONGEST_FIELD, "\"step_ms\":%.4f", run->step_ms);
    return log_write(&run->folder, run->step, fields, err);
}

const hook_type hook_log = {.name = "log", .writes = true, .after_step = after_step};
