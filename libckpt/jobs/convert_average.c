/* From an average of the weights, however it was saved, to a state dict that the model loads. */
#include <string.h>

#include "jobs/convert.h"
#include "state/roles.h"
#include "state/wrappers.h"
#include "util/error.h"
#include "util/text.h"

static bool same_shape(const ckpt_value *a, const ckpt_value *b)
{
    return ckpt_tensor_has_shape(a->tensor, b->tensor->rank, b->tensor->shape);
}

static size_t group_of(const ckpt_role *average, size_t index)
{
    const ckpt_value *key = ckpt_value_key(average->tensors, index);
    return average->optimizer ? average->optimizer->entries[key->integer].group : 0;
}

/* Sets the places of averages `first` to `end` among the parameters. They are certain only if
 * matching shapes from the front and from the back gives the same places. */
static bool place_in_order(size_t *places, const ckpt_value *averages, size_t first, size_t end,
                           const ckpt_value *parameters)
{
    size_t count = ckpt_value_count(parameters);
    for (size_t i = first, at = 0; i < end; places[i++] = at++) {
        while (at < count &&
               !same_shape(ckpt_value_item(parameters, at), ckpt_value_item(averages, i)))
            at++;
        if (at == count)
            return false;
    }
    for (size_t i = end, at = count; i-- > first;) {
        do
            at--;
        while (!same_shape(ckpt_value_item(parameters, at), ckpt_value_item(averages, i)));
        if (at != places[i])
            return false;
    }
    return true;
}

/* Each of an optimizer's groups lists its parameters in the model's order. NULL if in doubt. */
static ckpt_value *name_by_order(ckpt_doc *doc, const ckpt_role *average, const ckpt_role *weights)
{
    const ckpt_value *parameters = ckpt_weights_parameters(doc, weights);
    size_t count = ckpt_value_count(average->tensors);
    size_t *places = ckpt_arena_alloc(&doc->arena, count, sizeof *places);
    bool *taken = ckpt_arena_alloc(&doc->arena, ckpt_value_count(parameters), sizeof *taken);
    if (!places || !taken)
        return NULL;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && group_of(average, end) == group_of(average, first))
            end++;
        if (!place_in_order(places, average->tensors, first, end, parameters))
            return NULL;
    }
    ckpt_value *named = ckpt_map_new(doc);
    for (size_t i = 0; i < count; taken[places[i++]] = true) {
        if (taken[places[i]])
            return NULL;
        ckpt_map_add(doc, named, ckpt_value_key(parameters, places[i]),
                     ckpt_value_item(average->tensors, i));
    }
    return named;
}

/* AveragedModel and its like put the model below "module.", beside their counter. */
static ckpt_value *unwrap(ckpt_doc *doc, const ckpt_value *tensors)
{
    ckpt_value *unwrapped = ckpt_map_new(doc);
    for (size_t i = 0; i < ckpt_value_count(tensors); i++) {
        const char *name = ckpt_below_module(ckpt_value_string(ckpt_value_key(tensors, i)));
        ckpt_value *tensor = ckpt_value_item(tensors, i);
        if (name)
            ckpt_map_add(doc, unwrapped, ckpt_string_new(doc, name), tensor);
        else if (tensor->tensor->count != 1)
            return NULL;
    }
    return ckpt_value_count(unwrapped) > 0 ? unwrapped : NULL;
}

/* Without the prefixes that wrappers put before every name. Gives
 * the same map if there are none. */
static ckpt_value *without_wrappers(ckpt_doc *doc, ckpt_value *tensors)
{
    const char *first = ckpt_value_string(ckpt_value_key(tensors, 0));
    size_t size = first ? (size_t)(ckpt_past_wrappers(first) - first) : 0;
    ckpt_value *bare = size > 0 ? ckpt_map_new(doc) : NULL;
    for (size_t i = 0; bare && i < ckpt_value_count(tensors); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(tensors, i));
        if (!name || strncmp(name, first, size) != 0)
            return tensors;
        ckpt_map_add(doc, bare, ckpt_string_new(doc, name + size), ckpt_value_item(tensors, i));
    }
    return bare ? bare : tensors;
}

/* The weights with the averages in their places, tied names included. NULL unless each average has
 * a weight's name and shape. */
