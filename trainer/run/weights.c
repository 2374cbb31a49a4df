/* Lays out a model's state, and decides which optimizer and which average each parameter has. */
#include "run/weights.h"

#include "maths/random.h"

#include <stdlib.h>
#include <string.h>

enum { DECAY, WARMUP };
static const setting average_table[] = {
    [DECAY] = {"decay", SETTING_FLOAT, {0.999, 0}, 0, 1},
    [WARMUP] = {.key = "warmup", .kind = SETTING_BOOL},
    {0},
};

const node *weight_node(const weights *all, const weight *entry)
{
    return &all->graph->nodes[entry->node];
}

static int by_node(const void *left, const void *right)
{
    return ((const weight *)left)->node - ((const weight *)right)->node;
}

const weight *weights_find(const weights *all, const char *name)
{
    const weight wanted = {.node = graph_find(all->graph, name)};
    return bsearch(&wanted, all->entries, all->count, sizeof wanted, by_node);
}

size_t weights_wrapper_length(const weights *all, const ckpt_value *tensors)
{
    const char *first = all->count ? all->entries[0].name : "", *rest = first;
    while (rest && !ckpt_value_get(tensors, rest))
        rest = name_after_dot(rest);
    size_t length = rest ? (size_t)(rest - first) : 0;
    for (size_t i = 0; length && i < all->count; i++)
        if (strncmp(all->entries[i].name, first, length) != 0)
            length = 0;
    return length;
}

/* The entry that an alias stands for; any other entry itself. */
static const weight *original_of(const weights *all, const weight *entry)
{
    int original = graph_resolve(all->graph, entry->node);
    while (entry->node != original) /* an alias comes after its original */
        entry--;
    return entry;
}

static void place_kind(weights *all, machine *on, node_kind kind)
{
    for (weight *each = all->entries; each < all->entries + all->count; each++) {
        const node *declared = weight_node(all, each);
        if (declared->kind != kind)
            continue;
        each->value = kind == NODE_ALIAS ? original_of(all, each)->value
                                         : machine_add_state(on, declared->shape);
    }
}

static void place_values(weights *all, machine *on)
{
    for (int i = 0; i < all->graph->count; i++) {
        const node *each = &all->graph->nodes[i];
        if (each->kind == NODE_PARAMETER || each->kind == NODE_BUFFER || each->kind == NODE_ALIAS)
            all->entries[all->count++] = (weight){.node = i, .name = each->name};
    }
    place_kind(all, on, NODE_PARAMETER);
    size_t start = on->state_size;
    place_kind(all, on, NODE_BUFFER);
    all->buffers = machine_state_since(on, start);
    place_kind(all, on, NODE_ALIAS);
}

static bool is_trainable(const weights *all, const weight *entry)
{
    return weight_node(all, entry)->kind == NODE_PARAMETER && !weight_node(all, entry)->frozen;
}

/* An imported model's optimizer is made from model.parameters(), frozen ones included. */
static bool is_listable(const weights *all, const weight *entry)
{
    const node *declared = weight_node(all, entry);
    return declared->kind == NODE_PARAMETER && (!declared->frozen || declared->always_listed);
}

/* Lists the names of an optimizer's parameters, or with NULL of all that one could have. */
static size_t list_names(const char **names, const weights *all, const optimizer *owner)
{
    size_t count = 0;
    for (const weight *each = all->entries; each < all->entries + all->count; each++)
        if (owner ? each->lister == owner : is_listable(all, each))
            names[count++] = each->name;
    return count;
}

/* `names` and `groups` have room for every entry. */
static ckpt_status assign(weights *all, optimizer *owner, const char **names, size_t *groups,
                          ckpt_error *err)
{
    TRY(selection_check(&owner->members, names, list_names(names, all, NULL), err));
    for (weight *each = all->entries; each < all->entries + all->count; each++) {
        if (!is_listable(all, each) || !selection_has(&owner->members, each->name))
            continue;
        if (each->owner)
            return section_fail(
                &owner->config, "parameters", err,
                "%s is trained by %s too; give each optimizer parameters of its own", each->name,
                each->owner->name);
        each->lister = each->lister ? each->lister : owner;
        each->owner = is_trainable(all, each) ? owner : NULL;
    }
    TRY(optimizer_group(groups, owner, names, list_names(names, all, owner), err));
    for (weight *each = all->entries; each < all->entries + all->count; each++)
        if (each->lister == owner)
            each->group = *groups++;
    return CKPT_OK;
}

