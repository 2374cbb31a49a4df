/* Takes a training step. All that it does follows from the step's number and the saved state. */
#include "base/clock.h"
#include "run/trainer.h"

#include <string.h>

static span span_of(const trainer *run, int64_t step)
{
    const stepper *self = &run->stepper;
    const feed *source = &run->training;
    int64_t batches = dataset_batches(&source->data);
    int64_t done = step % self->steps_per_epoch * self->accumulate, left = batches - done;
    span own = {
        .first = step / self->steps_per_epoch * batches + done,
        .count = left < self->accumulate ? left : self->accumulate,
    };
    own.rows = (own.count - 1) * source->rows[0] +
               source->rows[own.count == left ? source->size_count - 1 : 0];
    return own;
}

/* Each batch counts by its rows, so that accumulating gives the gradient of one large batch. */
static double share_of(const span *own, int64_t rows)
{
    return (double)rows / (double)own->rows;
}

static const batch_pass *pass_for(const trainer *run, const stage *part, int64_t rows, bool last)
{
    if (!last && part->early.code)
        return &part->early;
    return &part->passes[rows != run->training.rows[0]];
}

/* Where a launch has the losses of one of its batches. */
static float *losses_of(const launch *sent, const trainer *run, const stage *part, int64_t number)
{
    int64_t before = (part - run->stepper.stages) * sent->batches.count;
    return sent->losses + (before + number - sent->batches.first) * REPORTED_LOSSES;
}

/* The first loss that is the same tensor, and so the one that is read. */
static int first_alike(const batch_pass *pass, int loss)
{
    int first = 0;
    while (!pass->losses[first].type || pass->losses[first].buffer != pass->losses[loss].buffer ||
           pass->losses[first].offset != pass->losses[loss].offset)
        first++;
    return first;
}

/* ---- Launching, which leaves the host's counters alone --------------------------------------- */

/* Works out the coefficients of an optimizer's next update, or with a launch ahead the one after.
 */
static void plan_update(trainer *run, const launch *sent, const optimizer *owner)
{
    const weights *all = &run->weights;
    const int64_t lead = sent->step - run->step;
    for (size_t group = 0; group < owner->group_count; group++) {
        settings now = optimizer_settings(owner, group, sent->step);
        update_coefficients shared = optimizer_gradient_terms(owner, &now);
        shared.average_rate = weights_average_rate(all, all->average_updates + lead + 1);
        int64_t planned = 0;
        for (size_t i = 0; i < all->count; i++) {
            const weight *each = &all->entries[i];
            if (each->owner != owner || each->group != group)
                continue;
            if (each->updates + lead + 1 != planned)
                owner->type->coefficients(&shared, &now, planned = each->updates + lead + 1);
            run->stepper.host_coefficients[i] = shared;
        }
    }
}

static ckpt_status send_updates(trainer *run, ckpt_error *err)
{
    return machine_write(&run->machine, NULL, &run->stepper.coefficients,
                         run->stepper.host_coefficients, err);
}

/* Until the first optimizer has its batches, a step can be abandoned without a trace. */
static ckpt_status fetch(int64_t *rows, trainer *run, launch *sent, const stage *part,
                         int64_t number)
{
    const stepper *self = &run->stepper;
    ckpt_status status = feed_fetch(rows, &run->training, number, &sent->err);
    if (status == CKPT_OK)
        return CKPT_OK;
    ckpt_error ignored;
    bool undone =
        !self->roll_back || machine_run(&run->machine, self->roll_back, &ignored) == CKPT_OK;
    sent->starved = undone && part == self->stages;
    return status;
}

static ckpt_status launch_batches(trainer *run, launch *sent, const stage *part)
{
    machine *on = &run->machine;
    ckpt_error *err = &sent->err;
    const span *own = &sent->batches;
    for (int64_t number = own->first; number < own->first + own->count; number++) {
        int64_t rows;
        TRY(fetch(&rows, run, sent, part, number));
        const batch_pass *pass = pass_for(run, part, rows, number + 1 == own->first + own->count);
        float factor = (float)share_of(own, rows) * sent->loss_scale;
        float *losses = losses_of(sent, run, part, number);
        TRY(machine_write(on, NULL, &run->stepper.factor, &factor, err));
        TRY(machine_seed(on, run->seed, (uint64_t)number, err));
        TRY(feed_send(&run->training, on, pass->code, err));
        TRY(machine_run(on, pass->code, err));
        for (int i = 0; i < REPORTED_LOSSES; i++)
            if (pass->losses[i].type && first_alike(pass, i) == i)
                TRY(machine_read_later(&losses[i], on, pass->code, &pass->losses[i], err));
    }
    return CKPT_OK;
}

static ckpt_status launch_fused(trainer *run, launch *sent)
{
    for (size_t i = 0; i < run->weights.optimizer_count; i++)
        plan_update(run, sent, &run->weights.optimizers[i]);
    TRY(send_updates(run, &sent->err));
    return launch_batches(run, sent, run->stepper.stages);
}

