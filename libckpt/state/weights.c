/* Weights as a flat map of names, and the averages that frameworks keep among them. */
#include <string.h>

#include "state/finder.h"
#include "state/wrappers.h"
#include "util/error.h"
#include "util/text.h"

enum { MAX_MODULE_DEPTH = 100, MAX_NAME = 1024 };

typedef struct {
    ckpt_doc *doc;
    ckpt_value *flat;
    uint64_t steps_left; /* shared modules could multiply without end */
    char name[MAX_NAME];
} flattener;

static bool is_script_module(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_OBJECT) &&
           ckpt_name_starts(ckpt_value_class(value), "__torch__.") && ckpt_value_attributes(value);
}

bool ckpt_is_module(const ckpt_value *value)
{
    return is_script_module(value) ||
           (ckpt_value_is(value, CKPT_OBJECT) && ckpt_value_get(value, "_parameters") &&
            ckpt_value_get(value, "_modules"));
}

static bool is_listed(const ckpt_value *names, const char *name)
{
    for (size_t i = 0; i < ckpt_value_count(names); i++)
        if (ckpt_value_equals(ckpt_value_item(names, i), name))
            return true;
    return false;
}

/* Gives the names and the order of Module.state_dict(). */
static void flatten_module(flattener *f, const ckpt_value *module, size_t prefix, int depth)
{
    const ckpt_value *tables[] = {is_script_module(module) ? ckpt_value_attributes(module)
                                                           : ckpt_value_get(module, "_parameters"),
                                  ckpt_value_get(module, "_buffers"),
                                  ckpt_value_get(module, "_modules")};
    const ckpt_value *transient = ckpt_value_get(module, "_non_persistent_buffers_set");
    for (size_t t = 0; t < 3; t++)
        for (size_t i = 0; i < ckpt_value_count(tables[t]) && f->steps_left > 0; i++) {
            f->steps_left--;
            const char *key = ckpt_value_string(ckpt_value_key(tables[t], i));
            ckpt_value *member = ckpt_value_item(tables[t], i);
            if (!key || prefix + strlen(key) + 2 > MAX_NAME || is_listed(transient, key))
                continue;
            char *end = stpcpy(f->name + prefix, key);
            if (member->kind == CKPT_TENSOR) {
                ckpt_map_add(f->doc, f->flat, ckpt_string_new(f->doc, f->name), member);
            } else if (ckpt_is_module(member) && depth < MAX_MODULE_DEPTH) {
                *end = '.';
                flatten_module(f, member, (size_t)(end + 1 - f->name), depth + 1);
            }
        }
}

static bool is_flat(const ckpt_value *map)
{
    for (size_t i = 0; i < map->items.used; i += 2)
        if (map->items.slots[i]->kind != CKPT_STRING ||
            map->items.slots[i + 1]->kind != CKPT_TENSOR)
            return false;
    return true;
}

ckpt_value *ckpt_weights_flatten(ckpt_doc *doc, ckpt_value *value)
{
    if (ckpt_is_module(value)) {
        flattener f = {
            .doc = doc, .flat = ckpt_map_new(doc), .steps_left = 4 * (uint64_t)doc->value_count};
        flatten_module(&f, value, 0, 0);
        return f.flat;
    }
    if (!ckpt_value_has_items(value))
        return NULL;
    if (value->kind == CKPT_MAP && is_flat(value))
        return value;
    ckpt_value *flat = ckpt_map_new(doc);
    for (size_t i = 0; i < ckpt_value_count(value); i++) {
        ckpt_value *key = ckpt_value_key(value, i), *item = ckpt_value_item(value, i);
        /* A quantized layer keeps its weight and bias in a tuple. */
        bool packed = item->kind == CKPT_TUPLE && ckpt_value_string(key) &&
                      ckpt_name_ends(key->text.data, "_packed_params");
        if (item->kind == CKPT_TENSOR)
            ckpt_map_add(doc, flat, key ? key : ckpt_int_new(doc, (int64_t)i), item);
        for (size_t part = 0; packed && part < item->items.used; part++) {
            const char *name = ckpt_arena_print(&doc->arena, "%s.%zu", key->text.data, part);
            if (name && item->items.slots[part]->kind == CKPT_TENSOR)
                ckpt_map_add(doc, flat, ckpt_text_new(doc, CKPT_STRING, name, strlen(name)),
                             item->items.slots[part]);
        }
    }
    return flat;
}

