/* What each kind of object becomes. Values survive; types and code do not. */
#include "rules/plain.h"

#include <string.h>
#include <utf8proc.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "formats/pickle/meanings.h"
#include "rules/globals.h"
#include "scan/derive.h"
#include "util/bytes.h"
#include "util/text.h"

static ckpt_value *with_items(ckpt_doc *doc, ckpt_kind kind, const ckpt_value *source)
{
    ckpt_value *copy = ckpt_value_new(doc, kind);
    if (copy && ckpt_value_has_items(source))
        ckpt_value_extend(doc, copy, source->items.slots, source->items.used);
    return copy;
}

/* A new map with the entries of a map, or the attributes of an object. */
static ckpt_value *plain_map(ckpt_doc *doc, const ckpt_value *value)
{
    return with_items(doc, CKPT_MAP,
                      ckpt_value_is(value, CKPT_MAP) ? value : ckpt_value_attributes(value));
}

ckpt_value *ckpt_plain_tensor(ckpt_doc *doc, const ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    if (!ckpt_tensor_has_data(tensor))
        return NULL;
    if (!tensor->storage || tensor->extras || tensor->storage->host_only)
        return ckpt_tensor_derive(doc, tensor, tensor->dtype);
    ckpt_tensor view = {.storage = tensor->storage,
                        .shape = tensor->shape,
                        .strides = tensor->strides,
                        .offset = tensor->offset,
                        .dtype = tensor->dtype,
                        .rank = tensor->rank};
    ckpt_value *plain = ckpt_value_new(doc, CKPT_NONE);
    ckpt_error ignored;
    return ckpt_tensor_init(doc, plain, &view, &ignored) == CKPT_OK ? plain : NULL;
}

ckpt_value *ckpt_plain_state_dict(ckpt_doc *doc, const ckpt_value *tensors)
{
    ckpt_value *map = ckpt_object_new(
        doc, CKPT_CALL, ckpt_global_new(doc, "collections", "OrderedDict"), ckpt_tuple_new(doc));
    if (map)
        map->kind = CKPT_MAP;
    for (size_t i = 0; i < ckpt_value_count(tensors); i++) {
        ckpt_value *item = ckpt_value_item(tensors, i);
        bool detachable = item->kind == CKPT_TENSOR && item->tensor->form == CKPT_TENSOR_DENSE &&
                          !item->tensor->extras;
        ckpt_map_add(doc, map, ckpt_value_key(tensors, i),
                     detachable ? ckpt_plain_tensor(doc, item) : item);
    }
    return map;
}

ckpt_value *ckpt_plain_optimizer(ckpt_doc *doc, const ckpt_role *role)
{
    const ckpt_optimizer *optimizer = role->optimizer;
    bool pickled = role->value->kind == CKPT_OBJECT;
    ckpt_value *result = plain_map(doc, pickled ? NULL : role->value), *state = ckpt_map_new(doc),
               *groups = ckpt_list_new(doc);
    for (size_t g = 0, next = 0; g < ckpt_value_count(optimizer->groups); g++) {
        ckpt_value *group = plain_map(doc, ckpt_value_item(optimizer->groups, g)),
                   *positions = ckpt_list_new(doc);
        for (; next < optimizer->entry_count && optimizer->entries[next].group == g; next++) {
            ckpt_value *position = ckpt_int_new(doc, (int64_t)next);
            ckpt_value_append(doc, positions, position);
            if (ckpt_value_count(optimizer->entries[next].slots) > 0)
                ckpt_map_add(doc, state, position, optimizer->entries[next].slots);
        }
        if (pickled)
            ckpt_value_set(doc, group, "params", positions);
        ckpt_value_append(doc, groups, group);
    }
    if (pickled)
        ckpt_value_set(doc, result, "state", state);
    ckpt_value_set(doc, result, "param_groups", groups);
    return result;
}

static ckpt_value *plain_numpy(const char **description, ckpt_doc *doc, const ckpt_value *value)
{
    ckpt_dtype_class class = ckpt_dtype_classify(value->tensor->dtype);
    bool scalar = ckpt_name_ends(ckpt_value_class(value), ".scalar");
    int64_t integer;
    double real;
    *description = "a Python number";
    if (scalar && class != CKPT_CLASS_FLOAT && ckpt_value_int(&integer, value))
        return value->tensor->dtype == CKPT_BOOL8 ? ckpt_bool_new(doc, integer != 0)
                                                  : ckpt_int_new(doc, integer);
    if (scalar && class == CKPT_CLASS_FLOAT && ckpt_value_float(&real, value))
        return ckpt_float_new(doc, real);
    *description = "a tensor";
    return ckpt_plain_tensor(doc, value);
}