static ckpt_status launch_stage(trainer *run, launch *sent, size_t index)
{
    machine *on = &run->machine;
    ckpt_error *err = &sent->err;
    const stepper *self = &run->stepper;
    const stage *part = &self->stages[index];
    const optimizer *owner = &run->weights.optimizers[index];
    const verdict_terms terms = {owner->clip_norm, sent->loss_scale, self->launched,
                                 sent->step > run->step ? self->launched - 1 : 0};
    plan_update(run, sent, owner);
    TRY(send_updates(run, err));
    TRY(machine_write(on, NULL, &self->terms, &terms, err));
    TRY(machine_run(on, part->clear, err));
    TRY(launch_batches(run, sent, part));
    TRY(machine_run(on, part->apply, err));
    return machine_read_later(&sent->verdicts[index], on, NULL, &self->verdict, err);
}

/* A failure is kept for when the step is due. */
static void launch_step(trainer *run, int64_t step)
{
    stepper *self = &run->stepper;
    launch *sent = &self->launches[step % LAUNCHES];
    loss_scaler scaler = self->scaler;
    if (step > run->step)
        scaler_advance(&scaler, false);
    self->launched++;
    sent->step = step;
    sent->batches = span_of(run, step);
    sent->loss_scale = scaler.scale;
    sent->starved = false;
    sent->status = self->staged ? CKPT_OK : launch_fused(run, sent);
    for (size_t i = 0; self->staged && i < run->weights.optimizer_count && !sent->status; i++)
        sent->status = launch_stage(run, sent, i);
    sent->later_reads = run->machine.later_reads;
}

/* ---- Taking its results ---------------------------------------------------------------------- */

/* A loss is reported as its optimizer saw it, or else as it was first computed. */
static void sum_losses(trainer *run, const launch *sent, const stage *part)
{
    const span *own = &sent->batches;
    double sums[REPORTED_LOSSES] = {0};
    for (int64_t n = 0, full = run->training.rows[0]; n < own->count; n++) {
        int64_t rows = n + 1 < own->count ? full : own->rows - n * full;
        const batch_pass *pass = pass_for(run, part, rows, n + 1 == own->count);
        const float *losses = losses_of(sent, run, part, own->first + n);
        for (int i = 0; i < REPORTED_LOSSES; i++)
            if (pass->losses[i].type)
                sums[i] += share_of(own, rows) * losses[first_alike(pass, i)];
    }
    for (int i = 0; i < REPORTED_LOSSES; i++)
        if (i == part->loss || run->stepper.losses[i] == 0)
            run->stepper.losses[i] = sums[i];
}

static void count_updates(trainer *run, const launch *sent)
{
    weights *all = &run->weights;
    run->skipped = false;
    for (size_t i = 0; i < all->optimizer_count; i++)
        run->skipped |= sent->verdicts[i].skipped != 0;
    for (weight *each = all->entries; each < all->entries + all->count; each++)
        each->updates += each->owner && !sent->verdicts[each->owner - all->optimizers].skipped;
    all->average_updates += !run->skipped;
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
static void take_readings(trainer *run, const launch *sent)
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
            add_reading(run, "grad_norm", several ? owner->name : NULL, sent->verdicts[i].norm);
    }
    if (self->scaler.enabled)
        add_reading(run, "loss_scale", NULL, self->scaler.scale);
    if (run->skipped)
        add_reading(run, "skipped", NULL, 1);
}

ckpt_status step_take(trainer *run, bool then_another, ckpt_error *err)
{
    stepper *self = &run->stepper;
    const launch *sent = &self->launches[run->step % LAUNCHES];
    if (!self->under_way) {
        self->busy_since = clock_seconds();
        launch_step(run, run->step);
    }
    self->under_way = then_another && sent->status == CKPT_OK && machine_runs_apart(&run->machine);
    if (sent->status != CKPT_OK) {
        self->starved = sent->starved;
        *err = sent->err;
        return sent->status;
    }
    if (self->under_way)
        launch_step(run, run->step + 1);
    TRY(machine_await(&run->machine, sent->later_reads, err));
    memset(self->losses, 0, sizeof self->losses);
    for (size_t i = 0; i < (self->staged ? run->weights.optimizer_count : 1); i++)
        sum_losses(run, sent, &self->stages[i]);
    count_updates(run, sent);
    take_readings(run, sent);
    scaler_advance(&self->scaler, run->skipped);
    /* The device has seen the skip too, and made nothing of the launch that relied on this one.
     * One that failed stands, as it has ended the team. */
    self->under_way &=
        !run->skipped || self->launches[(run->step + 1) % LAUNCHES].status != CKPT_OK;
    run->step++;
    run->samples = sent->batches.rows;
    double now = clock_seconds();
    run->step_ms = (now - self->busy_since) * 1e3;
    self->busy_since = now;
    return CKPT_OK;
}