static ckpt_status place_averages(weights *all, const section *root, machine *on,
                                  const char **names, ckpt_error *err)
{
    section in;
    settings values;
    selection members;
    TRY(section_object(&in, root, "ema", SECTION_OPTIONAL, err));
    if (!in.json)
        return CKPT_OK;
    TRY(section_read(&values, &in, average_table, KEYS("parameters"), err));
    TRY(selection_read(&members, &in, err));
    TRY(selection_check(&members, names, list_names(names, all, NULL), err));
    all->averaged = true;
    all->average_decay = values.at[DECAY].value;
    all->average_warms_up = values.at[WARMUP].value != 0;
    for (weight *each = all->entries; each < all->entries + all->count; each++) {
        if (each->owner && selection_has(&members, each->name))
            each->average = machine_add_state(on, each->value.shape);
        each->average = original_of(all, each)->average;
    }
    return CKPT_OK;
}

ckpt_status weights_open(weights *all, const graph *model, const section *root, machine *on,
                         ckpt_error *err)
{
    size_t room = (size_t)model->count + 1;
    all->graph = model;
    all->entries = calloc(room, sizeof *all->entries);
    if (!all->entries)
        return fail_memory(err);
    place_values(all, on);
    TRY(optimizers_configure(all->optimizers, &all->optimizer_count, root, err));
    const char **names = (const char **)calloc(room, sizeof *names);
    size_t *groups = calloc(room, sizeof *groups);
    ckpt_status status = names && groups ? CKPT_OK : fail_memory(err);
    for (size_t i = 0; i < all->optimizer_count && status == CKPT_OK; i++)
        status = assign(all, &all->optimizers[i], names, groups, err);
    if (status == CKPT_OK)
        status = place_averages(all, root, on, names, err);
    free((void *)names);
    free(groups);
    return status;
}

ckpt_status weights_prepare_training(weights *all, const section *root, const run_length *length,
                                     machine *on, ckpt_error *err)
{
    for (size_t i = 0; i < all->optimizer_count; i++)
        TRY(optimizer_schedule(&all->optimizers[i], root, length, err));
    for (weight *each = all->entries; each < all->entries + all->count; each++) {
        if (!each->owner)
            continue;
        settings first = optimizer_settings(each->owner, each->group, 0);
        each->owner->type->slots(each->slot_names, &first);
        for (int slot = 0; slot < MAX_SLOTS; slot++)
            if (each->slot_names[slot])
                each->slots[slot] = machine_add_state(on, each->value.shape);
    }
    on->saved_size = on->state_size;
    return CKPT_OK;
}

void weights_free(weights *all)
{
    for (size_t i = 0; i < all->optimizer_count; i++)
        optimizer_free(&all->optimizers[i]);
    free(all->entries);
}

ckpt_status weights_initialize(weights *all, machine *on, uint64_t seed, ckpt_error *err)
{
    for (size_t i = 0; i < all->count; i++) {
        const weight *each = &all->entries[i];
        const node *declared = weight_node(all, each);
        float *values = machine_mirror(on, &each->value);
        if (declared->start.kind == INIT_STORED)
            TRY(ckpt_tensor_read(values, CKPT_FLOAT32, declared->start.stored, 0,
                                 (uint64_t)shape_count(&declared->shape), err));
        else if (declared->kind != NODE_ALIAS)
            node_initial_values(values, declared, random_key(seed, RANDOM_WEIGHTS, i));
    }
    weights_restart_average(all, on);
    machine_upload(on);
    return CKPT_OK;
}

void weights_restart_average(weights *all, const machine *on)
{
    all->average_updates = 0;
    for (const weight *each = all->entries; each < all->entries + all->count; each++)
        if (each->average.type)
            memcpy(machine_mirror(on, &each->average), machine_mirror(on, &each->value),
                   tensor_size(&each->value));
}

float weights_average_rate(const weights *all, int64_t update)
{
    double number = (double)update;
    double limit = all->average_warms_up ? (1 + number) / (10 + number) : 1;
    return (float)(1 - fmin(all->average_decay, limit));
}

void weights_bind(const weights *all, program *code, bool averages)
{
    for (const weight *each = all->entries; each < all->entries + all->count; each++)
        code->nodes[each->node].value =
            averages && each->average.type ? each->average : each->value;
}

static bool is_finite(const char *image, const tensor *state)
{
    const float *values = (const float *)(image + state->offset);
    int broken = 0;
    for (int64_t n = 0, count = state->type ? shape_count(&state->shape) : 0; n < count; n++)
        broken |= !isfinite(values[n]);
    return !broken;
}

const char *weights_find_non_finite(const weights *all, const char *image)
{
    for (const weight *each = all->entries; each < all->entries + all->count; each++) {
        /* A buffer, such as an attention mask, may be meant to hold infinities. */
        const node *declared = weight_node(all, original_of(all, each));
        bool given = declared->kind == NODE_BUFFER &&
                     (declared->start.kind == INIT_VALUES || declared->start.kind == INIT_STORED);
        bool finite = (given || is_finite(image, &each->value)) && is_finite(image, &each->average);
        for (int slot = 0; slot < MAX_SLOTS; slot++)
            finite = finite && is_finite(image, &each->slots[slot]);
        if (!finite)
            return each->name;
    }
    return NULL;
}
