/* Takes a training step. All that it does follows from the step's number and the saved state. */
#include "run/trainer.h"

#include <string.h>

/* The batches of one step, which never reach across an epoch's end. */
typedef struct {
    int64_t first, count, rows;
} span;

static span span_of(const trainer *run)
{
    const stepper *self = &run->stepper;
    const feed *source = &run->training;
    int64_t batches = dataset_batches(&source->data);
    int64_t done = run->step % self->steps_per_epoch * self->accumulate, left = batches - done;
    span own = {
        .first = run->step / self->steps_per_epoch * batches + done,
        .count = left < self->accumulate ? left : self->accumulate,
    };
    own.rows = (own.count - 1) * source->rows[0] +
               source->rows[own.count == left ? source->size_count - 1 : 0];
    return own;
}

/* Counts one more update of an optimizer's parameters, and works out its coefficients. */
static void plan_update(trainer *run, const optimizer *owner, double gradient_scale)
{
    weights *all = &run->weights;
    for (size_t group = 0; group < owner->group_count; group++) {
        settings now = optimizer_settings(owner, group, run->step);
        bool maximize = now.at[OPTIMIZER_MAXIMIZE].value != 0;
        update_coefficients shared = {
            .average_rate = weights_average_rate(all),
            .gradient_scale = (float)(maximize ? -gradient_scale : gradient_scale),
            .gradient_limit = owner->clip_value != 0 ? (float)owner->clip_value : INFINITY,
        };
        int64_t planned = 0;
        for (size_t i = 0; i < all->count; i++) {
            weight *each = &all->entries[i];
            if (each->owner != owner || each->group != group)
                continue;
            if (++each->updates != planned)
                owner->type->coefficients(&shared, &now, planned = each->updates);
            run->stepper.host_coefficients[i] = shared;
        }
    }
}

static ckpt_status send_updates(trainer *run, ckpt_error *err)
{
    return machine_write(&run->machine, NULL, &run->stepper.coefficients,
                         run->stepper.host_coefficients, err);
}

static ckpt_status plan_fused(trainer *run, ckpt_error *err)
{
    for (size_t i = 0; i < run->weights.optimizer_count; i++)
        plan_update(run, &run->weights.optimizers[i], 1);
    return send_updates(run, err);
}

/* Until the first optimizer has its batches, a step can be abandoned without a trace. */
static ckpt_status fetch(int64_t *rows, trainer *run, const stage *part, int64_t number,
                         ckpt_error *err)
{
    stepper *self = &run->stepper;
    ckpt_status status = feed_fetch(rows, &run->training, number, err);
    ckpt_error ignored;
    if (status != CKPT_OK && part == self->stages)
        self->starved =
            !self->roll_back || machine_run(&run->machine, self->roll_back, &ignored) == CKPT_OK;
    return status;
}

/* Each batch counts by its rows, so that accumulating gives the gradient of one large batch. */
static ckpt_status run_batches(double losses[REPORTED_LOSSES], trainer *run, const stage *part,
                               const span *own, ckpt_error *err)
{
    machine *on = &run->machine;
    for (int64_t number = own->first; number < own->first + own->count; number++) {
        int64_t rows;
        TRY(fetch(&rows, run, part, number, err));
        if (!run->stepper.staged)
            TRY(plan_fused(run, err));
        const batch_pass *pass = &part->passes[rows != run->training.rows[0]];
        double share = (double)rows / (double)own->rows;
        float factor = (float)share * run->stepper.scaler.scale, loss;
        TRY(machine_write(on, NULL, &run->stepper.factor, &factor, err));
        TRY(machine_seed(on, run->seed, (uint64_t)number, err));
        TRY(feed_send(&run->training, on, pass->code, err));
        TRY(machine_run(on, pass->code, err));
        for (int i = 0; i < REPORTED_LOSSES; i++) {
            if (!pass->losses[i].type)
                continue;
            TRY(machine_read(&loss, on, pass->code, &pass->losses[i], err));
            losses[i] += share * loss;
        }
    }
    return CKPT_OK;
}

