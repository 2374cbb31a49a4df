/* The value graph: reading, building and walking it. */
#ifndef CKPT_PUBLIC_VALUE_H
#define CKPT_PUBLIC_VALUE_H

#include <ckpt/base.h>

CKPT_BEGIN_API

typedef enum {
    CKPT_NONE,
    CKPT_BOOL,
    CKPT_INT,
    CKPT_BIGINT, /* an integer outside int64_t */
    CKPT_FLOAT,
    CKPT_STRING,
    CKPT_BYTES,
    CKPT_LIST,
    CKPT_TUPLE,
    CKPT_SET,
    CKPT_MAP, /* ordered, with keys of any kind; includes dict subclasses */
    CKPT_TENSOR,
    CKPT_GLOBAL, /* the name of a Python class or function; never imported */
    CKPT_OBJECT, /* a recorded call and its state; never run */
} ckpt_kind;

/* NULL counts as CKPT_NONE. */
ckpt_kind ckpt_value_kind(const ckpt_value *value);
/* Items in a list, tuple or set, or entries in a map; otherwise 0. */
size_t ckpt_value_count(const ckpt_value *value);
ckpt_value *ckpt_value_item(const ckpt_value *value, size_t index);
ckpt_value *ckpt_value_key(const ckpt_value *map, size_t index);
/* A map's entry or an object's attribute, or NULL. Takes time linear in the number of entries. */
ckpt_value *ckpt_value_get(const ckpt_value *value, const char *key);

/* Each returns false, leaving `out` alone, if the value is not of the type. One-element tensors and
 * NumPy scalars count as numbers, and whole floats as integers. */
bool ckpt_value_bool(bool *out, const ckpt_value *value);
bool ckpt_value_int(int64_t *out, const ckpt_value *value);
bool ckpt_value_float(double *out, const ckpt_value *value);
/* A string, bytes or a global's dotted name, with a NUL after it; else NULL. `size` may be NULL. */
const char *ckpt_value_text(const ckpt_value *value, size_t *size);
/* The dotted name of the class or function that builds the value, or NULL for plain data. */
const char *ckpt_value_class(const ckpt_value *value);
/* One safe line in Python's notation, cut to fit. Returns the length written. */
size_t ckpt_value_format(char *out, size_t capacity, const ckpt_value *value);

/* Constructors return NULL when out of memory. The document remembers that and refuses to save, so
 * a whole tree can be built without checking each call. */
ckpt_value *ckpt_none_new(ckpt_doc *doc);
ckpt_value *ckpt_bool_new(ckpt_doc *doc, bool value);
ckpt_value *ckpt_int_new(ckpt_doc *doc, int64_t value);
ckpt_value *ckpt_float_new(ckpt_doc *doc, double value);
ckpt_value *ckpt_string_new(ckpt_doc *doc, const char *text);
ckpt_value *ckpt_list_new(ckpt_doc *doc);
ckpt_value *ckpt_tuple_new(ckpt_doc *doc);
ckpt_value *ckpt_map_new(ckpt_doc *doc);
/* The value itself if it is the document's. Otherwise a deep copy, tensor bytes included, that
 * outlives the other document. Every call that stores a value in a document does this first. */
ckpt_value *ckpt_value_adopt(ckpt_doc *doc, ckpt_value *value);
/* Adds an item to a list of the document, or to a tuple made by ckpt_tuple_new. */
bool ckpt_value_append(ckpt_doc *doc, ckpt_value *sequence, ckpt_value *item);
/* Sets a map's entry, in its old place if the key is there already. */
bool ckpt_value_set(ckpt_doc *doc, ckpt_value *map, const char *key, ckpt_value *item);

/* One step from the root to a value. The root's path is NULL. */
typedef struct ckpt_path {
    const struct ckpt_path *parent;
    const ckpt_value *key; /* a map's key or an attribute's name; NULL for the next two */
    const char *part;      /* a piece of an object, such as "(args)" */
    size_t index;          /* the position in the container */
    bool plain; /* every step so far is a list or tuple index, or a string or integer key */
} ckpt_path;

/* Writes the steps, joined by '/', as safe text cut to fit. Returns the length written. */
size_t ckpt_path_format(char *out, size_t capacity, const ckpt_path *path);

typedef enum { CKPT_WALK_INTO, CKPT_WALK_PAST, CKPT_WALK_STOP } ckpt_walk_step;
typedef ckpt_walk_step (*ckpt_visitor)(void *context, ckpt_value *value, const ckpt_path *path);

/* Visits values in order, parents first: once for each plain path, and once in all if a value has
 * none. Cycles are not followed. TorchScript's constants come after the root. `path` lasts only for
 * the call. */
ckpt_status ckpt_doc_walk(ckpt_doc *doc, ckpt_visitor visit, void *context, ckpt_error *err);

CKPT_END_API
#endif
