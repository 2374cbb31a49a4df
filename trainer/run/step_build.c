/* Builds the programs of a training step. */
#include "base/hint.h"
#include "run/hook.h"

#include <stdlib.h>
#include <string.h>

enum {
    COEFFICIENT_FLOATS = sizeof(update_coefficients) / sizeof(float),
    PIECE = 1024, /* floats of a gradient whose length is measured together */
};

/* One optimizer's parameters, and where a staged step sums their gradients. */
typedef struct {
    size_t count;
    int *nodes;
    const weight **entries;
    tensor *totals;
} trained;

static void trained_free(trained *set)
{
    free(set->nodes);
    free((void *)set->entries);
    free(set->totals);
}

static ckpt_status trained_list(trained *out, const weights *all, const optimizer *owner,
                                ckpt_error *err)
{
    out->nodes = calloc(all->count + 1, sizeof *out->nodes);
    out->entries = (const weight **)calloc(all->count + 1, sizeof(weight *));
    out->totals = calloc(all->count + 1, sizeof *out->totals);
    if (!out->nodes || !out->entries || !out->totals)
        return fail_memory(err);
    for (const weight *each = all->entries; each < all->entries + all->count; each++) {
        if (each->owner == owner) {
            out->nodes[out->count] = each->node;
            out->entries[out->count++] = each;
        }
    }
    return CKPT_OK;
}

/* The loss that it names; else the model's in the same position, if there are as many as there are
 * optimizers; else the first. */
static ckpt_status choose_loss(trainer *run, size_t index, ckpt_error *err)
{
    graph *model = &run->graph;
    const section *in = &run->weights.optimizers[index].config;
    bool paired = (size_t)model->loss_count == run->weights.optimizer_count;
    const char *name;
    TRY(section_text(&name, in, "loss", model->nodes[model->losses[paired ? index : 0]].name, err));
    name_hint hint = {.given = name};
    for (int i = 0; i < model->loss_count; i++) {
        const char *offered = model->nodes[model->losses[i]].name;
        run->stepper.stages[index].loss = i;
        if (strcmp(name, offered) == 0)
            return CKPT_OK;
        name_hint_offer(&hint, offered);
    }
    return section_fail(in, "loss", err, "\"%s\" is not listed in model.losses; %s", name,
                        name_hint_advice(&hint));
}

static void emit_update(program *code, const trainer *run, const weight *entry,
                        const tensor *gradient)
{
    tensor own = {
        .type = ELEMENT_FLOAT,
        .shape = {1, {COEFFICIENT_FLOATS}},
        .offset = run->stepper.coefficients.offset +
                  (size_t)(entry - run->weights.entries) * sizeof(update_coefficients),
    };
    kernel update = {
        .kind = KERNEL_UPDATE,
        .rule = entry->owner->type->rule,
        .inputs = {*gradient, own},
        .outputs = {[UPDATE_WEIGHT] = entry->value, [UPDATE_AVERAGE] = entry->average},
    };
    memcpy(&update.outputs[UPDATE_FIRST_SLOT], entry->slots, sizeof entry->slots);
    program_emit(code, &update);
}

static ckpt_status open_pass(batch_pass *pass, trainer *run, int64_t rows, ckpt_error *err)
{
    program *code;
    const graph *model;
    TRY(feed_model(&model, &run->training, rows, err));
    TRY(machine_add_program(&code, &run->machine, model, err));
    code->training = true;
    pass->code = code;
    weights_bind(&run->weights, code, false);
    return feed_bind(&run->training, code, rows, err);
}