bool ckpt_name_says_average(const char *name)
{
    bool says =
        (strstr(name, "EMA") && strpbrk(name, "abcdefghijklmnopqrstuvwxyz")) || /* netGEMA */
        ckpt_name_has_any_word(
            name, CKPT_NAMES("ema", "emas", "swa", "avg", "average", "averaged", "shadow"));
    return says && !ckpt_name_has_any_word(name, CKPT_NAMES("no", "non", "without", "wo"));
}

bool ckpt_is_average_container(const ckpt_value *map)
{
    return ckpt_value_tensor(ckpt_value_get(map, "n_averaged")) ||
           (ckpt_value_equals(ckpt_value_key(map, 0), "steps") &&
            ckpt_below_module(ckpt_value_string(ckpt_value_key(map, 1))));
}

int64_t ckpt_average_updates(const ckpt_value *map)
{
    return CKPT_COUNTER(map, "n_averaged", "num_updates", "updates", "optimization_step", "steps",
                        "step");
}

/* Where the second segment of a dotted name starts, or its end. */
static const char *after_first_segment(const char *name)
{
    return name + strcspn(name, ".");
}

static bool is_averaged_entry(const ckpt_value *key)
{
    return ckpt_value_string(key) && ckpt_name_has_word(key->text.data, "ema");
}

/* Frameworks name a weight's average by adding "ema" and "module.", and by changing or dropping the
 * separators. This undoes all that, on both sides. */
static size_t skeleton(char *out, const char *name, bool averaged)
{
    size_t size = 0;
    while (*name && size < MAX_NAME) {
        if (averaged && strncasecmp(name, "ema", 3) == 0) {
            averaged = false;
            name += 3;
        } else if (ckpt_below_module(name)) {
            name = ckpt_below_module(name);
        } else if (*name == '.' || *name == '_') {
            name++;
        } else {
            out[size++] = *name++;
        }
    }
    return size;
}

/* Indexes the slots of the entries that are not averages: by whole name, and without the first
 * segment. */
static void index_weights(ckpt_table *tables, ckpt_doc *doc, const ckpt_value *flat)
{
    char text[MAX_NAME];
    for (size_t i = 0; i < flat->items.used; i += 2) {
        const char *name = ckpt_value_string(flat->items.slots[i]);
        for (int tail = 0; tail < 2 && name && !is_averaged_entry(flat->items.slots[i]); tail++) {
            size_t size = skeleton(text, tail ? after_first_segment(name) : name, false);
            const char *key = size ? ckpt_arena_copy(&doc->arena, text, size) : NULL;
            void **slot = key ? ckpt_table_at(&tables[tail], key, size) : NULL;
            if (slot) /* a name that fits two weights fits none */
                *slot = *slot ? (void *)tables : (void *)&flat->items.slots[i];
        }
    }
}

/* The key of the weight that an entry averages, or NULL. */
static ckpt_value *counterpart(const ckpt_table *tables, const char *name,
                               const ckpt_tensor *tensor)
{
    char text[MAX_NAME];
    for (int attempt = 0; attempt < 3; attempt++) {
        size_t size = attempt == 0 ? skeleton(text, name, true)
                                   : skeleton(text, after_first_segment(name), false);
        void *found = ckpt_table_find(&tables[attempt == 2], text, size);
        ckpt_value **entry = found == tables ? NULL : (ckpt_value **)found;
        if (entry && ckpt_tensor_has_shape(entry[1]->tensor, tensor->rank, tensor->shape))
            return entry[0];
    }
    return NULL;
}

/* Layers can be called "ema" too, so the entries must mostly mirror other entries. */
static bool split_average(ckpt_doc *doc, const ckpt_value *flat, ckpt_role *weights,
                          ckpt_role *average)
{
    size_t candidates = 0;
    for (size_t i = 0; i < ckpt_value_count(flat); i++)
        candidates += is_averaged_entry(ckpt_value_key(flat, i));
    if (candidates == 0)
        return false;
    ckpt_table tables[2] = {{.arena = &doc->arena}, {.arena = &doc->arena}};
    index_weights(tables, doc, flat);
    ckpt_value *own = ckpt_map_new(doc), *averaged = ckpt_map_new(doc);
    for (size_t i = 0; i < ckpt_value_count(flat); i++) {
        ckpt_value *key = ckpt_value_key(flat, i), *item = ckpt_value_item(flat, i);
        bool candidate = is_averaged_entry(key);
        ckpt_value *twin = candidate ? counterpart(tables, key->text.data, item->tensor) : NULL;
        if (twin || !candidate || item->tensor->count > 1)
            ckpt_map_add(doc, twin ? averaged : own, twin ? twin : key, item);
        else if (ckpt_name_ends(key->text.data, "num_updates") ||
                 ckpt_name_ends(key->text.data, "steps") ||
                 ckpt_name_ends(key->text.data, "n_averaged"))
            ckpt_value_int(&average->updates, item);
    }
    size_t matched = ckpt_value_count(averaged);
    bool all_mirror = matched >= 2 && matched + 2 >= candidates; /* but for a counter and a decay */
    if (2 * matched <= candidates - (average->updates >= 0) ||
        (!all_mirror && 20 * matched < ckpt_value_count(own)))
        return false;
    weights->tensors = own;
    average->tensors = averaged;
    return true;
}