/* NumPy's text is UTF-32, padded with zeros to the width in its dtype's state. */
static ckpt_value *plain_texts(ckpt_doc *doc, const ckpt_value *dtype, const ckpt_value *bytes)
{
    const char *code =
        ckpt_value_is(dtype, CKPT_OBJECT) ? ckpt_value_string(ckpt_argument(dtype, 0)) : NULL;
    int64_t width;
    if (!code || *code != 'U' || !ckpt_value_is(bytes, CKPT_BYTES) ||
        !ckpt_value_equals(ckpt_value_item(dtype->recipe->state, 1), "<") ||
        !ckpt_value_int(&width, ckpt_value_item(dtype->recipe->state, 5)) || width < 4)
        return NULL;
    ckpt_value *list = ckpt_list_new(doc);
    for (size_t start = 0; (uint64_t)width <= bytes->text.size - start; start += (size_t)width) {
        uint8_t *text = ckpt_arena_alloc(&doc->arena, (size_t)width + 1, 1), *end = text;
        for (size_t at = 0; text && at + 4 <= (size_t)width; at += 4) {
            utf8proc_int32_t character =
                (utf8proc_int32_t)ckpt_load_le((const uint8_t *)bytes->text.data + start + at, 4);
            end += character ? utf8proc_encode_char(character, end) : 0;
        }
        ckpt_value_append(
            doc, list, ckpt_text_new(doc, CKPT_STRING, (const char *)text, (size_t)(end - text)));
    }
    return list;
}

/* Nested lists of the given shape, from row-major items. */
static ckpt_value *reshaped(ckpt_doc *doc, ckpt_value *items, const ckpt_value *shape)
{
    for (size_t dimension = ckpt_value_count(shape); dimension > 1; dimension--) {
        int64_t length;
        if (!ckpt_value_int(&length, ckpt_value_item(shape, dimension - 1)) || length <= 0 ||
            dimension > CKPT_MAX_RANK)
            break;
        ckpt_value *rows = ckpt_list_new(doc), *row = NULL;
        for (size_t i = 0; i < ckpt_value_count(items); i++) {
            if (i % (uint64_t)length == 0)
                ckpt_value_append(doc, rows, row = ckpt_list_new(doc));
            ckpt_value_append(doc, row, ckpt_value_item(items, i));
        }
        items = rows;
    }
    return items;
}

/* Dtypes, and arrays of text or objects. NULL for other arrays, which keep their whole state. */
static ckpt_value *plain_numpy_object(ckpt_doc *doc, const ckpt_value *object, const char *class)
{
    const ckpt_value *state = object->recipe->state;
    if (strcmp(class, "numpy.dtype") == 0)
        return ckpt_argument(object, 0);
    if (ckpt_name_ends(class, ".scalar"))
        return ckpt_value_item(plain_texts(doc, ckpt_argument(object, 0), ckpt_argument(object, 1)),
                               0);
    bool buffered = ckpt_name_ends(class, "._frombuffer"), fortran = false;
    if (!buffered && !ckpt_name_ends(class, "._reconstruct"))
        return NULL;
    ckpt_value *data = buffered ? ckpt_argument(object, 0) : ckpt_value_item(state, 4);
    const ckpt_value *shape = buffered ? ckpt_argument(object, 2) : ckpt_value_item(state, 1);
    if (ckpt_value_is(data, CKPT_LIST))
        return reshaped(doc, data, shape);
    ckpt_value_bool(&fortran, ckpt_value_item(state, 3));
    if (ckpt_value_count(shape) > 1 &&
        (buffered ? !ckpt_value_equals(ckpt_argument(object, 3), "C") : fortran))
        return NULL;
    ckpt_value *texts =
        plain_texts(doc, buffered ? ckpt_argument(object, 1) : ckpt_value_item(state, 2), data);
    return texts ? reshaped(doc, texts, shape) : NULL;
}