/* A loss is reported as its optimizer saw it, or else as it was first computed. */
static ckpt_status emit_gradients(batch_pass *pass, trainer *run, const stage *part,
                                  const trained *set, ckpt_error *err)
{
    const graph *model = pass->code->graph;
    const tensor *factor = run->stepper.staged ? &run->stepper.factor : NULL;
    if (program_gradients(pass->code, model->losses[part->loss], set->nodes, set->count, factor,
                          err) != CKPT_OK)
        return fail_within(err, "%s", run->config.file);
    for (int i = 0; i < model->loss_count; i++)
        if (i == part->loss || !pass->losses[i].type)
            pass->losses[i] = pass->code->nodes[model->losses[i]].value;
    pass->losses[OWN_LOSSES + (part - run->stepper.stages)] = pass->losses[part->loss];
    return CKPT_OK;
}

/* Each rank's batch norm sees only its own samples. As in PyTorch, rank 0's statistics are kept. */
static void share_buffers(program *code, const program *pass, const trainer *run)
{
    const tensor *all = &run->weights.buffers;
    if (all->type && pass->share.ranks > 1 &&
        program_writes_between(pass, all, 0, pass->kernel_count))
        program_follow_leader(code, all);
}

static ckpt_status add_fused(trainer *run, const stage *part, const trained *set, ckpt_error *err)
{
    for (size_t size = 0; size < run->training.size_count; size++) {
        batch_pass *pass = &run->stepper.stages[0].passes[size];
        if (!pass->code)
            TRY(open_pass(pass, run, run->training.rows[size], err));
        TRY(emit_gradients(pass, run, part, set, err));
        program_reduce_gradients(pass->code, set->nodes, set->count);
        share_buffers(pass->code, pass->code, run);
        for (size_t i = 0; i < set->count; i++)
            emit_update(pass->code, run, set->entries[i],
                        &pass->code->nodes[set->nodes[i]].gradient);
        program_forget(pass->code, set->nodes, set->count);
    }
    return CKPT_OK;
}

/* Reserves the sums side by side, and gives them all as rows of one array. */
static tensor place_totals(trained *set, machine *on)
{
    size_t start = on->state_size;
    for (size_t i = 0; i < set->count; i++)
        set->totals[i] = machine_add_state(on, set->entries[i]->value.shape);
    int64_t used = (int64_t)((on->state_size - start) / sizeof(float)), rows = used / PIECE + 1;
    machine_add_state(on, (shape){1, {rows * PIECE - used}});
    return (tensor){.type = ELEMENT_FLOAT, .shape = {2, {rows, PIECE}}, .offset = start};
}

/* State that holds a struct. */
static tensor add_record(machine *on, size_t size)
{
    return machine_add_state(on, (shape){1, {(int64_t)(size / sizeof(float))}});
}

static void emit_verdict(program *code, const trainer *run, const tensor *whole)
{
    const stepper *self = &run->stepper;
    tensor lengths = program_compute(code, (kernel){.kind = KERNEL_ROW_LENGTHS, .inputs = {*whole}},
                                     (shape){1, {tensor_rows(whole)}});
    program_emit(code, &(kernel){
                           .kind = KERNEL_JUDGE,
                           .inputs = {lengths, self->loss_sum, self->terms, self->former_buffers},
                           .outputs = {self->verdict, self->coefficients, run->weights.buffers},
                       });
}

static ckpt_status add_summing(batch_pass *pass, trainer *run, const stage *part,
                               const trained *set, int64_t rows, ckpt_error *err)
{
    TRY(open_pass(pass, run, rows, err));
    TRY(emit_gradients(pass, run, part, set, err));
    for (size_t i = 0; i < set->count; i++)
        program_accumulate(pass->code, &set->totals[i], &pass->code->nodes[set->nodes[i]].gradient);
    tensor loss = program_reshape(pass->code, &pass->losses[part->loss], (shape){0});
    program_accumulate(pass->code, &run->stepper.loss_sum, &loss);
    return CKPT_OK;
}

