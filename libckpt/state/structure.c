/* The search by structure, for whatever no layout has claimed. */
#include <ctype.h>
#include <string.h>

#include "core/walk.h"
#include "state/finder.h"
#include "util/error.h"
#include "util/text.h"

typedef struct {
    ckpt_finder *finder;
    const ckpt_value *average_holder;                     /* the latest map whose key says EMA */
    const ckpt_value *optimizer_state, *optimizer_groups; /* of the latest optimizer */
} search;

static bool has_scheduler_state(const ckpt_value *value)
{
    if (ckpt_value_get(value, "last_epoch"))
        return ckpt_value_get(value, "base_lrs") || ckpt_value_get(value, "_step_count") ||
               ckpt_value_get(value, "_last_lr") || ckpt_value_get(value, "num_bad_epochs");
    /* MMEngine's and timm's have base values; a chain has only its members. */
    return ckpt_value_get(value, "base_values") || ckpt_value_get(value, "_schedulers") ||
           (ckpt_value_get(value, "last_step") && ckpt_value_get(value, "_global_step"));
}

bool ckpt_is_scheduler(const ckpt_value *value)
{
    return has_scheduler_state(value) && !ckpt_value_get(value, "model") &&
           !ckpt_value_get(value, "state_dict") &&
           !ckpt_value_is(ckpt_value_get(value, "optimizer"), CKPT_MAP);
}

static bool holds_containers(const ckpt_value *map)
{
    for (size_t i = 0; i < ckpt_value_count(map); i++)
        if (ckpt_value_is(ckpt_value_item(map, i), CKPT_MAP) ||
            ckpt_value_is(ckpt_value_item(map, i), CKPT_OBJECT))
            return true;
    return false;
}

static bool is_named_scheduler(const ckpt_value *value, const char *name)
{
    return value->kind == CKPT_MAP && value->items.used > 0 &&
           ckpt_name_has_any_word(name, CKPT_NAMES("scheduler", "sched")) &&
           !holds_containers(value) && !ckpt_value_has_items(ckpt_value_item(value, 0));
}

static bool is_scaler(const ckpt_value *value, const char *name)
{
    if (ckpt_value_get(value, "_growth_tracker") || ckpt_value_get(value, "loss_scaler0") ||
        ckpt_value_get(value, "cur_scale"))
        return true;
    /* A disabled one saves an empty map. Other things called "scaler" normalise data. */
    return value->kind == CKPT_MAP && value->items.used == 0 &&
           (ckpt_name_has_word(name, "scaler") || strcmp(name, "MixedPrecision") == 0);
}

bool ckpt_is_rng_tensor(const ckpt_tensor *tensor)
{
    return tensor && tensor->dtype == CKPT_UINT8 && tensor->rank == 1 &&
           (tensor->count == CKPT_CPU_RNG_BYTES || tensor->count == CKPT_CUDA_RNG_BYTES ||
            tensor->count == CKPT_OLD_CUDA_RNG_BYTES);
}

bool ckpt_is_rng(const ckpt_value *value, const char *name)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (ckpt_is_rng_tensor(tensor) && tensor->count == CKPT_CPU_RNG_BYTES)
        return true;
    if (value->kind == CKPT_OBJECT && strcmp(ckpt_value_class(value), "torch._C.Generator") == 0)
        return true;
    if (ckpt_value_is(ckpt_value_get(value, "python"), CKPT_TUPLE) &&
        ckpt_value_get(value, "numpy"))
        return true;
    bool named = ckpt_name_has_any_word(name, CKPT_NAMES("rng", "rngs", "prng")) ||
                 (ckpt_name_has_word(name, "random") && strcasestr(name, "state")) ||
                 ckpt_name_ends(name, "manual_seed") || ckpt_name_ends(name, "random_seed");
    if (ckpt_is_rng_tensor(tensor))
        named = named || strcasestr(name, "state") || strcasestr(name, "seed") ||
                strcasestr(name, "cuda") || strcasestr(name, "generator");
    return named && value->kind >= CKPT_BYTES && !ckpt_is_module(value) &&
           !ckpt_value_get(value, "_metadata");
}

static bool is_config(const ckpt_value *value, const char *name)
{
    if (value->kind == CKPT_OBJECT && strcmp(ckpt_value_class(value), "argparse.Namespace") == 0)
        return true;
    return value->kind != CKPT_NONE &&
           ckpt_name_among(name, CKPT_NAMES("args", "config", "cfg", "hparams", "hyper_parameters",
                                            "model_args", "train_args"));
}

