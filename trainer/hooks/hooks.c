/* The table of hooks, and the one place that creates, calls, saves and loads them. */
#include "hooks/hook.h"
#include "run/checkpoint.h"

#include <assert.h>
#include <stdlib.h>

extern const hook_type hook_guard, hook_log, hook_validation, hook_checkpoint;

/* Called in this order: a broken step is not logged, and a save follows all that its step did. */
static const hook_type *const types[] = {&hook_guard, &hook_log, &hook_validation,
                                         &hook_checkpoint};
static_assert(COUNT_OF(types) <= MAX_HOOKS, "the trainer has a place for each hook");

void hooks_list_keys(const char **keys)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i]->create)
            *keys++ = types[i]->name;
}

ckpt_status hooks_create(trainer *run, ckpt_error *err)
{
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const hook_type *type = types[i];
        section config;
        if (type->create) {
            TRY(section_object(&config, &run->config, type->name, type->need, err));
            if (!config.json)
                continue;
        }
        run->hooks[i] = calloc(1, type->size + 1);
        if (!run->hooks[i])
            return fail_memory(err);
        if (type->create)
            TRY(type->create(run->hooks[i], run, &config, err));
    }
    return CKPT_OK;
}

ckpt_status hooks_rehearse(trainer *run, ckpt_error *err)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (run->hooks[i] && types[i]->rehearse)
            TRY(types[i]->rehearse(run->hooks[i], run, err));
    return CKPT_OK;
}

ckpt_status hooks_after_step(trainer *run, ckpt_error *err)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (run->hooks[i])
            TRY(types[i]->after_step(run->hooks[i], run, err));
    return CKPT_OK;
}

void hooks_destroy(trainer *run)
{
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (run->hooks[i] && types[i]->destroy)
            types[i]->destroy(run->hooks[i]);
        free(run->hooks[i]);
    }
}

static void save(ckpt_state *state, ckpt_doc *doc, trainer *run)
{
    state->hooks = ckpt_map_new(doc);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!run->hooks[i] || !types[i]->save)
            continue;
        ckpt_value *map = ckpt_map_new(doc);
        ckpt_value_set(doc, map, "version", ckpt_int_new(doc, types[i]->version));
        types[i]->save(map, doc, run->hooks[i], run);
        ckpt_value_set(doc, state->hooks, types[i]->name, map);
    }
}

static ckpt_status load(trainer *run, const loading *from, ckpt_error *err)
{
    const ckpt_value *saved = from->foreign ? NULL : from->state->hooks;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!run->hooks[i] || !types[i]->load)
            continue;
        const ckpt_value *map = ckpt_value_get(saved, types[i]->name);
        int64_t version = 0;
        ckpt_value_int(&version, ckpt_value_get(map, "version"));
        if (version > types[i]->version)
            return ckpt_fail(err, CKPT_UNSUPPORTED,
                             "its %s state is from a newer release; upgrade ckpt", types[i]->name);
        types[i]->load(run->hooks[i], run, map);
    }
    return CKPT_OK;
}

const component component_hooks = {save, load};
