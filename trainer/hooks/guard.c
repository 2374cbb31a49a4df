/* The NaN guard: ends a run whose loss or gradient is not finite, before that step can be logged or
 * saved. With patience, or a loss scaler, it lets some such steps in a row be skipped. */
#include "run/hook.h"

#include <inttypes.h>

#define NAME "nan_guard"

enum { SCALER_PATIENCE = 100 }; /* halvings that bring any scale into range */

typedef struct {
    int64_t patience, streak;
} guard;

static const setting table[] = {{"patience", SETTING_INT, {0, 0}, 0, LARGEST_COUNT}, {0}};

static bool skips_steps(const section *root)
{
    const section own = {.json = section_get(root, NAME)};
    return cJSON_GetNumberValue(section_get(&own, table->key)) > 0;
}

static ckpt_status create(void *state, trainer *run, const section *config, ckpt_error *err)
{
    guard *self = state;
    settings values;
    TRY(section_read(&values, config, table, NULL, err));
    self->patience =
        (int64_t)values.at[0].value + (run->stepper.scaler.enabled ? SCALER_PATIENCE : 0);
    return CKPT_OK;
}

static ckpt_status after_step(void *state, trainer *run, ckpt_error *err)
{
    guard *self = state;
    self->streak = run->skipped ? self->streak + 1 : 0;
    if (run->skipped ? self->streak <= self->patience : isfinite(run->loss))
        return CKPT_OK;
    return ckpt_fail(err, CKPT_INVALID,
                     "%s: the %s is not finite at step %" PRId64
                     ", so the run stops without saving; "
                     "lower optimizer.lr or raise " NAME ".patience, and --resume",
                     run->folder.path, isfinite(run->loss) ? "gradient" : "loss", run->step);
}

static ckpt_status save(ckpt_value *map, ckpt_doc *doc, void *state, const trainer *run,
                        ckpt_error *err)
{
    (void)run, (void)err;
    ckpt_value_set(doc, map, "skipped_in_a_row", ckpt_int_new(doc, ((guard *)state)->streak));
    return CKPT_OK;
}

static ckpt_status load(void *state, trainer *run, const ckpt_value *map, ckpt_error *err)
{
    (void)run, (void)err;
    guard *self = state;
    self->streak = 0;
    ckpt_value_int(&self->streak, ckpt_value_get(map, "skipped_in_a_row"));
    return CKPT_OK;
}

const hook_type hook_guard = {
    .name = NAME,
    .need = SECTION_IMPLIED,
    .size = sizeof(guard),
    .skips_steps = skips_steps,
    .create = create,
    .after_step = after_step,
    .version = 1,
    .save = save,
    .load = load,
};