/* "fc.weight" and "tables.0" are; a score called "mAP@0.5" is not. */
static bool is_named_like_weight(const ckpt_value *key)
{
    const char *name = ckpt_value_string(key), *dot = name ? strrchr(name, '.') : NULL;
    if (dot)
        return !(dot > name && isdigit((uint8_t)dot[-1]) && isdigit((uint8_t)dot[1])) ||
               dot != strchr(name, '.');
    return name && ckpt_name_among(name, CKPT_NAMES("weight", "bias"));
}

/* The weights directly in a map, or NULL. `whole` tells if the map holds nothing else of interest.
 */
static ckpt_value *weights_in(bool *whole, ckpt_doc *doc, ckpt_value *map)
{
    size_t count = ckpt_value_count(map), arrays = 0, named = 0, others = 0;
    bool has_versions = ckpt_map_slot(ckpt_value_attributes(map), "_metadata") != NULL;
    for (size_t i = 0; i < count; i++) {
        const ckpt_value *key = ckpt_value_key(map, i), *item = ckpt_value_item(map, i);
        bool weight_name = is_named_like_weight(key);
        named += item->kind == CKPT_TENSOR && weight_name;
        arrays += item->kind == CKPT_TENSOR && item->tensor->rank > 0 && key->kind == CKPT_STRING;
        others += !weight_name && item->kind != CKPT_TENSOR && item->kind >= CKPT_LIST;
        others += !weight_name && !has_versions &&
                  ckpt_is_rng(item, ckpt_value_string(key) ? key->text.data : "");
    }
    *whole = others == 0 && (named > 0 || has_versions || 2 * arrays > count);
    if (*whole)
        return ckpt_weights_flatten(doc, map);
    if (named == 0)
        return NULL;
    ckpt_value *loose = ckpt_map_new(doc);
    for (size_t i = 0; i < count; i++)
        if (ckpt_value_item(map, i)->kind == CKPT_TENSOR &&
            is_named_like_weight(ckpt_value_key(map, i)))
            ckpt_map_add(doc, loose, ckpt_value_key(map, i), ckpt_value_item(map, i));
    return loose;
}

static bool path_says_average(const ckpt_path *path)
{
    while (path && !ckpt_name_says_average(ckpt_path_name(path)))
        path = path->parent;
    return path != NULL;
}

static ckpt_walk_step add_weights(search *s, ckpt_value *value, const ckpt_path *path)
{
    ckpt_doc *doc = s->finder->doc;
    bool whole = true;
    ckpt_role role = {.value = value};
    if (value->kind == CKPT_MAP)
        role.tensors = weights_in(&whole, doc, value);
    else if (ckpt_is_module(value) ||
             (ckpt_value_is_sequence(value) && ckpt_name_says_average(ckpt_path_name(path)) &&
              ckpt_value_tensor(ckpt_value_item(value, 0))))
        role.tensors = ckpt_weights_flatten(doc, value);
    if (ckpt_value_count(role.tensors) == 0)
        return ckpt_is_module(value) ? CKPT_WALK_PAST : CKPT_WALK_INTO;

    bool held = path_says_average(path);
    role.kind =
        held || ckpt_value_get(role.tensors, "n_averaged") ? CKPT_ROLE_EMA : CKPT_ROLE_WEIGHTS;
    role.path = ckpt_path_copy(doc, path);
    role.name = role.path ? basename(role.path) : NULL;
    ckpt_role *added = ckpt_weights_add(s->finder, &role);
    if (held && added->updates < 0)
        added->updates = ckpt_average_updates(s->average_holder);
    if (held && added->updates < 0)
        added->updates = CKPT_COUNTER(doc->root, "ema_updates", "ema_step", "updates");
    return whole ? CKPT_WALK_PAST : CKPT_WALK_INTO;
}

static ckpt_walk_step claim(search *s, ckpt_role_kind kind, ckpt_value *value,
                            const ckpt_path *path)
{
    ckpt_role_add_at(s->finder, kind, value, path);
    return CKPT_WALK_PAST;
}

static ckpt_walk_step visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    search *s = context;
    const char *name = ckpt_path_name(path);
    if (value->kind < CKPT_STRING || value == s->optimizer_state || value == s->optimizer_groups)
        return CKPT_WALK_PAST;
    if (ckpt_is_optimizer(value)) { /* found already, but MMEngine keeps its scaler in one */
        s->optimizer_state = ckpt_value_get(value, "state");
        s->optimizer_groups = ckpt_value_get(value, "param_groups");
        return CKPT_WALK_INTO;
    }
    if (ckpt_is_claimed(s->finder, value) || strcmp(name, "_metadata") == 0)
        return CKPT_WALK_PAST;
    if (ckpt_is_scheduler(value) || is_named_scheduler(value, name))
        return claim(s, CKPT_ROLE_SCHEDULER, value, path);
    if (is_scaler(value, name))
        return claim(s, CKPT_ROLE_SCALER, value, path);
    if (ckpt_is_rng(value, name))
        return claim(s, CKPT_ROLE_RNG, value, path);
    if (path && path->parent &&
        ckpt_name_among(ckpt_path_name(path->parent),
                        CKPT_NAMES("callbacks", "hooks", "callback_states", "hook_states")))
        return claim(s, CKPT_ROLE_HOOK, value, path);
    if (is_config(value, name))
        return claim(s, CKPT_ROLE_CONFIG, value, path);
    if (value->kind == CKPT_MAP && ckpt_name_says_average(name))
        s->average_holder = value;
    return add_weights(s, value, path);
}

