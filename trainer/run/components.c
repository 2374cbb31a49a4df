/* The table of components, and the small ones: the run's position, the EMA's counter and the loss
 * scaler. For a foreign checkpoint, each says what it could not take from the file. */
#include "run/checkpoint.h"

#include <inttypes.h>
#include <string.h>

/* What can refuse a file comes before what only remarks on it, and a position before its uses. */
const component *const all_components[] = {
    &component_config,  &component_progress, &component_schedules, &component_optimizers,
    &component_average, &component_scaler,   &component_hooks,     NULL,
};

static ckpt_status save_progress(ckpt_state *state, ckpt_doc *doc, trainer *run, ckpt_error *err)
{
    (void)err;
    const stepper *pace = &run->stepper;
    state->step = run->step;
    state->epoch = run->step / pace->steps_per_epoch;
    state->progress = ckpt_map_new(doc);
    ckpt_value_set(doc, state->progress, "batch",
                   ckpt_int_new(doc, run->step % pace->steps_per_epoch * pace->accumulate));
    ckpt_value_set(doc, state->progress, "data_checksums",
                   dataset_fingerprint(doc, &run->training.data));
    state->rng = ckpt_map_new(doc);
    ckpt_value_set(doc, state->rng, "seed", ckpt_int_new(doc, (int64_t)run->seed));
    return CKPT_OK;
}

/* Lightning counts every optimizer's steps together, and MMEngine counts batches. SGD counts
 * nothing, which leaves the epoch or the scheduler to tell. */
static double foreign_step(const trainer *run, const loading *from)
{
    const weights *all = &run->weights;
    int64_t step = from->state->step;
    if (from->roles->step >= 0 && strcmp(from->roles->layout, "lightning") == 0)
        step /= (int64_t)all->optimizer_count;
    if (from->roles->step >= 0 && strncmp(from->roles->layout, "mm", 2) == 0)
        step /= run->stepper.accumulate;
    if (step != 0 || from->roles->step == 0)
        return (double)step;
    const ckpt_role *scheduler = role_for_optimizer(from->roles, CKPT_ROLE_SCHEDULER, all, 0);
    if (scheduler && scheduler->updates > 0 && all->optimizers->schedule.type) {
        trainer_note(run, "the checkpoint counts no steps, so its scheduler's position is taken");
        return (double)scheduler->updates * (double)all->optimizers->schedule.period;
    }
    if (from->state->epoch > 0) {
        trainer_note(run, "the checkpoint counts no steps, so %" PRId64 " epochs are taken as done",
                     from->state->epoch);
        return (double)from->state->epoch * (double)run->stepper.steps_per_epoch;
    }
    return 0;
}

static ckpt_status load_progress(trainer *run, const loading *from, ckpt_error *err)
{
    if (!from->foreign)
        TRY(dataset_check_fingerprint(
            &run->training.data, ckpt_value_get(from->state->progress, "data_checksums"), err));
    double step = from->foreign ? foreign_step(run, from) : (double)from->state->step;
    if (step < 0 || step * (double)run->stepper.accumulate > LARGEST_COUNT)
        return ckpt_fail(err, CKPT_MISMATCH, "has no usable step; resume another checkpoint");
    run->step = (int64_t)step;
    return CKPT_OK;
}

const component component_progress = {save_progress, load_progress};

static ckpt_status save_average(ckpt_state *state, ckpt_doc *doc, trainer *run, ckpt_error *err)
{
    (void)doc, (void)err;
    state->ema_updates = run->weights.average_updates;
    return CKPT_OK;
}

static ckpt_status load_average(trainer *run, const loading *from, ckpt_error *err)
{
    (void)err;
    int64_t updates = from->state->ema_updates;
    run->weights.average_updates =
        updates >= 0 && (double)updates <= LARGEST_COUNT ? updates : run->step;
    if (run->weights.averaged && !(from->found & (1U << CKPT_ROLE_EMA))) {
        trainer_note(run, "the checkpoint has no EMA; it starts from the weights");
        weights_restart_average(&run->weights, &run->machine);
    }
    return CKPT_OK;
}

const component component_average = {save_average, load_average};

static ckpt_status save_scaler(ckpt_state *state, ckpt_doc *doc, trainer *run, ckpt_error *err)
{
    (void)err;
    state->scaler = scaler_state(doc, &run->stepper.scaler);
    return CKPT_OK;
}

static ckpt_status load_scaler(trainer *run, const loading *from, ckpt_error *err)
{
    (void)err;
    loss_scaler *scaler = &run->stepper.scaler;
    if (scaler->enabled && !scaler_restore(scaler, from->state->scaler))
        trainer_note(run, "the checkpoint has no loss scale; it starts from %g", scaler->scale);
    return CKPT_OK;
}

const component component_scaler = {save_scaler, load_scaler};
