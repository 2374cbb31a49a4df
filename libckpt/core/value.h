/* The value graph. A value's kind is what it means; its recipe is how a pickle spelled it. Writers
 * replay recipes, so classes and calls that we do not understand survive unchanged. */
#ifndef CKPT_VALUE_H
#define CKPT_VALUE_H

#include "ckpt.h"
#include "util/table.h"

/* Deeper nesting is refused. Python's own pickler stops near a few hundred levels by default. */
#define CKPT_MAX_DEPTH 2000

typedef enum {
    CKPT_CALL, /* callable(*args) */
    /* callable(storage, offset, size, stride, False, *args), from the tensor that the value is.
     * Many tensors share such a recipe, so it never changes. */
    CKPT_CALL_ON_VIEW,
    CKPT_CALL_NEW,    /* callable.__new__(callable, *args, **keywords) */
    CKPT_CALL_BARE,   /* TorchScript's enums: one argument, saved without its tuple */
    CKPT_CALL_CLASSIC /* Python 2's way with old-style classes */
} ckpt_call_style;

typedef struct {
    ckpt_value *callable, *args;
    ckpt_value *keywords; /* or NULL */
    ckpt_value *state;    /* or NULL */
} ckpt_recipe;

typedef struct {
    const char *name; /* module.attribute */
    size_t module_size;
    const struct ckpt_meaning *meaning; /* what calling it builds, or NULL if unknown */
    bool names_dtype, names_storage;    /* torch.float32; torch.FloatStorage */
    bool untyped;                       /* a storage class that counts bytes */
    bool is_gateway;                    /* harmless or not by what it is given, as getattr is */
    ckpt_dtype dtype;
} ckpt_global;

struct ckpt_value {
    uint8_t kind;       /* ckpt_kind */
    uint8_t call_style; /* of the recipe */
    /* A Python 2 `str`; a bytearray rather than bytes; a frozenset rather than a set. From msgpack:
     * a NumPy scalar rather than an array; a list that was not spelled as a map. */
    bool variant;
    uint32_t id; /* dense within the document, for side tables */
    ckpt_recipe *recipe;
    union {
        int64_t integer; /* also a bool */
        double real;
        struct {
            const char *data; /* a big integer is in little-endian two's complement */
            size_t size;
        } text;
        struct {
            ckpt_value **slots; /* a map alternates keys and values */
            uint32_t used, capacity;
        } items;
        struct ckpt_tensor *tensor;
        ckpt_global *global;
    };
};

/* A zeroed value. Like all constructors, returns NULL when out of memory. */
ckpt_value *ckpt_value_new(ckpt_doc *doc, ckpt_kind kind);
/* The same with ckpt_arena_alloc_aside. */
ckpt_value *ckpt_value_new_aside(ckpt_doc *doc, ckpt_kind kind);
/* Borrows `data`, which lasts as long as the document and has a NUL after it. */
ckpt_value *ckpt_text_new(ckpt_doc *doc, ckpt_kind kind, const char *data, size_t size);
ckpt_value *ckpt_tuple_of_integers(ckpt_doc *doc, const int64_t *integers, size_t count);
ckpt_value *ckpt_global_new(ckpt_doc *doc, const char *module, const char *attribute);
ckpt_value *ckpt_object_new(ckpt_doc *doc, ckpt_call_style style, ckpt_value *callable,
                            ckpt_value *args);

bool ckpt_value_extend(ckpt_doc *doc, ckpt_value *container, ckpt_value *const *slots,
                       size_t count);
/* Adds an entry without looking for its key. */
bool ckpt_map_add(ckpt_doc *doc, ckpt_value *map, ckpt_value *key, ckpt_value *item);
/* Where the value for a string key is kept, or NULL. The last of equal keys wins, as in Python. */
ckpt_value **ckpt_map_slot(const ckpt_value *map, const char *key);

/* These public calls are in every loop, so the library has them inline. */
#ifndef CKPT_ACCESSOR
#define CKPT_ACCESSOR extern inline __attribute__((gnu_inline, always_inline))
#endif

CKPT_ACCESSOR ckpt_kind ckpt_value_kind(const ckpt_value *value)
{
    return value ? value->kind : CKPT_NONE;
}

CKPT_ACCESSOR size_t ckpt_value_count(const ckpt_value *value)
{
    if (!value || value->kind < CKPT_LIST || value->kind > CKPT_MAP)
        return 0;
    return value->kind == CKPT_MAP ? value->items.used / 2 : value->items.used;
}

CKPT_ACCESSOR ckpt_value *ckpt_value_item(const ckpt_value *value, size_t index)
{
    if (index >= ckpt_value_count(value))
        return NULL;
    return value->items.slots[value->kind == CKPT_MAP ? 2 * index + 1 : index];
}

CKPT_ACCESSOR ckpt_value *ckpt_value_key(const ckpt_value *map, size_t index)
{
    bool present = index < ckpt_value_count(map) && map->kind == CKPT_MAP;
    return present ? map->items.slots[2 * index] : NULL;
}

static inline bool ckpt_value_is(const ckpt_value *value, ckpt_kind kind)
{
    return value && value->kind == kind;
}

static inline bool ckpt_value_is_sequence(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_LIST) || ckpt_value_is(value, CKPT_TUPLE);
}

static inline bool ckpt_value_has_items(const ckpt_value *value)
{
    return value && value->kind >= CKPT_LIST && value->kind <= CKPT_MAP;
}

/* The text of a string, or NULL for any other kind. */
static inline const char *ckpt_value_string(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_STRING) ? value->text.data : NULL;
}

bool ckpt_is_unicode_string(const ckpt_value *value);
/* Also without U+0000. */
bool ckpt_is_clean_string(const ckpt_value *value);
bool ckpt_value_equals(const ckpt_value *value, const char *text);
/* The map of an object's attributes, or NULL. */
ckpt_value *ckpt_value_attributes(const ckpt_value *value);
/* Enters a map's items under its string keys, or a list's strings under themselves. */
bool ckpt_table_add_keys(ckpt_table *table, const ckpt_value *container);

#endif
