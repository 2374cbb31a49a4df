/* Moves a run's state between the device and a file, by way of the host's snapshot. */
#include "run/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Loaded in this order: what can refuse a file comes before what only remarks on it. */
static const component *const components[] = {
    &component_config,   &component_progress, &component_optimizer,
    &component_schedule, &component_average,  &component_hooks,
};

/* The snapshot, as libckpt sees it. It points into itself, so it is never copied. */
typedef struct {
    ckpt_state state;
    ckpt_optimizer_state optimizer;
    ckpt_value *group;
    ckpt_array *arrays; /* weights, then averages, then each parameter's slots */
    size_t array_count;
} binding;

static void bind_array(binding *bound, const trainer *run, const char *name, const tensor *state)
{
    ckpt_array *array = &bound->arrays[bound->array_count++];
    *array = (ckpt_array){name, CKPT_FLOAT32, state->shape.rank, state->shape.sizes,
                          machine_snapshot(&run->machine, state)};
}

static ckpt_status binding_open(binding *bound, const trainer *run, ckpt_error *err)
{
    const weights *all = &run->weights;
    const optimizer_type *type = all->optimizer.type;
    *bound = (binding){.arrays = calloc(all->count * (2 + MAX_SLOTS), sizeof *bound->arrays)};
    ckpt_parameter_state *entries = calloc(all->count, sizeof *entries);
    bound->optimizer =
        (ckpt_optimizer_state){OPTIMIZER_NAME, &bound->group, 1, entries, all->count};
    if (!bound->arrays || !entries)
        return fail_memory(err);
    for (size_t i = 0; i < all->count; i++) {
        entries[i].name = run->graph.nodes[all->parameters[i].node].name;
        bind_array(bound, run, entries[i].name, &all->parameters[i].weight);
    }
    for (size_t i = 0; all->averaged && i < all->count; i++)
        bind_array(bound, run, entries[i].name, &all->parameters[i].average);
    for (size_t i = 0; i < all->count; i++) {
        entries[i].slots = &bound->arrays[bound->array_count];
        entries[i].slot_count = type->slot_count;
        for (size_t slot = 0; slot < type->slot_count; slot++)
            bind_array(bound, run, type->slots[slot], &all->parameters[i].slots[slot]);
    }
    bound->state = (ckpt_state){
        .weights = bound->arrays,
        .weight_count = all->count,
        .ema = all->averaged ? bound->arrays + all->count : NULL,
        .ema_count = all->averaged ? all->count : 0,
        .optimizers = &bound->optimizer,
        .optimizer_count = 1,
    };
    return CKPT_OK;
}

static void binding_close(binding *bound)
{
    free(bound->arrays);
    free(bound->optimizer.parameters);
}

/* The name of an array that holds a NaN or an infinity, or NULL. */
static const char *find_non_finite(const binding *bound)
{
    for (size_t i = 0; i < bound->array_count; i++) {
        const ckpt_array *array = &bound->arrays[i];
        int64_t count = 1;
        for (int d = 0; d < array->rank; d++)
            count *= array->shape[d];
        int broken = 0;
        for (int64_t n = 0; n < count; n++)
            broken |= !isfinite(((const float *)array->data)[n]);
        if (broken)
            return array->name;
    }
    return NULL;
}

static ckpt_status write_bound(trainer *run, binding *bound, ckpt_doc *doc, const char *path,
                               ckpt_save_mode mode, ckpt_error *err)
{
    TRY(machine_download(&run->machine, err));
    const char *broken = find_non_finite(bound);
    if (broken)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: not saved, as %s is not finite; lower optimizer.lr and --resume",
                         path, broken);
    for (size_t i = 0; i < COUNT_OF(components); i++)
        components[i]->save(&bound->state, doc, run);
    TRY(ckpt_state_build(doc, &bound->state, err));
    return ckpt_doc_save(doc, path, CKPT_FORMAT_TORCH_ZIP, mode, err);
}

static ckpt_status write_file(trainer *run, const char *path, ckpt_save_mode mode, ckpt_error *err)
{
    binding bound;
    ckpt_doc *doc = ckpt_doc_new();
    if (!doc)
        return fail_memory(err);
    ckpt_status status = binding_open(&bound, run, err);
    if (status == CKPT_OK)
        status = write_bound(run, &bound, doc, path, mode, err);
    ckpt_doc_close(doc);
    binding_close(&bound);
    return status;
}

ckpt_status checkpoint_save(trainer *run, ckpt_error *err)
{
    if (run->saved_step == run->step)
        return CKPT_OK;
    /* The log goes first, so that it never lacks a step that a save has behind it. */
    TRY(log_sync(&run->folder, err));
    TRY(write_file(run, folder_save_path(&run->folder, run->step).text, CKPT_SAVE_NEW, err));
    run->saved_step = run->step;
    return CKPT_OK;
}

/* Names what another trainer saved and this one has no use for. */
static ckpt_status note_unused(const trainer *run, const loading *from, ckpt_error *err)
{
    const ckpt_roles *roles;
    TRY(ckpt_roles_find(&roles, from->doc, err));
    phrase unused = {""};
    for (size_t i = 0; i < roles->count; i++) {
        ckpt_role_kind kind = roles->roles[i].kind;
        bool used = kind == CKPT_ROLE_WEIGHTS || kind == CKPT_ROLE_OPTIMIZER ||
                    kind == CKPT_ROLE_PROGRESS || (kind == CKPT_ROLE_EMA && run->weights.averaged);
        if (!used)
            phrase_list(&unused, roles->roles[i].path);
    }
    if (*unused.text)
        trainer_note(run, "these parts of the checkpoint are not used: %s", unused.text);
    trainer_note(run, "the checkpoint has no data order; the config's goes on from step %" PRId64,
                 run->step);
    return CKPT_OK;
}

static ckpt_status read_bound(trainer *run, binding *bound, loading *from, ckpt_error *err)
{
    TRY(ckpt_state_restore(&bound->state, &from->found, from->doc, err));
    const char *broken = find_non_finite(bound);
    if (broken)
        return ckpt_fail(err, CKPT_DAMAGED, "%s: %s is not finite; resume an earlier checkpoint",
                         from->path, broken);
    from->state = &bound->state;
    from->foreign = !ckpt_value_get(bound->state.progress, "data_checksums");
    for (size_t i = 0; i < COUNT_OF(components); i++)
        if (components[i]->load(run, from, err) != CKPT_OK)
            return fail_within(err, "%s", from->path);
    if (from->foreign)
        TRY(note_unused(run, from, err));
    return machine_upload(&run->machine, err);
}

ckpt_status checkpoint_load(trainer *run, const char *path, ckpt_error *err)
{
    binding bound;
    loading from = {.path = path};
    TRY(ckpt_doc_open(&from.doc, path, err));
    ckpt_status status = binding_open(&bound, run, err);
    if (status == CKPT_OK)
        status = read_bound(run, &bound, &from, err);
    ckpt_doc_close(from.doc);
    binding_close(&bound);
    return status;
}

ckpt_status checkpoint_rehearse(trainer *run, ckpt_error *err)
{
    file_path path = folder_file(&run->folder, ".trial.tmp");
    ckpt_status status = write_file(run, path.text, CKPT_SAVE_REPLACE, err);
    if (status == CKPT_OK)
        status = checkpoint_load(run, path.text, err);
    unlink(path.text);
    return status == CKPT_OK ? CKPT_OK : fail_within(err, "the trial save failed");
}