static ckpt_status measure(stage *part, trainer *run, ckpt_error *err)
{
    float *lengths = run->stepper.host_lengths;
    TRY(machine_run(&run->machine, part->measure, err));
    TRY(machine_read(lengths, &run->machine, part->measure, &part->lengths, err));
    double squares = 0;
    for (int64_t i = 0; i < tensor_columns(&part->lengths); i++)
        squares += (double)lengths[i] * lengths[i];
    part->norm = sqrt(squares) / run->stepper.scaler.scale;
    return CKPT_OK;
}

static ckpt_status take_stage(trainer *run, size_t index, const span *own, ckpt_error *err)
{
    stepper *self = &run->stepper;
    stage *part = &self->stages[index];
    const optimizer *owner = &run->weights.optimizers[index];
    double losses[REPORTED_LOSSES] = {0};
    TRY(machine_run(&run->machine, part->clear, err));
    TRY(run_batches(losses, run, part, own, err));
    TRY(measure(part, run, err));
    for (int i = 0; i < REPORTED_LOSSES; i++)
        if (i == part->loss || self->losses[i] == 0)
            self->losses[i] = losses[i];
    if (!isfinite(part->norm) || !isfinite(losses[part->loss])) {
        run->skipped = true;
        return self->roll_back ? machine_run(&run->machine, self->roll_back, err) : CKPT_OK;
    }
    /* torch.nn.utils.clip_grad_norm_ */
    double clip = owner->clip_norm != 0 ? fmin(owner->clip_norm / (part->norm + 1e-6), 1) : 1;
    plan_update(run, owner, clip / self->scaler.scale);
    TRY(send_updates(run, err));
    return machine_run(&run->machine, part->apply, err);
}

static void add_reading(trainer *run, const char *what, const char *whose, double value)
{
    struct reading *added = &run->readings.at[run->readings.count++];
    snprintf(added->name, sizeof added->name, "%s%s%s", what, whose ? "/" : "", whose ? whose : "");
    for (char *c = added->name; *c; c++)
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
            *c = '_';
    added->value = value;
}

static bool is_computed(const trainer *run, int loss)
{
    bool computed = false;
    for (size_t i = 0; i < run->weights.optimizer_count; i++)
        computed |= run->stepper.stages[i].passes[0].losses[loss].type != ELEMENT_NONE;
    return computed;
}

/* The step's loss is the sum of its optimizers', and its rate the first one's first group's. */
static void take_readings(trainer *run)
{
    const stepper *self = &run->stepper;
    const graph *model = &run->graph;
    bool several = run->weights.optimizer_count > 1;
    run->readings.count = 0;
    for (int i = 0; model->loss_count > 1 && i < model->loss_count; i++)
        if (is_computed(run, i))
            add_reading(run, "loss", model->nodes[model->losses[i]].name, self->losses[i]);
    run->loss = 0;
    for (size_t i = 0; i < run->weights.optimizer_count; i++) {
        const optimizer *owner = &run->weights.optimizers[i];
        double lr = optimizer_settings(owner, 0, run->step).at[OPTIMIZER_LR].value;
        run->loss += self->losses[OWN_LOSSES + i];
        if (i == 0)
            run->lr = lr;
        if (several)
            add_reading(run, "lr", owner->name, lr);
        if (self->staged)
            add_reading(run, "grad_norm", several ? owner->name : NULL, self->stages[i].norm);
    }
    if (self->scaler.enabled)
        add_reading(run, "loss_scale", NULL, self->scaler.scale);
    if (run->skipped)
        add_reading(run, "skipped", NULL, 1);
}

ckpt_status step_take(trainer *run, ckpt_error *err)
{
    stepper *self = &run->stepper;
    double start = clock_seconds();
    span own = span_of(run);
    memset(self->losses, 0, sizeof self->losses);
    run->skipped = false;
    if (!self->staged)
        TRY(run_batches(self->losses, run, self->stages, &own, err));
    for (size_t i = 0; self->staged && i < run->weights.optimizer_count; i++)
        TRY(take_stage(run, i, &own, err));
    take_readings(run);
    scaler_advance(&self->scaler, run->skipped);
    run->weights.average_updates += !run->skipped;
    run->step++;
    run->samples = own.rows;
    run->step_ms = (clock_seconds() - start) * 1e3;
    return CKPT_OK;
}
