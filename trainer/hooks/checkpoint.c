/* Saves at regular steps and at each new best score, and says which saves to keep. */
#include "run/checkpoint.h"
#include "hooks/monitor.h"
#include "run/hook.h"

typedef struct {
    int64_t every;
    monitor score; /* without a name, no save is kept for being the best */
} saver;

enum { EVERY, KEEP };
static const setting table[] = {
    [EVERY] = {"every", SETTING_INT, {1000, 0}, 1, LARGEST_COUNT},
    [KEEP] = {"keep", SETTING_INT, {0, 0}, 0, LARGEST_COUNT},
    {0},
};

static ckpt_status create(void *state, trainer *run, const section *config, ckpt_error *err)
{
    saver *self = state;
    settings values;
    TRY(section_read(&values, config, table, KEYS("best", "mode"), err));
    self->every =
        run->options.save_every ? run->options.save_every : (int64_t)values.at[EVERY].value;
    run->longest_save_gap = (int64_t)fmax((double)self->every, values.at[EVERY].value);
    self->score.best_step = NO_STEP;
    run->keep = (retention){(size_t)values.at[KEEP].value, NO_STEP};
    if (!section_get(config, "best"))
        return CKPT_OK;
    return monitor_configure(&self->score, run, config, "best", err);
}

/* A killed run may have saved without tidying. */
static ckpt_status start(void *self, trainer *run, ckpt_error *err)
{
    (void)self;
    return folder_tidy(&run->folder, &run->keep, err);
}

/* A new best score comes with a validation, which pauses too. */
static bool is_due(const void *state, const trainer *run, int64_t step)
{
    (void)run;
    return step % ((const saver *)state)->every == 0;
}

static ckpt_status after_step(void *state, trainer *run, ckpt_error *err)
{
    saver *self = state;
    bool best = self->score.name && monitor_improves(&self->score, run, 0);
    run->keep.best = self->score.best_step;
    if (best || is_due(self, run, run->step))
        return checkpoint_save(run, err);
    TRY(checkpoint_poll(run, err));
    int64_t next = run->step - run->step % self->every + self->every;
    if (self->score.name || trainer_has_steps_after(run, next))
        checkpoint_expect(run);
    return CKPT_OK;
}

static ckpt_status save(ckpt_value *map, ckpt_doc *doc, void *state, const trainer *run,
                        ckpt_error *err)
{
    (void)run, (void)err;
    monitor_save(map, doc, &((saver *)state)->score);
    return CKPT_OK;
}

static ckpt_status load(void *state, trainer *run, const ckpt_value *map, ckpt_error *err)
{
    (void)err;
    saver *self = state;
    if (self->score.name)
        monitor_load(&self->score, run, map);
    run->keep.best = self->score.best_step;
    return CKPT_OK;
}

const hook_type hook_checkpoint = {
    .name = "checkpoint",
    .need = SECTION_IMPLIED,
    .writes = true,
    .size = sizeof(saver),
    .create = create,
    .start = start,
    .after_step = after_step,
    .pauses_at = is_due,
    .version = 1,
    .save = save,
    .load = load,
};