static ckpt_value *lay_over(ckpt_doc *doc, const ckpt_value *averages, const ckpt_value *weights)
{
    ckpt_table by_name = {.arena = &doc->arena};
    ckpt_views by_view = {.others.arena = &doc->arena};
    ckpt_value *result = averages ? ckpt_map_new(doc) : NULL;
    if (!result || !ckpt_value_extend(doc, result, weights->items.slots, weights->items.used))
        return NULL;
    ckpt_value **entries = result->items.slots;
    for (size_t i = 0; i < result->items.used; i += 2)
        ckpt_table_put(&by_name, ckpt_value_string(entries[i]), (void *)&entries[i + 1]);
    for (size_t i = 0; i < ckpt_value_count(averages); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(averages, i));
        ckpt_value *average = ckpt_value_item(averages, i),
                   **place =
                       name ? (ckpt_value **)ckpt_table_find(&by_name, name, strlen(name)) : NULL;
        if (!place || !same_shape(*place, average))
            return NULL;
        void **tied = ckpt_view_slot(&by_view, (*place)->tensor);
        if (tied)
            *tied = average;
        *place = average;
    }
    for (size_t i = 1; i < result->items.used; i += 2) {
        void **tied = entries[i] == weights->items.slots[i]
                          ? ckpt_view_slot(&by_view, entries[i]->tensor)
                          : NULL;
        if (tied && *tied)
            entries[i] = *tied;
    }
    return result;
}

static bool has_names(const ckpt_value *tensors)
{
    for (size_t i = 0; i < ckpt_value_count(tensors); i++)
        if (ckpt_value_key(tensors, i)->kind != CKPT_INT)
            return true;
    return false;
}

static void tell_borrowed(ckpt_converter *c, const ckpt_value *result, const ckpt_value *weights)
{
    for (size_t i = 0; i < ckpt_value_count(result); i++)
        if (ckpt_value_item(result, i) == ckpt_value_item(weights, i))
            ckpt_convert_tell(c, &(ckpt_path){.key = ckpt_value_key(result, i)}, "has no average",
                              "taken from the weights", false);
}

typedef struct {
    size_t models;             /* that the average fits */
    const ckpt_value *weights; /* of the last of them */
    ckpt_value *averages;      /* under its names */
    ckpt_value *complete;
    bool names_agree; /* among all those models */
} match;

static bool same_names(const ckpt_value *a, const ckpt_value *b)
{
    bool same = ckpt_value_count(a) == ckpt_value_count(b);
    for (size_t i = 0; same && i < ckpt_value_count(a); i++)
        same = ckpt_value_equals(ckpt_value_key(a, i), ckpt_value_key(b, i)->text.data);
    return same;
}

static bool try_model(match *m, ckpt_doc *doc, ckpt_value *averages, const ckpt_value *weights)
{
    ckpt_value *complete = lay_over(doc, averages, weights);
    if (complete)
        *m = (match){m->models + 1, weights, averages, complete,
                     m->models == 0 || (m->names_agree && same_names(m->averages, averages))};
    return complete != NULL;
}

/* Roles are sorted by kind, with the weights first. More than a few are layers, not models. */
static match find_model(ckpt_doc *doc, const ckpt_roles *roles, const ckpt_role *average,
                        ckpt_value *named)
{
    enum { MOST_MODELS = 32 };
    match m = {0};
    if (roles->count > MOST_MODELS && roles->roles[MOST_MODELS].kind == CKPT_ROLE_WEIGHTS)
        return m;
    ckpt_value *unwrapped = named ? unwrap(doc, named) : NULL;
    ckpt_value *bare = without_wrappers(doc, named);
    for (const ckpt_role *model = roles->roles; model->kind == CKPT_ROLE_WEIGHTS; model++)
        if (!try_model(&m, doc, named ? named : name_by_order(doc, average, model),
                       model->tensors) &&
            !try_model(&m, doc, unwrapped, model->tensors))
            try_model(&m, doc, bare, without_wrappers(doc, model->tensors));
    return m;
}

ckpt_status ckpt_average_as_weights(ckpt_value **out, ckpt_converter *c, const ckpt_roles *roles,
                                    const ckpt_role *average)
{
    ckpt_doc *doc = c->doc;
    ckpt_value *named = has_names(average->tensors) ? average->tensors : NULL;
    ckpt_value *unwrapped = ckpt_is_average_container(named) ? unwrap(doc, named) : NULL;
    named = unwrapped ? unwrapped : named;
    match m = find_model(doc, roles, average, named);
    CKPT_TRY(ckpt_doc_check_whole(doc, c->err));
    if (!named && !m.names_agree)
        return CKPT_FAIL(c->err, CKPT_MISMATCH, doc->info.path,
                         "the averages in %s have no names, and their order and shapes do not tell "
                         "which weights they belong to; convert without --only, and name them with "
                         "the model's code",
                         average->path);
    *out = m.names_agree ? m.averages : named;
    bool lacks_some = ckpt_value_count(*out) < ckpt_value_count(m.complete);
    if (lacks_some && m.models > 1)
        ckpt_plan_remark(c->plan, false,
                         "%s lacks some entries, and fits %zu models, so none were taken from the "
                         "weights; load it with strict=False over its model's",
                         average->path, m.models);
    if (m.models == 1 && (lacks_some || !named)) {
        tell_borrowed(c, m.complete, m.weights);
        *out = m.complete;
    }
    return CKPT_OK;
}
