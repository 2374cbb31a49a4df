/* Matching a program's weights and their average with a file's, by name. */
#include <string.h>

#include "state/restore.h"
#include "util/error.h"
#include "util/text.h"

/* One role's tensors, held against the caller's arrays. */
typedef struct {
    const ckpt_role *role;
    ckpt_table by_name;
    const char *prefix;
    const char *missing; /* the first array without a tensor, or NULL */
    size_t matched;
} attempt;

static void try_prefix(attempt *best, const char *prefix, const ckpt_array *arrays, size_t count)
{
    attempt a = {.role = best->role, .by_name = best->by_name, .prefix = prefix};
    for (size_t i = 0; i < count && prefix; i++)
        if (ckpt_find_prefixed(&a.by_name, prefix, arrays[i].name))
            a.matched++;
        else if (!a.missing)
            a.missing = arrays[i].name;
    if (prefix && (!best->prefix || a.matched > best->matched))
        *best = a;
}

/* Wrappers put the same prefix before every name. Whatever precedes the first name may be one. */
static attempt match_names(ckpt_doc *doc, const ckpt_role *role, const ckpt_value *tensors,
                           const ckpt_array *arrays, size_t count)
{
    enum { MAX_PREFIXES = 64 };
    attempt best = {.role = role, .by_name = {.arena = &doc->arena}};
    for (size_t i = 0; i < ckpt_value_count(tensors); i++)
        ckpt_table_put(&best.by_name, ckpt_value_string(ckpt_value_key(tensors, i)),
                       ckpt_value_item(tensors, i));
    try_prefix(&best, "", arrays, count);
    for (size_t i = 0, tried = 0;
         i < ckpt_value_count(tensors) && best.missing && tried < MAX_PREFIXES; i++) {
        const char *name = ckpt_value_string(ckpt_value_key(tensors, i));
        size_t size = name && ckpt_name_ends(name, arrays[0].name)
                          ? strlen(name) - strlen(arrays[0].name)
                          : 0;
        if (size > 0 && name[size - 1] == '.') {
            try_prefix(&best, ckpt_arena_copy(&doc->arena, name, size), arrays, count);
            tried++;
        }
    }
    return best;
}

/* An average inside an optimizer is keyed by position, which the optimizer's match turns to names.
 */
static const ckpt_value *named_tensors(ckpt_doc *doc, const ckpt_role *role,
                                       const ckpt_state *state, const ckpt_optimizer_match *matches)
{
    for (size_t i = 0; role->optimizer && matches && i < state->optimizer_count; i++) {
        if (matches[i].role->optimizer != role->optimizer || role->optimizer->entries[0].name)
            continue;
        ckpt_value *named = ckpt_map_new(doc);
        for (size_t t = 0; t < ckpt_value_count(role->tensors); t++) {
            size_t position = (size_t)ckpt_value_key(role->tensors, t)->integer;
            if (position < state->optimizers[i].parameter_count)
                ckpt_map_add(doc, named,
                             ckpt_string_new(doc, state->optimizers[i].parameters[position].name),
                             ckpt_value_item(role->tensors, t));
        }
        return named;
    }
    /* torch_ema and diffusers keep a list, in the order of the parameters. */
    if (!ckpt_value_is_sequence(role->value) || ckpt_value_count(role->tensors) != state->ema_count)
        return role->tensors;
    ckpt_value *named = ckpt_map_new(doc);
    for (size_t i = 0; i < state->ema_count; i++)
        ckpt_map_add(doc, named, ckpt_string_new(doc, state->ema[i].name),
                     ckpt_value_item(role->tensors, i));
    return named;
}

static bool is_usual_place(const ckpt_role *role)
{
    return ckpt_name_among(role->path, CKPT_NAMES("model", "state_dict", "model_state_dict"));
}

/* Leaves `out->role` NULL if the file has no role of the kind. */
static ckpt_status choose(attempt *out, ckpt_restorer *restorer, ckpt_role_kind kind,
                          const ckpt_state *state, const ckpt_optimizer_match *matches)
{
    const ckpt_array *arrays = kind == CKPT_ROLE_EMA ? state->ema : state->weights;
    size_t count = kind == CKPT_ROLE_EMA ? state->ema_count : state->weight_count;
    const char *what = kind == CKPT_ROLE_EMA ? "the EMA" : "the model";
    const ckpt_role *rival = NULL;
    *out = (attempt){0};
    for (size_t i = 0; i < restorer->roles->count && count > 0; i++) {
        const ckpt_role *role = &restorer->roles->roles[i];
        if (role->kind != kind)
            continue;
        attempt a = match_names(restorer->doc, role,
                                named_tensors(restorer->doc, role, state, matches), arrays, count);
        bool tie = out->role && a.matched == out->matched;
        if (!out->role || a.matched > out->matched ||
            (tie && is_usual_place(role) && !is_usual_place(out->role))) {
            *out = a;
            rival = NULL;
        } else if (tie && is_usual_place(role) == is_usual_place(out->role)) {
            rival = role;
        }
    }
    CKPT_TRY(ckpt_doc_check_whole(restorer->doc, restorer->err));
    if (kind == CKPT_ROLE_EMA && out->matched == 0) /* it averages something else */
        out->role = NULL;
    if (!out->role)
        return CKPT_OK;
    if (out->missing)
        return CKPT_MISMATCHED(restorer, "%s in the file lacks %s%s", what, out->missing,
                               count - out->matched > 1 ? " and others" : "");
    if (rival)
        return CKPT_FAIL(restorer->err, CKPT_MISMATCH, restorer->doc->info.path,
                         "both '%s' and '%s' could be %s; save a copy with only one of them",
                         out->role->path, rival->path, what);
    for (size_t i = 0; i < count; i++)
        CKPT_TRY(ckpt_restore_queue(restorer, &arrays[i],
                                    ckpt_find_prefixed(&out->by_name, out->prefix, arrays[i].name),
                                    what));
    return CKPT_OK;
}

ckpt_status ckpt_restore_weights(ckpt_restorer *restorer, const ckpt_state *state)
{
    attempt chosen;
    CKPT_TRY(choose(&chosen, restorer, CKPT_ROLE_WEIGHTS, state, NULL));
    if (!chosen.role)
        return state->weight_count ? CKPT_MISMATCHED(restorer, "it holds no weights") : CKPT_OK;
    restorer->prefix = chosen.prefix;

    /* Strict, as load_state_dict is: what is left over belongs to another model. */
    ckpt_table wanted = {.arena = &restorer->doc->arena};
    for (size_t i = 0; i < state->weight_count; i++) {
        void **slot =
            ckpt_table_at(&wanted, state->weights[i].name, strlen(state->weights[i].name));
        if (!slot)
            return ckpt_doc_exhausted(restorer->doc, restorer->err);
        *slot = slot;
    }
    for (size_t i = 0; i < ckpt_value_count(chosen.role->tensors); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(chosen.role->tensors, i));
        if (name && !(ckpt_name_starts(name, chosen.prefix) &&
                      ckpt_find_prefixed(&wanted, "", name + strlen(chosen.prefix))))
            return CKPT_MISMATCHED(restorer, "the file has %s, which the model has not", name);
    }
    return CKPT_OK;
}

ckpt_status ckpt_restore_ema(const ckpt_role **out, ckpt_restorer *restorer,
                             const ckpt_state *state, const ckpt_optimizer_match *matches)
{
    attempt chosen;
    ckpt_status status = choose(&chosen, restorer, CKPT_ROLE_EMA, state, matches);
    *out = chosen.role;
    return status;
}