static bool is_certain_model(const ckpt_role *role)
{
    bool certain = ckpt_is_module(role->value) || ckpt_value_get(role->value, "_metadata") ||
                   strcasestr(role->path, "model") || strcasestr(role->path, "state_dict");
    for (size_t i = 0; i < ckpt_value_count(role->tensors) && !certain; i++)
        certain = is_named_like_weight(ckpt_value_key(role->tensors, i));
    return certain;
}

/* Whether its first tensor with dimensions has the shape of some weight. */
static bool mirrors_weights(const ckpt_finder *finder, const ckpt_role *average)
{
    const ckpt_tensor *first = NULL;
    for (size_t i = 0; i < ckpt_value_count(average->tensors) && (!first || first->rank == 0); i++)
        first = ckpt_value_item(average->tensors, i)->tensor;
    for (const ckpt_role *role = finder->list;
         first && first->rank > 0 && role < finder->list + finder->found->count; role++)
        for (size_t i = 0; role->kind == CKPT_ROLE_WEIGHTS && i < ckpt_value_count(role->tensors);
             i++)
            if (ckpt_tensor_has_shape(ckpt_value_item(role->tensors, i)->tensor, first->rank,
                                      first->shape))
                return true;
    return false;
}

static bool is_doubtful(const ckpt_finder *finder, const ckpt_role *role)
{
    if (!role->tensors || role->optimizer || is_certain_model(role))
        return false;
    return role->kind == CKPT_ROLE_WEIGHTS || !mirrors_weights(finder, role);
}

/* Beside a real model, a map of tensors without a weight's names is something else, such as the
 * mean and deviation of the data, or an average of the loss. */
static void drop_doubtful_weights(ckpt_finder *finder)
{
    bool any_certain = false;
    for (size_t i = 0; i < finder->found->count; i++)
        any_certain |=
            finder->list[i].kind == CKPT_ROLE_WEIGHTS && is_certain_model(&finder->list[i]);
    for (size_t i = 0; i < finder->found->count && any_certain; i++)
        if (is_doubtful(finder, &finder->list[i]))
            finder->list[i].value = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < finder->found->count; i++)
        if (finder->list[i].value)
            finder->list[kept++] = finder->list[i];
    finder->found->count = kept;
}

static void find_counter(int64_t *out, ckpt_finder *finder, const char *const *keys)
{
    static const char *const places[] = {
        "",        "meta",          "progress",    "state", "train_state", "training_state",
        "trainer", "trainer_state", "extra_state", "infos"};
    ckpt_value *root = finder->doc->root;
    for (size_t i = 0; i < CKPT_COUNT_OF(places) && *out < 0; i++) {
        const ckpt_value *map = i ? ckpt_value_get(root, places[i]) : root;
        for (const char *const *key = keys; map && *key && *out < 0; key++) {
            ckpt_value *counter = ckpt_value_get(map, *key);
            *out = counter ? CKPT_COUNTER(map, *key) : -1;
            if (*out >= 0 && counter->kind == CKPT_TENSOR && !ckpt_is_claimed(finder, map))
                ckpt_role_add(finder, CKPT_ROLE_PROGRESS, counter,
                              ckpt_path_below(finder->doc, places[i], "%s", *key), *key);
        }
    }
}

ckpt_status ckpt_find_by_structure(ckpt_finder *finder, ckpt_error *err)
{
    CKPT_TRY(ckpt_walk(finder->doc, finder->doc->root, CKPT_WALK_ONCE, visit,
                       &(search){.finder = finder}, err));
    drop_doubtful_weights(finder);
    for (size_t i = 0; i < finder->found->count; i++)
        if (finder->list[i].kind == CKPT_ROLE_SCHEDULER)
            finder->list[i].updates =
                CKPT_COUNTER(finder->list[i].value, "last_epoch", "last_step");
    find_counter(&finder->found->epoch, finder, CKPT_NAMES("epoch", "current_epoch", "cur_epoch"));
    find_counter(&finder->found->step, finder,
                 CKPT_NAMES("global_step", "global_steps", "step", "iter", "iteration", "iter_num",
                            "current_iter", "n_iter", "num_updates", "steps"));
    return CKPT_OK;
}
