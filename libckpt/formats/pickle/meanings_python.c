/* Calls by which pickles spell Python's own types. */
#include <string.h>

#include "formats/pickle/meanings.h"

static size_t argument_count(const ckpt_value *object)
{
    return object->recipe->args->items.used;
}

static bool is_list_of_pairs(const ckpt_value *list)
{
    for (size_t i = 0; i < ckpt_value_count(list); i++) {
        const ckpt_value *pair = ckpt_value_item(list, i);
        if (!ckpt_value_is_sequence(pair) || pair->items.used != 2)
            return false;
    }
    return ckpt_value_is_sequence(list);
}

static ckpt_status empty_map(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    (void)doc, (void)err;
    object->kind = argument_count(object) <= 1 ? CKPT_MAP : CKPT_OBJECT;
    return CKPT_OK;
}

/* Counter passes its entries as a map, and Python 2's OrderedDict as pairs. They move to the value,
 * where edits can reach them. */
static ckpt_status map_from_argument(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_value *source = ckpt_argument(object, 0);
    /* Many calls can share one long list, so the search is paid for like the copy. */
    ckpt_doc_charge(doc, ckpt_value_count(source) * sizeof(ckpt_value *));
    bool pairs = is_list_of_pairs(source);
    if (argument_count(object) > 1 || (source && !pairs && source->kind != CKPT_MAP))
        return ckpt_doc_check_whole(doc, err);
    object->kind = CKPT_MAP;
    if (!source)
        return CKPT_OK;
    for (size_t i = 0; i < (pairs ? source->items.used : 1); i++) {
        const ckpt_value *entries = pairs ? source->items.slots[i] : source;
        ckpt_value_extend(doc, object, entries->items.slots, entries->items.used);
    }
    object->recipe->args = ckpt_tuple_new(doc);
    return ckpt_doc_check_whole(doc, err);
}

static ckpt_status set_from_argument(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_value *items = ckpt_argument(object, 0);
    if (argument_count(object) != 1 || !ckpt_value_is_sequence(items) ||
        object->call_style != CKPT_CALL)
        return CKPT_OK;
    object->kind = CKPT_SET;
    object->variant = strstr(ckpt_value_class(object), "frozen") != NULL;
    object->recipe = NULL;
    ckpt_value_extend(doc, object, items->items.slots, items->items.used);
    return ckpt_doc_check_whole(doc, err);
}

static void become_bytes(ckpt_value *object, const char *data, size_t size)
{
    object->kind = CKPT_BYTES;
    object->variant = strstr(ckpt_value_class(object), "bytearray") != NULL;
    object->recipe = NULL;
    object->text.data = data;
    object->text.size = size;
}

/* Protocols 0 to 2 have no bytes, so they save the string whose Latin-1 encoding is the bytes. */
static ckpt_status bytes_from_text(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_value *text = ckpt_argument(object, 0), *encoding = ckpt_argument(object, 1);
    if (argument_count(object) != 2 || text->kind != CKPT_STRING || text->variant ||
        !(ckpt_value_equals(encoding, "latin1") || ckpt_value_equals(encoding, "latin-1")))
        return CKPT_OK;
    char *bytes = ckpt_arena_alloc(&doc->arena, text->text.size + 1, 1);
    if (!bytes)
        return ckpt_doc_exhausted(doc, err);
    size_t size = 0;
    for (const uint8_t *at = (const uint8_t *)text->text.data, *end = at + text->text.size;
         at < end; at++) {
        uint8_t byte = *at;
        if ((byte & 0xFE) == 0xC2 && (at[1] & 0xC0) == 0x80)
            byte = (uint8_t)(byte << 6 | (*++at & 0x3F));
        else if (byte >= 0x80)
            return CKPT_OK;
        bytes[size++] = (char)byte;
    }
    become_bytes(object, bytes, size);
    doc->has_bytes = true;
    return CKPT_OK;
}

static ckpt_status bytes_from_argument(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_value *bytes = ckpt_argument(object, 0);
    if (!bytes)
        become_bytes(object, "", 0);
    else if (argument_count(object) == 1 && bytes->kind == CKPT_BYTES)
        become_bytes(object, bytes->text.data, bytes->text.size);
    else
        return bytes_from_text(doc, object, err);
    return CKPT_OK;
}

/* Whether a call of getattr is harmless depends on what it fetches, so each is kept for checking.
 */
static ckpt_status record_fetch(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    return ckpt_doc_record(doc, &doc->fetches, object) ? CKPT_OK : ckpt_doc_exhausted(doc, err);
}

const ckpt_meaning ckpt_python_meanings[] = {
    {"builtins.getattr", record_fetch, NULL, 2, 3},
    {"__builtin__.getattr", record_fetch, NULL, 2, 3},
    {"collections.OrderedDict", map_from_argument, NULL, 0, 1},
    {"collections.Counter", map_from_argument, NULL, 0, 1},
    {"collections.defaultdict", empty_map, NULL, 0, 2},
    {"_codecs.encode", bytes_from_text, NULL, 1, 3},
    {"builtins.bytes", bytes_from_argument, NULL, 0, 3},
    {"builtins.bytearray", bytes_from_argument, NULL, 0, 3},
    {"builtins.set", set_from_argument, NULL, 0, 1},
    {"builtins.frozenset", set_from_argument, NULL, 0, 1},
    {"__builtin__.bytes", bytes_from_argument, NULL, 0, 3},
    {"__builtin__.bytearray", bytes_from_argument, NULL, 0, 3},
    {"__builtin__.set", set_from_argument, NULL, 0, 1},
    {"__builtin__.frozenset", set_from_argument, NULL, 0, 1},
    {NULL, NULL, NULL},
};
