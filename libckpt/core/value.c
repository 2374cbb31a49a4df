/* Making values and reading them back. */
#define CKPT_ACCESSOR /* here they are compiled for other programs */
#include "core/value.h"

#include <string.h>
#include <utf8proc.h>

#include "core/doc.h"
#include "util/error.h"

static void *allocate(ckpt_doc *doc, bool aside, size_t count, size_t size)
{
    return aside ? ckpt_arena_alloc_aside(&doc->arena, count, size)
                 : ckpt_arena_alloc(&doc->arena, count, size);
}

static ckpt_value *new_value(ckpt_doc *doc, ckpt_kind kind, bool aside)
{
    if (doc->value_count == UINT32_MAX) {
        doc->arena.failed = doc->arena.over_limit = true;
        return NULL;
    }
    ckpt_value *value = allocate(doc, aside, 1, sizeof *value);
    if (value) {
        value->kind = kind;
        value->id = doc->value_count++;
    }
    return value;
}

/* Most tuples are the arguments in recipes, which walks do not enter. */
ckpt_value *ckpt_value_new(ckpt_doc *doc, ckpt_kind kind)
{
    return new_value(doc, kind, kind == CKPT_TUPLE);
}

ckpt_value *ckpt_value_new_aside(ckpt_doc *doc, ckpt_kind kind)
{
    return new_value(doc, kind, true);
}

/* Scalars never change, so the common ones are made once. */
static ckpt_value *scalar(ckpt_doc *doc, ckpt_value **cached, ckpt_kind kind, int64_t integer)
{
    if (!*cached && (*cached = ckpt_value_new(doc, kind)))
        (*cached)->integer = integer;
    return *cached;
}

ckpt_value *ckpt_none_new(ckpt_doc *doc)
{
    return scalar(doc, &doc->none, CKPT_NONE, 0);
}

ckpt_value *ckpt_bool_new(ckpt_doc *doc, bool value)
{
    return scalar(doc, &doc->bools[value], CKPT_BOOL, value);
}

ckpt_value *ckpt_int_new(ckpt_doc *doc, int64_t value)
{
    ckpt_value *fresh = NULL;
    bool small = (uint64_t)value < CKPT_COUNT_OF(doc->small_ints);
    return scalar(doc, small ? &doc->small_ints[value] : &fresh, CKPT_INT, value);
}

ckpt_value *ckpt_float_new(ckpt_doc *doc, double value)
{
    ckpt_value *made = ckpt_value_new(doc, CKPT_FLOAT);
    if (made)
        made->real = value;
    return made;
}

ckpt_value *ckpt_text_new(ckpt_doc *doc, ckpt_kind kind, const char *data, size_t size)
{
    ckpt_value *value = data ? ckpt_value_new(doc, kind) : NULL;
    if (value) {
        value->text.data = data;
        value->text.size = size;
    }
    return value;
}

ckpt_value *ckpt_string_new(ckpt_doc *doc, const char *text)
{
    size_t size = strlen(text);
    return ckpt_text_new(doc, CKPT_STRING, ckpt_arena_copy(&doc->arena, text, size), size);
}

ckpt_value *ckpt_list_new(ckpt_doc *doc)
{
    return ckpt_value_new(doc, CKPT_LIST);
}

ckpt_value *ckpt_tuple_new(ckpt_doc *doc)
{
    return ckpt_value_new(doc, CKPT_TUPLE);
}

ckpt_value *ckpt_tuple_of_integers(ckpt_doc *doc, const int64_t *integers, size_t count)
{
    ckpt_value *tuple = ckpt_tuple_new(doc);
    for (size_t i = 0; tuple && i < count; i++) {
        ckpt_value *item = ckpt_int_new(doc, integers[i]);
        if (!item || !ckpt_value_extend(doc, tuple, &item, 1))
            return NULL;
    }
    return tuple;
}

ckpt_value *ckpt_map_new(ckpt_doc *doc)
{
    return ckpt_value_new(doc, CKPT_MAP);
}

ckpt_value *ckpt_global_new(ckpt_doc *doc, const char *module, const char *attribute)
{
    ckpt_value *value = ckpt_value_new(doc, CKPT_GLOBAL);
    ckpt_global *global = ckpt_arena_alloc(&doc->arena, 1, sizeof *global);
    const char *name = ckpt_arena_print(&doc->arena, "%s.%s", module, attribute);
    if (!value || !global || !name)
        return NULL;
    *global = (ckpt_global){.name = name, .module_size = strlen(module)};
    value->global = global;
    return value;
}

ckpt_value *ckpt_object_new(ckpt_doc *doc, ckpt_call_style style, ckpt_value *callable,
                            ckpt_value *args)
{
    ckpt_value *value = ckpt_value_new(doc, CKPT_OBJECT);
    ckpt_recipe *recipe = ckpt_arena_alloc_aside(&doc->arena, 1, sizeof *recipe);
    if (!value || !recipe || !callable || !args)
        return NULL;
    *recipe = (ckpt_recipe){.callable = callable, .args = args};
    value->recipe = recipe;
    value->call_style = style;
    return value;
}

