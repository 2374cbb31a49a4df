/* Ends a run whose validation score has stopped improving. */
#include "hooks/monitor.h"
#include "run/hook.h"

#include <inttypes.h>

typedef struct {
    monitor score;
    int64_t patience, waited; /* validations without improvement */
    double margin;
} stopper;

enum { PATIENCE, MIN_DELTA };
static const setting table[] = {
    [PATIENCE] = {"patience", SETTING_INT, {3, 0}, 1, LARGEST_COUNT},
    [MIN_DELTA] = {"min_delta", SETTING_FLOAT, {0, 0}, 0, INFINITY},
    {0},
};

static ckpt_status create(void *state, trainer *run, const section *config, ckpt_error *err)
{
    stopper *self = state;
    settings values;
    TRY(section_read(&values, config, table, KEYS("monitor", "mode"), err));
    self->patience = (int64_t)values.at[PATIENCE].value;
    self->margin = values.at[MIN_DELTA].value;
    return monitor_configure(&self->score, run, config, "monitor", err);
}

/* Also at the start, so that a run that stopped early stays stopped until its patience is raised.
 */
static ckpt_status judge(void *state, trainer *run, ckpt_error *err)
{
    (void)err;
    const stopper *self = state;
    run->converged = self->waited >= self->patience;
    if (run->converged)
        trainer_note(run, "stopping early: %s has not improved in %" PRId64 " validations",
                     self->score.name, self->waited);
    return CKPT_OK;
}

static ckpt_status after_step(void *state, trainer *run, ckpt_error *err)
{
    stopper *self = state;
    if (run->validation.step != run->step)
        return CKPT_OK;
    self->waited = monitor_improves(&self->score, run, self->margin) ? 0 : self->waited + 1;
    return judge(self, run, err);
}

static ckpt_status save(ckpt_value *map, ckpt_doc *doc, void *state, const trainer *run,
                        ckpt_error *err)
{
    (void)run, (void)err;
    const stopper *self = state;
    monitor_save(map, doc, &self->score);
    ckpt_value_set(doc, map, "waited", ckpt_int_new(doc, self->waited));
    return CKPT_OK;
}

static ckpt_status load(void *state, trainer *run, const ckpt_value *map, ckpt_error *err)
{
    (void)err;
    stopper *self = state;
    self->waited = 0;
    if (monitor_load(&self->score, run, map) || !ckpt_value_get(map, "monitor"))
        ckpt_value_int(&self->waited, ckpt_value_get(map, "waited"));
    return CKPT_OK;
}

const hook_type hook_early_stopping = {
    .name = "early_stopping",
    .need = SECTION_OPTIONAL,
    .size = sizeof(stopper),
    .create = create,
    .start = judge,
    .after_step = after_step,
    .version = 1,
    .save = save,
    .load = load,
};
