/* A model's parameters on a device, with all that is kept for each, and their update. */
#include "run/weights.h"

#include "maths/random.h"

#include <stdlib.h>
#include <string.h>

enum { COEFFICIENT_FLOATS = sizeof(update_coefficients) / sizeof(float) };

ckpt_status weights_place(weights *all, machine *on, ckpt_error *err)
{
    const graph *model = all->graph;
    all->parameters = calloc((size_t)model->parameter_count + 1, sizeof *all->parameters);
    all->staged = calloc((size_t)model->parameter_count + 1, sizeof *all->staged);
    if (!all->parameters || !all->staged)
        return fail_memory(err);
    for (int i = 0; i < model->count; i++) {
        if (model->nodes[i].kind != NODE_PARAMETER)
            continue;
        shape of = model->nodes[i].shape;
        parameter *each = &all->parameters[all->count++];
        each->node = i;
        each->weight = machine_add_state(on, of);
        if (all->averaged)
            each->average = machine_add_state(on, of);
        for (size_t slot = 0; slot < all->optimizer.type->slot_count; slot++)
            each->slots[slot] = machine_add_state(on, of);
    }
    all->coefficients =
        machine_add_state(on, (shape){2, {(int64_t)all->count, COEFFICIENT_FLOATS}});
    return CKPT_OK;
}

void weights_free(weights *all)
{
    free(all->parameters);
    free(all->staged);
}

void weights_initialize(weights *all, const machine *on, uint64_t seed)
{
    for (size_t i = 0; i < all->count; i++) {
        const node *declared = &all->graph->nodes[all->parameters[i].node];
        node_initial_values(machine_snapshot(on, &all->parameters[i].weight), declared,
                            random_key(seed, RANDOM_WEIGHTS, i));
    }
    weights_restart_average(all, on);
}

void weights_restart_average(weights *all, const machine *on)
{
    all->average_updates = 0;
    for (size_t i = 0; all->averaged && i < all->count; i++) {
        const parameter *each = &all->parameters[i];
        memcpy(machine_snapshot(on, &each->average), machine_snapshot(on, &each->weight),
               tensor_size(&each->weight));
    }
}

void weights_bind(const weights *all, program *code)
{
    for (size_t i = 0; i < all->count; i++)
        code->nodes[all->parameters[i].node].value = all->parameters[i].weight;
}

void weights_emit_updates(const weights *all, program *code)
{
    for (size_t i = 0; i < all->count; i++) {
        const parameter *each = &all->parameters[i];
        tensor own = {
            .type = ELEMENT_FLOAT,
            .shape = {1, {COEFFICIENT_FLOATS}},
            .offset = all->coefficients.offset + i * sizeof(update_coefficients),
        };
        kernel update = {
            .kind = KERNEL_UPDATE,
            .rule = all->optimizer.type->rule,
            .inputs = {code->nodes[each->node].gradient, own},
            .outputs = {[UPDATE_WEIGHT] = each->weight, [UPDATE_AVERAGE] = each->average},
        };
        memcpy(&update.outputs[UPDATE_FIRST_SLOT], each->slots, sizeof each->slots);
        program_emit(code, &update);
    }
}

ckpt_status weights_advance(weights *all, machine *on, double lr, ckpt_error *err)
{
    all->average_updates++;
    for (size_t i = 0; i < all->count; i++) {
        all->staged[i].average_rate = (float)(1 - all->average_decay);
        all->optimizer.type->coefficients(&all->staged[i], &all->optimizer.values, lr,
                                          ++all->parameters[i].updates);
    }
    return machine_write(on, NULL, &all->coefficients, all->staged, err);
}