static ckpt_status add_staged(trainer *run, stage *part, trained *set, ckpt_error *err)
{
    machine *on = &run->machine;
    const feed *source = &run->training;
    tensor whole = place_totals(set, on);
    for (size_t size = 0; size < source->size_count; size++) {
        TRY(add_summing(&part->passes[size], run, part, set, source->rows[size], err));
        program_reduce_state(part->passes[size].code, set->totals, set->count);
    }
    if (on->team && run->stepper.accumulate > 1)
        TRY(add_summing(&part->early, run, part, set, source->rows[0], err));
    TRY(machine_add_program(&part->clear, on, &run->graph, err));
    program_emit(part->clear, &(kernel){.kind = KERNEL_FILL, .outputs = {whole}});
    program_emit(part->clear, &(kernel){.kind = KERNEL_FILL, .outputs = {run->stepper.loss_sum}});
    if (run->stepper.roll_back)
        program_copy(part->clear, &run->stepper.former_buffers, &run->weights.buffers);

    TRY(machine_add_program(&part->apply, on, &run->graph, err));
    share_buffers(part->apply, part->passes[0].code, run);
    emit_verdict(part->apply, run, &whole);
    for (size_t i = 0; i < set->count; i++)
        emit_update(part->apply, run, set->entries[i], &set->totals[i]);
    return CKPT_OK;
}

static ckpt_status add_stage(trainer *run, size_t index, ckpt_error *err)
{
    stage *part = &run->stepper.stages[index];
    trained set = {0};
    TRY(choose_loss(run, index, err));
    ckpt_status status = trained_list(&set, &run->weights, &run->weights.optimizers[index], err);
    if (status == CKPT_OK)
        status = run->stepper.staged ? add_staged(run, part, &set, err)
                                     : add_fused(run, part, &set, err);
    trained_free(&set);
    return status;
}

/* A batch that gives a NaN must not leave it in a batch norm's running statistics. */
static ckpt_status add_roll_back(trainer *run, ckpt_error *err)
{
    stepper *self = &run->stepper;
    self->former_buffers = machine_add_state(&run->machine, run->weights.buffers.shape);
    TRY(machine_add_program(&self->roll_back, &run->machine, &run->graph, err));
    program_copy(self->roll_back, &run->weights.buffers, &self->former_buffers);
    return CKPT_OK;
}

ckpt_status step_build(trainer *run, ckpt_error *err)
{
    stepper *self = &run->stepper;
    const weights *all = &run->weights;
    machine *on = &run->machine;
    TRY(scaler_configure(&self->scaler, &run->config, on->precision == PRECISION_FP16, err));
    self->staged = self->accumulate > 1 || self->scaler.enabled || hooks_skip_steps(run);
    for (size_t i = 0; i < all->optimizer_count; i++)
        self->staged |= all->optimizers[i].clip_norm != 0;
    self->coefficients =
        machine_add_state(on, (shape){2, {(int64_t)all->count, COEFFICIENT_FLOATS}});
    self->factor = machine_add_state(on, (shape){0});
    self->loss_sum = machine_add_state(on, (shape){0});
    self->terms = add_record(on, sizeof(verdict_terms));
    self->verdict = add_record(on, sizeof(verdict));
    if (self->staged && all->buffers.type)
        TRY(add_roll_back(run, err));
    for (size_t i = 0; i < all->optimizer_count; i++)
        TRY(add_stage(run, i, err));
    size_t batches = (size_t)smaller(self->accumulate, dataset_batches(&run->training.data));
    for (launch *each = self->launches; each < self->launches + LAUNCHES; each++)
        if (!(each->losses = calloc(all->optimizer_count * batches + 1,
                                    REPORTED_LOSSES * sizeof *each->losses)))
            return fail_memory(err);
    self->host_coefficients = calloc(all->count + 1, sizeof *self->host_coefficients);
    return self->host_coefficients ? CKPT_OK : fail_memory(err);
}

void step_free(stepper *self)
{
    free(self->host_coefficients);
    for (int i = 0; i < LAUNCHES; i++)
        free(self->launches[i].losses);
}