static ckpt_value *plain_path(ckpt_doc *doc, const ckpt_value *object, const char *class)
{
    const char *separator = strstr(class, "Windows") ? "\\" : "/", *path = "";
    for (size_t i = 0; i < ckpt_value_count(object->recipe->args) && i < 1000 && path; i++) {
        const char *part = ckpt_value_string(ckpt_argument(object, i));
        path = ckpt_arena_print(&doc->arena, "%s%s%s", path,
                                !*path || ckpt_name_ends(path, separator) ? "" : separator,
                                part ? part : "");
    }
    return path ? ckpt_string_new(doc, *path ? path : ".") : NULL;
}

static const ckpt_role *role_of(const ckpt_checker *c, const ckpt_value *value, ckpt_role_kind kind)
{
    CKPT_EACH_ROLE (role, c, kind) {
        if (role->value == value)
            return role;
    }
    return NULL;
}

static ckpt_value *without(ckpt_doc *doc, const ckpt_value *object, const char *unwanted)
{
    const ckpt_value *attributes = ckpt_value_attributes(object);
    ckpt_value *map = ckpt_map_new(doc);
    for (size_t i = 0; i < ckpt_value_count(attributes); i++)
        if (!ckpt_value_equals(ckpt_value_key(attributes, i), unwanted))
            ckpt_map_add(doc, map, ckpt_value_key(attributes, i), ckpt_value_item(attributes, i));
    return map;
}

typedef struct {
    ckpt_doc *doc;
    ckpt_table listed; /* tensors of the state dict, by id */
    ckpt_value *others;
} gleaner;

static ckpt_walk_step glean(void *context, ckpt_value *value, const ckpt_path *path)
{
    gleaner *g = context;
    bool wanted = value->kind == CKPT_TENSOR && ckpt_tensor_has_data(value->tensor) &&
                  !ckpt_table_find(&g->listed, &value->id, sizeof value->id);
    const char *name = wanted ? ckpt_path_copy(g->doc, path) : NULL;
    if (name)
        ckpt_map_add(g->doc, g->others, ckpt_string_new(g->doc, name),
                     value->tensor->form == CKPT_TENSOR_QUANTIZED
                         ? value
                         : ckpt_plain_tensor(g->doc, value));
    return CKPT_WALK_INTO;
}

/* Tensors that state_dict() leaves out, such as gradients, transient buffers and TorchScript's
 * constants, are kept in an attribute, which load_state_dict does not see. */
static ckpt_value *plain_module(ckpt_checker *c, ckpt_value *module)
{
    ckpt_doc *doc = c->doc;
    ckpt_value *flat = ckpt_weights_flatten(doc, module),
               *state_dict = ckpt_plain_state_dict(doc, flat);
    gleaner g = {doc, {.arena = &doc->arena}, ckpt_map_new(doc)};
    for (size_t i = 0; i < ckpt_value_count(flat); i++) {
        void **slot = ckpt_table_at(&g.listed, &ckpt_value_item(flat, i)->id, sizeof flat->id);
        if (slot)
            *slot = flat;
    }
    ckpt_error ignored; /* the whole graph has been walked before */
    ckpt_walk(doc, module, CKPT_WALK_ONCE, glean, &g, &ignored);
    if (state_dict && ckpt_value_count(g.others) > 0) {
        state_dict->recipe->state = ckpt_map_new(doc);
        ckpt_value_set(doc, state_dict->recipe->state, "other_tensors", g.others);
    }
    return state_dict;
}