ckpt_role *ckpt_weights_add(ckpt_finder *finder, const ckpt_role *role)
{
    ckpt_role weights = *role, average = *role;
    average.updates = -1;
    bool split = split_average(finder->doc, role->tensors, &weights, &average);
    ckpt_role *added = NULL;
    /* The role that was asked for is added last, so that its address holds. */
    for (int last = !split; last < 2; last++) {
        bool is_average = last == (role->kind == CKPT_ROLE_EMA);
        added = ckpt_role_add(finder, is_average ? CKPT_ROLE_EMA : CKPT_ROLE_WEIGHTS, role->value,
                              role->path, role->name);
        added->tensors = is_average ? average.tensors : weights.tensors;
        if (is_average) {
            added->updates =
                split && average.updates >= 0 ? average.updates : ckpt_average_updates(role->value);
            added->remark = split ? "kept among the weights, under names with \"ema\"" : NULL;
        }
    }
    return added;
}

/* A state dict does not say which entries are buffers, so go by the ones that PyTorch itself adds.
 */
static bool looks_like_buffer(const ckpt_value *key, const ckpt_tensor *tensor)
{
    const char *name = ckpt_value_string(key);
    return tensor->dtype == CKPT_INT64 || tensor->dtype == CKPT_BOOL8 ||
           (name && (ckpt_name_ends(name, "running_mean") || ckpt_name_ends(name, "running_var")));
}

/* Whether an earlier call saw the same elements. */
static bool is_tied(ckpt_table *seen, ckpt_tensor *tensor)
{
    if (!tensor->storage)
        return false;
    const uint64_t place[] = {tensor->storage->index, (uint64_t)tensor->offset, tensor->count};
    const char *key = ckpt_arena_copy(seen->arena, place, sizeof place);
    void **first = key ? ckpt_table_at(seen, key, sizeof place) : NULL;
    if (first && !*first) {
        *first = tensor;
        return false;
    }
    return first && ckpt_tensor_same_view(*first, tensor);
}

/* Tensors whose storages come one after another share none. */
static bool may_have_ties(const ckpt_value *flat)
{
    int64_t previous = -1;
    for (size_t i = 0; i < ckpt_value_count(flat); i++) {
        const ckpt_storage *storage = ckpt_value_item(flat, i)->tensor->storage;
        if (storage && storage->index <= previous)
            return true;
        previous = storage ? storage->index : previous;
    }
    return false;
}

/* Adds the parameters to `parameters`, unless that is NULL, and counts both kinds into `role`. */
static void sort_out(ckpt_doc *doc, ckpt_role *role, ckpt_value *parameters)
{
    size_t count = ckpt_value_count(role->tensors);
    ckpt_arena scratch = {0};
    ckpt_table seen = {.arena = &scratch};
    bool with_ties = may_have_ties(role->tensors) && ckpt_table_reserve(&seen, count);
    bool marked = false; /* a pickled module does say */
    for (size_t i = 0; i < count && ckpt_is_module(role->value); i++)
        marked |= ckpt_value_item(role->tensors, i)->tensor->parameter;
    for (size_t i = 0; i < count; i++) {
        ckpt_value *key = ckpt_value_key(role->tensors, i),
                   *value = ckpt_value_item(role->tensors, i);
        bool buffer = marked ? !value->tensor->parameter : looks_like_buffer(key, value->tensor);
        if (with_ties && is_tied(&seen, value->tensor))
            continue;
        *(buffer ? &role->buffers : &role->parameters) += value->tensor->count;
        if (parameters && !buffer)
            ckpt_map_add(doc, parameters, key, value);
    }
    doc->arena.failed |= scratch.failed;
    ckpt_arena_free(&scratch);
}

void ckpt_weights_count(ckpt_doc *doc, ckpt_role *role)
{
    sort_out(doc, role, NULL);
}

ckpt_value *ckpt_weights_parameters(ckpt_doc *doc, const ckpt_role *role)
{
    ckpt_role copy = *role;
    ckpt_value *parameters = ckpt_map_new(doc);
    sort_out(doc, &copy, parameters);
    return parameters;
}
