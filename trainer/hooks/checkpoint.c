/* Saves at regular steps. */
#include "run/checkpoint.h"
#include "hooks/hook.h"

static const setting table[] = {{"every", SETTING_INT, {1000, 0}, 1, LARGEST_COUNT}, {0}};

static ckpt_status create(void *self, trainer *run, const section *config, ckpt_error *err)
{
    int64_t *every = self;
    settings values;
    TRY(section_read(&values, config, table, NULL, err));
    *every = run->options.save_every ? run->options.save_every : (int64_t)values.at[0].value;
    return CKPT_OK;
}

static ckpt_status after_step(void *self, trainer *run, ckpt_error *err)
{
    const int64_t *every = self;
    return run->step % *every == 0 ? checkpoint_save(run, err) : CKPT_OK;
}

const hook_type hook_checkpoint = {
    .name = "checkpoint",
    .need = SECTION_IMPLIED,
    .size = sizeof(int64_t),
    .create = create,
    .after_step = after_step,
};
