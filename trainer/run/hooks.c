/* The one place that creates, calls, saves and loads hooks. */
#include "run/checkpoint.h"
#include "run/hook.h"

#include <stdlib.h>
#include <string.h>

#define EACH_HOOK(each, run)                                                                       \
    for (const hook *(each) = (run)->hooks; (each) < (run)->hooks + (run)->hook_count; (each)++)

#define EACH_TYPE(each, run)                                                                       \
    for (const hook_type *const *(each) = (run)->options.hook_types; *(each); (each)++)

bool hooks_skip_steps(const trainer *run)
{
    bool skip = false;
    EACH_TYPE (type, run)
        skip |= (*type)->skips_steps && (*type)->skips_steps(&run->config);
    return skip;
}

void hooks_list_keys(const char **keys, const trainer *run)
{
    EACH_TYPE (type, run)
        if ((*type)->create)
            *keys++ = (*type)->name;
}

static ckpt_status create(trainer *run, const hook_type *type, ckpt_error *err)
{
    section config;
    if (type->create) {
        TRY(section_object(&config, &run->config, type->name, type->need, err));
        if (!config.json)
            return CKPT_OK;
    }
    void *self = calloc(1, type->size + 1);
    if (!self)
        return fail_memory(err);
    run->hooks[run->hook_count++] = (hook){type, self, true};
    return type->create ? type->create(self, run, &config, err) : CKPT_OK;
}

static bool has_hook(const trainer *run, const char *name)
{
    bool found = false;
    EACH_HOOK (each, run)
        found |= strcmp(each->type->name, name) == 0;
    return found;
}

static ckpt_status add_callers(trainer *run, const hook *given, ckpt_error *err)
{
    const char *name = given->type->name;
    bool taken = has_hook(run, name);
    EACH_TYPE (type, run)
        taken |= strcmp((*type)->name, name) == 0;
    if (taken)
        return ckpt_fail(err, CKPT_INVALID, "hook %s: its name is taken; choose another", name);
    if (!given->type->save != !given->type->load)
        return ckpt_fail(err, CKPT_INVALID,
                         "hook %s: its state could not be resumed; give it both save and load",
                         name);
    if (run->hook_count + 2 > MAX_HOOKS)
        return ckpt_fail(err, CKPT_LIMIT, "hook %s: is one too many; merge some hooks", name);
    run->hooks[run->hook_count++] = (hook){given->type, given->self, false};
    return CKPT_OK;
}

ckpt_status hooks_create(trainer *run, ckpt_error *err)
{
    EACH_TYPE (type, run) {
        for (size_t k = 0; !type[1] && k < run->options.hook_count; k++)
            TRY(add_callers(run, &run->options.hooks[k], err));
        TRY(create(run, *type, err));
    }
    return CKPT_OK;
}

ckpt_status hooks_rehearse(trainer *run, ckpt_error *err)
{
    EACH_HOOK (each, run)
        if (each->type->rehearse)
            TRY(each->type->rehearse(each->self, run, err));
    return CKPT_OK;
}

static bool is_called(const hook *each, const trainer *run)
{
    return !each->type->writes || team_leads(run->options.team);
}

ckpt_status hooks_start(trainer *run, ckpt_error *err)
{
    EACH_HOOK (each, run)
        if (each->type->start && is_called(each, run))
            TRY(each->type->start(each->self, run, err));
    return CKPT_OK;
}

ckpt_status hooks_after_step(trainer *run, ckpt_error *err)
{
    EACH_HOOK (each, run)
        if (is_called(each, run))
            TRY(each->type->after_step(each->self, run, err));
    return CKPT_OK;
}

bool hooks_pause_at(const trainer *run, int64_t step)
{
    bool pause = false;
    EACH_HOOK (each, run)
        pause |= each->type->pauses_at && each->type->pauses_at(each->self, run, step);
    return pause;
}

void hooks_destroy(trainer *run)
{
    EACH_HOOK (each, run) {
        if (each->type->destroy)
            each->type->destroy(each->self);
        if (each->owned)
            free(each->self);
    }
}

static ckpt_status save(ckpt_state *state, ckpt_doc *doc, trainer *run, ckpt_error *err)
{
    state->hooks = ckpt_map_new(doc);
    EACH_HOOK (each, run) {
        if (!each->type->save)
            continue;
        ckpt_value *map = ckpt_map_new(doc);
        ckpt_value_set(doc, map, "version", ckpt_int_new(doc, each->type->version));
        if (each->type->save(map, doc, each->self, run, err) != CKPT_OK)
            return fail_within(err, "hook %s cannot save its state", each->type->name);
        ckpt_value_set(doc, state->hooks, each->type->name, map);
    }
    return CKPT_OK;
}

static ckpt_status load(trainer *run, const loading *from, ckpt_error *err)
{
    const ckpt_value *saved = from->foreign ? NULL : from->state->hooks;
    EACH_HOOK (each, run) {
        const hook_type *type = each->type;
        const ckpt_value *map = ckpt_value_get(saved, type->name);
        int64_t version = 0;
        ckpt_value_int(&version, ckpt_value_get(map, "version"));
        if (version > type->version)
            return ckpt_fail(err, CKPT_UNSUPPORTED,
                             "its %s state is from a newer release; upgrade to that", type->name);
        if (type->load && type->load(each->self, run, map, err) != CKPT_OK) {
            err->status = CKPT_MISMATCH; /* the file is sound, so no older one takes its place */
            return fail_within(err, "hook %s cannot load its state", type->name);
        }
    }
    for (size_t i = 0; i < ckpt_value_count(saved); i++) {
        const char *name = ckpt_value_text(ckpt_value_key(saved, i), NULL);
        if (name && !has_hook(run, name))
            trainer_note(run, "this run has no hook %s, so its saved state is dropped", name);
    }
    return CKPT_OK;
}

const component component_hooks = {save, load};