bool ckpt_value_extend(ckpt_doc *doc, ckpt_value *container, ckpt_value *const *slots, size_t count)
{
    size_t used = container->items.used;
    if (count > container->items.capacity - used) {
        size_t capacity = used + (count > used ? count : used);
        if (capacity > UINT32_MAX) {
            doc->arena.failed = doc->arena.over_limit = true;
            return false;
        }
        ckpt_value **larger =
            allocate(doc, container->kind == CKPT_TUPLE, capacity, sizeof(ckpt_value *));
        if (!larger)
            return false;
        for (size_t i = 0; i < used; i++)
            larger[i] = container->items.slots[i];
        container->items.slots = larger;
        container->items.capacity = (uint32_t)capacity;
    }
    for (size_t i = 0; i < count; i++)
        container->items.slots[used + i] = slots[i];
    container->items.used += (uint32_t)count;
    return true;
}

bool ckpt_value_append(ckpt_doc *doc, ckpt_value *sequence, ckpt_value *item)
{
    item = ckpt_value_adopt(doc, item);
    return ckpt_value_is_sequence(sequence) && item && ckpt_value_extend(doc, sequence, &item, 1);
}

bool ckpt_map_add(ckpt_doc *doc, ckpt_value *map, ckpt_value *key, ckpt_value *item)
{
    ckpt_value *entry[] = {key, item};
    return ckpt_value_is(map, CKPT_MAP) && key && item && ckpt_value_extend(doc, map, entry, 2);
}

bool ckpt_value_set(ckpt_doc *doc, ckpt_value *map, const char *key, ckpt_value *item)
{
    ckpt_value **slot = ckpt_map_slot(map, key);
    item = ckpt_value_adopt(doc, item);
    if (!slot || !item)
        return ckpt_map_add(doc, map, ckpt_string_new(doc, key), item);
    *slot = item;
    return true;
}

static bool is_string(const ckpt_value *value, const char *text, size_t size)
{
    return ckpt_value_is(value, CKPT_STRING) && value->text.size == size &&
           *value->text.data == *text && memcmp(value->text.data, text, size) == 0;
}

bool ckpt_value_equals(const ckpt_value *value, const char *text)
{
    return is_string(value, text, strlen(text));
}

ckpt_value **ckpt_map_slot(const ckpt_value *map, const char *key)
{
    if (!ckpt_value_is(map, CKPT_MAP))
        return NULL;
    size_t size = strlen(key);
    for (size_t at = map->items.used; at >= 2; at -= 2)
        if (is_string(map->items.slots[at - 2], key, size))
            return &map->items.slots[at - 1];
    return NULL;
}

ckpt_value *ckpt_value_attributes(const ckpt_value *value)
{
    ckpt_value *state = value && value->recipe ? value->recipe->state : NULL;
    /* A class with __slots__ saves a pair: its dictionary or None, and its slots. */
    if (ckpt_value_is(state, CKPT_TUPLE) && ckpt_value_count(state) == 2)
        state = ckpt_value_item(state, ckpt_value_is(ckpt_value_item(state, 0), CKPT_MAP) ? 0 : 1);
    return ckpt_value_is(state, CKPT_MAP) ? state : NULL;
}

ckpt_value *ckpt_value_get(const ckpt_value *value, const char *key)
{
    ckpt_value **slot = ckpt_map_slot(value, key);
    if (!slot && value && value->recipe)
        slot = ckpt_map_slot(ckpt_value_attributes(value), key);
    return slot ? *slot : NULL;
}

bool ckpt_value_bool(bool *out, const ckpt_value *value)
{
    if (!ckpt_value_is(value, CKPT_BOOL))
        return false;
    *out = value->integer != 0;
    return true;
}

const char *ckpt_value_text(const ckpt_value *value, size_t *size)
{
    bool global = ckpt_value_is(value, CKPT_GLOBAL);
    if (!global && !ckpt_value_is(value, CKPT_STRING) && !ckpt_value_is(value, CKPT_BYTES))
        return NULL;
    if (size)
        *size = global ? strlen(value->global->name) : value->text.size;
    return global ? value->global->name : value->text.data;
}

const char *ckpt_value_class(const ckpt_value *value)
{
    if (!value || !value->recipe)
        return NULL;
    const ckpt_value *callable = value->recipe->callable;
    return callable->kind == CKPT_GLOBAL ? callable->global->name : "(computed)";
}

bool ckpt_table_add_keys(ckpt_table *table, const ckpt_value *container)
{
    size_t count = ckpt_value_count(container), size;
    if (!ckpt_table_reserve(table, table->count + count + 1))
        return false;
    for (size_t i = 0; i < count; i++) {
        ckpt_value *key = ckpt_value_key(container, i), *item = ckpt_value_item(container, i);
        const char *name = ckpt_value_text(key ? key : item, &size);
        void **slot = name ? ckpt_table_at(table, name, size) : NULL;
        if (slot)
            *slot = item;
    }
    return true;
}

bool ckpt_is_unicode_string(const ckpt_value *value)
{
    if (!ckpt_value_string(value))
        return false;
    const uint8_t *at = (const uint8_t *)value->text.data, *end = at + value->text.size;
    for (utf8proc_ssize_t size; at < end; at += size) {
        utf8proc_int32_t code;
        size = *at < 0x80 ? 1 : utf8proc_iterate(at, end - at, &code);
        if (size < 0)
            return false;
    }
    return true;
}

bool ckpt_is_clean_string(const ckpt_value *value)
{
    return ckpt_is_unicode_string(value) && strlen(value->text.data) == value->text.size;
}