/* Classes whose shape we know. NULL for the rest. */
static ckpt_value *plain_known_object(const char **description, ckpt_checker *c, ckpt_value *object)
{
    ckpt_doc *doc = c->doc;
    const char *class = ckpt_value_class(object);
    const ckpt_role *optimizer = role_of(c, object, CKPT_ROLE_OPTIMIZER);
    *description = "its state dict";
    if (ckpt_is_module(object))
        return plain_module(c, object);
    if (optimizer)
        return ckpt_plain_optimizer(doc, optimizer);
    if (ckpt_is_scheduler(object))
        return without(doc, object, "optimizer");
    *description = "a string";
    if (ckpt_name_starts(class, "pathlib."))
        return plain_path(doc, object, class);
    if (ckpt_is_getattr(object->recipe->callable) && ckpt_value_string(ckpt_argument(object, 1)))
        return ckpt_argument(object, 1);
    if (ckpt_value_is(ckpt_argument(object, 0), CKPT_BYTES) &&
        (ckpt_name_ends(class, "._load_from_bytes") || ckpt_name_ends(class, ".loads")))
        return ckpt_string_new(doc, class); /* the bytes are a pickle, which may call anything */
    *description = "its contents";
    if (ckpt_name_starts(class, "numpy."))
        return plain_numpy_object(doc, object, class);
    if (ckpt_name_starts(class, "omegaconf."))
        return ckpt_value_get(object, ckpt_value_get(object, "_content") ? "_content" : "_val");
    if (ckpt_name_ends(class, "._reconstructor") &&
        ckpt_value_kind(ckpt_argument(object, 2)) != CKPT_NONE)
        return ckpt_argument(object, 2); /* a subclass of a built-in type, in protocols 0 and 1 */
    return NULL;
}

static ckpt_value *plain_object(const char **description, ckpt_checker *c, ckpt_value *object)
{
    ckpt_doc *doc = c->doc;
    ckpt_value *known = plain_known_object(description, c, object), *args = object->recipe->args,
               *state = object->recipe->state;
    size_t count = ckpt_value_count(args);
    if (known)
        return known;
    if (state || count == 0) {
        ckpt_value *map = plain_map(doc, object);
        *description = "a dict";
        if (count > 0 && !ckpt_name_ends(ckpt_value_class(object), "._reconstructor"))
            ckpt_value_set(doc, map, "(args)", args);
        if (state && !ckpt_value_attributes(object))
            ckpt_value_set(doc, map, "(state)", state);
        return map;
    }
    /* An enum or a config keeps its one argument, and a named tuple its fields. */
    *description = count == 1 ? "its value" : "its arguments";
    return count == 1
               ? ckpt_argument(object, 0)
               : with_items(doc, object->call_style == CKPT_CALL_NEW ? CKPT_TUPLE : CKPT_LIST,
                            args);
}

/* A subclass gives way to the call inside it, which may have a form of its own to keep. */
static ckpt_value *plain_tensor_or_parts(const char **description, ckpt_doc *doc, ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    if (tensor->form == CKPT_TENSOR_NUMPY)
        return plain_numpy(description, doc, value);
    *description = "a plain tensor";
    if (tensor->form == CKPT_TENSOR_WRAPPER) {
        *description = "a dict of its parts";
        return plain_map(doc, tensor->attributes);
    }
    if (tensor->form == CKPT_TENSOR_DENSE || tensor->form == CKPT_TENSOR_SPARSE)
        return ckpt_plain_tensor(doc, value);
    ckpt_error ignored;
    ckpt_value *inner =
        strstr(ckpt_value_class(value), "from_type")
            ? ckpt_object_new(doc, CKPT_CALL, ckpt_argument(value, 0), ckpt_argument(value, 2))
            : ckpt_argument(value, 0);
    if (inner && inner->kind == CKPT_OBJECT)
        ckpt_meaning_of_call(doc, inner, &ignored);
    return inner;
}

ckpt_value *ckpt_plain_value(const char **description, ckpt_checker *c, ckpt_value *value)
{
    ckpt_doc *doc = c->doc;
    switch (value->kind) {
    case CKPT_TENSOR:
        return plain_tensor_or_parts(description, doc, value);
    case CKPT_OBJECT:
        return plain_object(description, c, value);
    case CKPT_MAP:
        *description = "a dict";
        return plain_map(doc, value);
    case CKPT_LIST:
    case CKPT_SET:
        *description = value->kind == CKPT_SET ? "a tuple" : "a list";
        return with_items(doc, value->kind == CKPT_SET ? CKPT_TUPLE : CKPT_LIST, value);
    case CKPT_GLOBAL:
        *description = "its name";
        return ckpt_string_new(doc, value->global->name);
    case CKPT_STRING: {
        bool text = ckpt_is_unicode_string(value);
        *description = text ? "a string" : "bytes";
        return ckpt_text_new(doc, text ? CKPT_STRING : CKPT_BYTES, value->text.data,
                             value->text.size);
    }
    default:
        *description = "its bytes, little-endian";
        return ckpt_text_new(doc, CKPT_BYTES, value->text.data, value->text.size);
    }
}
