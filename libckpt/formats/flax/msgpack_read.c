/* msgpack, as Flax writes it. msgpack-c unpacks only whole objects that are in memory, so lengths
 * are followed here, which lets arrays stay on the disk, and the library decodes the scalars. */
#include <inttypes.h>
#include <msgpack.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "formats/flax/flax.h"
#include "formats/formats.h"
#include "formats/pickle/meanings.h"
#include "formats/pickle/pickle.h"
#include "scan/join.h"
#include "util/text.h"

enum { LONGEST_START = 9 }; /* a marker and a 64-bit number */

typedef struct {
    msgpack_object_type type; /* NIL stands for every scalar */
    uint32_t length;
    uint8_t width; /* of the length field; 0 if the marker holds the length */
} frame;

typedef struct {
    ckpt_doc *doc;
    ckpt_cursor cursor;
    msgpack_zone zone;
    int depth;
    bool cut; /* salvaging has met the end of the file */
} unpacker;

static ckpt_status read_value(ckpt_value **out, unpacker *u);

/* `bytes` has room for the longest length field. */
static frame frame_at(const uint8_t *bytes)
{
    static const struct {
        uint8_t first, last, narrowest; /* markers; each further one doubles the width */
        msgpack_object_type type;
    } families[] = {
        {0x80, 0x8F, 0, MSGPACK_OBJECT_MAP}, {0x90, 0x9F, 0, MSGPACK_OBJECT_ARRAY},
        {0xA0, 0xBF, 0, MSGPACK_OBJECT_STR}, {0xC4, 0xC6, 1, MSGPACK_OBJECT_BIN},
        {0xC7, 0xC9, 1, MSGPACK_OBJECT_EXT}, {0xD4, 0xD8, 0, MSGPACK_OBJECT_EXT},
        {0xD9, 0xDB, 1, MSGPACK_OBJECT_STR}, {0xDC, 0xDD, 2, MSGPACK_OBJECT_ARRAY},
        {0xDE, 0xDF, 2, MSGPACK_OBJECT_MAP},
    };
    for (size_t i = 0; i < CKPT_COUNT_OF(families); i++) {
        if (*bytes < families[i].first || *bytes > families[i].last)
            continue;
        uint32_t step = *bytes - families[i].first;
        frame f = {families[i].type, 0, families[i].narrowest ? families[i].narrowest << step : 0};
        if (f.width == 0)
            f.length = f.type == MSGPACK_OBJECT_EXT ? 1U << step : step;
        for (int at = 1; at <= f.width; at++)
            f.length = f.length << 8 | bytes[at];
        return f;
    }
    return (frame){MSGPACK_OBJECT_NIL, 0, 0};
}

/* There is no signature. Take a map whose first key is text, an array, or lists of either. */
static bool msgpack_matches(const ckpt_head *head)
{
    const uint8_t *at = head->bytes;
    frame f = frame_at(at);
    while (f.type == MSGPACK_OBJECT_ARRAY && f.length > 0 && at < head->bytes + 64)
        f = frame_at(at += 1 + f.width);
    at += 1 + f.width;
    if (f.type == MSGPACK_OBJECT_EXT)
        return (at[0] == CKPT_FLAX_ARRAY || at[0] == CKPT_FLAX_SCALAR) && at[1] == 0x93;
    frame key = frame_at(at);
    at += 1 + key.width;
    if (f.type != MSGPACK_OBJECT_MAP || f.length == 0 || key.type != MSGPACK_OBJECT_STR ||
        at >= head->bytes + head->size)
        return false;
    if (key.length == 0)
        return frame_at(at).type != MSGPACK_OBJECT_NIL;
    size_t seen = ckpt_min(key.length, (size_t)(head->bytes + head->size - at));
    ckpt_value text = {CKPT_STRING, .text = {(const char *)at, seen}};
    return !memchr(at, 0, seen) && (seen < key.length || ckpt_is_unicode_string(&text));
}

static ckpt_status garbled(const unpacker *u, const char *what)
{
    return CKPT_FAIL(u->cursor.err, CKPT_DAMAGED, u->doc->info.path,
                     "%s is garbled near byte %" PRIu64, what, ckpt_cursor_position(&u->cursor));
}

static ckpt_status made(ckpt_value **out, const unpacker *u, ckpt_value *value)
{
    *out = value;
    return value ? CKPT_OK : ckpt_doc_exhausted(u->doc, u->cursor.err);
}

/* Moves past the marker and the length, but not past any part of a scalar. */
static ckpt_status read_frame(frame *out, unpacker *u)
{
    ckpt_cursor *cursor = &u->cursor;
    uint8_t start[LONGEST_START] = {0};
    size_t size = ckpt_min(sizeof start, ckpt_cursor_left(cursor));
    if (size == 0 || (size_t)(cursor->end - cursor->at) < size)
        CKPT_TRY(ckpt_cursor_fill(cursor, size ? size : 1));
    *out = frame_at(memcpy(start, cursor->at, size));
    return out->type == MSGPACK_OBJECT_NIL ? CKPT_OK : ckpt_cursor_skip(cursor, 1 + out->width);
}

static ckpt_value *unsigned_new(ckpt_doc *doc, uint64_t number)
{
    if (number <= INT64_MAX)
        return ckpt_int_new(doc, (int64_t)number);
    /* The NUL after the copy is its sign. */
    const uint8_t bytes[sizeof number + 1] = {0};
    char *copy = ckpt_arena_copy(&doc->arena, bytes, sizeof bytes);
    return copy ? ckpt_pickle_integer(doc, memcpy(copy, &number, sizeof number), sizeof bytes)
                : NULL;
}

static ckpt_status read_scalar(ckpt_value **out, unpacker *u)
{
    ckpt_cursor *cursor = &u->cursor;
    msgpack_object object;
    size_t size = 0;
    msgpack_unpack_return result = msgpack_unpack(
        (const char *)cursor->at, (size_t)(cursor->end - cursor->at), &size, &u->zone, &object);
    if (result < 0)
        return garbled(u, "a value");
    /* If the library wants more bytes, the file has no more. */
    CKPT_TRY(ckpt_cursor_skip(cursor, result == MSGPACK_UNPACK_CONTINUE ? UINT64_MAX : size));
    switch (object.type) {
    case MSGPACK_OBJECT_NIL:
        return made(out, u, ckpt_none_new(u->doc));
    case MSGPACK_OBJECT_BOOLEAN:
        return made(out, u, ckpt_bool_new(u->doc, object.via.boolean));
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return made(out, u, unsigned_new(u->doc, object.via.u64));
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return made(out, u, ckpt_int_new(u->doc, object.via.i64));
    default:
        return made(out, u, ckpt_float_new(u->doc, object.via.f64));
    }
}

static ckpt_status read_text(ckpt_value **out, unpacker *u, ckpt_kind kind, uint32_t size)
{
    char *text;
    CKPT_TRY(ckpt_cursor_copy(&text, &u->cursor, &u->doc->arena, size));
    return made(out, u, ckpt_text_new(u->doc, kind, text, size));
}

/* Gives a tensor its storage, which must be exactly as large as its elements. */
static ckpt_status make_tensor(ckpt_value **out, unpacker *u, const ckpt_value *sizes,
                               ckpt_dtype dtype, ckpt_storage *storage)
{
    int64_t shape[CKPT_MAX_RANK];
    ckpt_tensor view = {.dtype = dtype, .shape = shape};
    if (!ckpt_read_sizes(shape, &view.rank, sizes))
        return garbled(u, "the shape of an array");
    CKPT_TRY(made(out, u, storage ? ckpt_value_new(u->doc, CKPT_NONE) : NULL));
    CKPT_TRY(ckpt_tensor_init(u->doc, *out, &view, u->cursor.err));
    (*out)->tensor->storage = storage;
    return ckpt_tensor_bytes((*out)->tensor) == storage->size ? CKPT_OK
                                                              : garbled(u, "the size of an array");
}

static ckpt_status read_array(ckpt_value **out, unpacker *u)
{
    ckpt_doc *doc = u->doc;
    ckpt_value *shape, *name;
    frame parts, data;
    ckpt_dtype dtype;
    CKPT_TRY(read_frame(&parts, u));
    if (parts.type != MSGPACK_OBJECT_ARRAY || parts.length != 3)
        return garbled(u, "an array");
    CKPT_TRY(read_value(&shape, u));
    CKPT_TRY(read_value(&name, u));
    CKPT_TRY(read_frame(&data, u));
    const char *type = ckpt_value_text(name, NULL);
    if (!type || data.type != MSGPACK_OBJECT_BIN)
        return garbled(u, "an array");
    if (!ckpt_dtype_parse(&dtype, type, CKPT_SPELLING_TORCH) || !ckpt_msgpack_has_dtype(dtype))
        return CKPT_FAIL(u->cursor.err, CKPT_UNSUPPORTED, doc->info.path,
                         "it has an array of the unknown type %s; a newer ckpt may know it", type);
    ckpt_extent *extent =
        ckpt_extent_new(&doc->arena, doc->source, ckpt_cursor_position(&u->cursor), data.length);
    CKPT_TRY(make_tensor(out, u, shape, dtype, ckpt_storage_new(doc, extent, data.length, "cpu")));
    return ckpt_cursor_skip(&u->cursor, data.length);
}

/* Any other extension becomes the call that would make it in Python. */
static ckpt_status read_call(ckpt_value **out, unpacker *u, int8_t code, uint32_t size)
{
    ckpt_doc *doc = u->doc;
    ckpt_value *args, *bytes;
    if (code == CKPT_FLAX_COMPLEX) {
        CKPT_TRY(read_value(&args, u));
        if (args->kind != CKPT_LIST || ckpt_value_count(args) != 2)
            return garbled(u, "a complex number");
        args->kind = CKPT_TUPLE;
    } else {
        CKPT_TRY(read_text(&bytes, u, CKPT_BYTES, size));
        args = ckpt_tuple_new(doc);
        ckpt_value_append(doc, args, ckpt_int_new(doc, code));
        ckpt_value_append(doc, args, bytes);
    }
    ckpt_value *class = code == CKPT_FLAX_COMPLEX ? ckpt_global_new(doc, "__builtin__", "complex")
                                                  : ckpt_global_new(doc, "msgpack", "ExtType");
    return made(out, u, ckpt_object_new(doc, CKPT_CALL, class, args));
}

static ckpt_status read_extension(ckpt_value **out, unpacker *u, uint32_t size)
{
    uint64_t code;
    CKPT_TRY(ckpt_cursor_integer(&code, &u->cursor, 1));
    if (size > ckpt_cursor_left(&u->cursor))
        return ckpt_cursor_skip(&u->cursor, size);
    uint64_t end = ckpt_cursor_position(&u->cursor) + size;
    bool is_array = code == CKPT_FLAX_ARRAY || code == CKPT_FLAX_SCALAR;
    ckpt_status status = is_array ? read_array(out, u) : read_call(out, u, (int8_t)code, size);
    if (status == CKPT_TRUNCATED || u->cut ||
        (status == CKPT_OK && ckpt_cursor_position(&u->cursor) != end))
        return garbled(u, "the length of an array");
    if (status == CKPT_OK)
        (*out)->variant = code == CKPT_FLAX_SCALAR;
    return status;
}

/* The items of a map keyed "0", "1", ... in any order, or NULL. */
static ckpt_value *as_sequence(ckpt_doc *doc, ckpt_value *map)
{
    if (!ckpt_value_is(map, CKPT_MAP))
        return ckpt_value_is_sequence(map) ? map : NULL;
    size_t count = ckpt_value_count(map);
    ckpt_value *list = ckpt_list_new(doc);
    if (!list || !ckpt_value_extend(doc, list, map->items.slots, count))
        return NULL;
    for (size_t i = 0; i < count; i++)
        list->items.slots[i] = NULL;
    for (size_t i = 0; i < count; i++) {
        const char *key = ckpt_value_string(ckpt_value_key(map, i));
        size_t index = key ? strtoull(key, NULL, 10) : count;
        if (index >= count || list->items.slots[index])
            return NULL;
        list->items.slots[index] = ckpt_value_item(map, i);
    }
    return list;
}

static ckpt_status join_chunks(ckpt_value **out, unpacker *u, const ckpt_value *map)
{
    ckpt_doc *doc = u->doc;
    const ckpt_value *chunks = as_sequence(doc, ckpt_value_get(map, "chunks"));
    const ckpt_tensor *first = ckpt_value_tensor(ckpt_value_item(chunks, 0));
    size_t count = ckpt_value_count(chunks);
    ckpt_join_part *parts = ckpt_arena_alloc(&doc->arena, count, sizeof *parts);
    CKPT_TRY(ckpt_doc_check_whole(doc, u->cursor.err));
    for (size_t i = 0; first && i < count; i++) {
        const ckpt_tensor *chunk = ckpt_value_tensor(ckpt_value_item(chunks, i));
        if (!chunk || chunk->dtype != first->dtype || chunk->storage->extent->provider)
            first = NULL;
        else
            parts[i] = (ckpt_join_part){chunk->storage->extent, 0, chunk->storage->size};
    }
    if (!first)
        return garbled(u, "a chunked array");
    return make_tensor(out, u, as_sequence(doc, ckpt_value_get(map, "shape")), first->dtype,
                       ckpt_storage_joined(doc, parts, count));
}

/* When salvaging, whatever the end of the file cuts off is lost. */
static ckpt_status tolerate_cut(ckpt_value **out, unpacker *u, ckpt_status status)
{
    if (status != CKPT_TRUNCATED || !u->doc->salvaging)
        return status;
    u->cut = true;
    return made(out, u, ckpt_lost_value(u->doc));
}

static ckpt_status read_list(ckpt_value **out, unpacker *u, uint32_t count)
{
    if (!(*out = ckpt_list_new(u->doc)))
        return ckpt_doc_exhausted(u->doc, u->cursor.err);
    (*out)->variant = true;
    for (uint32_t i = 0; i < count && !u->cut; i++) {
        ckpt_value *item = NULL;
        CKPT_TRY(tolerate_cut(&item, u, read_value(&item, u)));
        ckpt_value_append(u->doc, *out, item);
    }
    return ckpt_doc_check_whole(u->doc, u->cursor.err);
}

/* A key that our writer has marked comes back as an integer. `mark` is 0 for any other. */
static ckpt_status read_key(ckpt_value **out, uint8_t *mark, unpacker *u)
{
    frame f;
    CKPT_TRY(read_frame(&f, u));
    *mark = 0;
    if (f.type == MSGPACK_OBJECT_NIL)
        return read_scalar(out, u);
    if (f.type != MSGPACK_OBJECT_STR && f.type != MSGPACK_OBJECT_BIN)
        return garbled(u, "a key");
    CKPT_TRY(read_text(out, u, f.type == MSGPACK_OBJECT_STR ? CKPT_STRING : CKPT_BYTES, f.length));
    if (f.width == 0 || f.type != MSGPACK_OBJECT_STR)
        return CKPT_OK;
    char digits[24];
    int64_t integer = strtoll((*out)->text.data, NULL, 10);
    snprintf(digits, sizeof digits, "%" PRId64, integer);
    if (!ckpt_value_equals(*out, digits))
        return CKPT_OK;
    *mark = f.width;
    return made(out, u, ckpt_int_new(u->doc, integer));
}

static void become_sequence(ckpt_value *map, uint8_t mark)
{
    map->items.used /= 2;
    for (size_t i = 0; i < map->items.used; i++)
        map->items.slots[i] = map->items.slots[2 * i + 1];
    map->kind = mark == CKPT_FLAX_LIST_KEY ? CKPT_LIST : CKPT_TUPLE;
}

static ckpt_status read_map(ckpt_value **out, unpacker *u, frame f)
{
    ckpt_doc *doc = u->doc;
    CKPT_TRY(made(out, u, ckpt_map_new(doc)));
    uint8_t shared_mark = f.length ? 0 : f.width, mark = 0;
    uint32_t count = 0;
    for (; count < f.length && !u->cut; count++) {
        ckpt_value *key = NULL, *item = NULL;
        CKPT_TRY(tolerate_cut(&key, u, read_key(&key, &mark, u)));
        if (u->cut)
            break;
        bool in_step = mark && key->integer == count && (count == 0 || mark == shared_mark);
        shared_mark = in_step ? mark : 0;
        CKPT_TRY(tolerate_cut(&item, u, read_value(&item, u)));
        if (u->depth == 1 && ckpt_value_equals(key, CKPT_LOSSES_KEY) && ckpt_value_string(item))
            ckpt_losses_parse(doc, item->text.data);
        else
            ckpt_map_add(doc, *out, key, item);
    }
    if (count < f.length)
        ckpt_map_add(doc, *out, ckpt_string_new(doc, "(the entries after the cut)"),
                     ckpt_lost_value(doc));
    CKPT_TRY(ckpt_doc_check_whole(doc, u->cursor.err));
    if (ckpt_map_slot(*out, CKPT_FLAX_CHUNKED))
        return u->cut ? made(out, u, ckpt_lost_value(doc)) : join_chunks(out, u, *out);
    if (shared_mark > CKPT_FLAX_INTEGER_KEY)
        become_sequence(*out, shared_mark);
    return CKPT_OK;
}

static ckpt_status read_framed(ckpt_value **out, unpacker *u, frame f)
{
    switch (f.type) {
    case MSGPACK_OBJECT_MAP:
        return read_map(out, u, f);
    case MSGPACK_OBJECT_ARRAY:
        return read_list(out, u, f.length);
    case MSGPACK_OBJECT_STR:
        return read_text(out, u, CKPT_STRING, f.length);
    case MSGPACK_OBJECT_BIN:
        return read_text(out, u, CKPT_BYTES, f.length);
    case MSGPACK_OBJECT_EXT:
        return read_extension(out, u, f.length);
    default:
        return read_scalar(out, u);
    }
}

static ckpt_status read_value(ckpt_value **out, unpacker *u)
{
    frame f;
    CKPT_TRY(read_frame(&f, u));
    if (u->depth > CKPT_FLAX_MAX_DEPTH)
        return CKPT_FAIL(u->cursor.err, CKPT_LIMIT, u->doc->info.path,
                         "its values nest deeper than Flax can read; do not load it");
    u->depth++;
    ckpt_status status = read_framed(out, u, f);
    u->depth--;
    return status;
}

static ckpt_status msgpack_read(ckpt_doc *doc, ckpt_error *err)
{
    unpacker u = {.doc = doc};
    ckpt_extent *whole = ckpt_extent_new(&doc->arena, doc->source, 0, doc->source->size);
    if (!whole || !msgpack_zone_init(&u.zone, MSGPACK_ZONE_CHUNK_SIZE))
        return ckpt_doc_exhausted(doc, err);
    ckpt_cursor_start(&u.cursor, &doc->reader, whole, "its msgpack data", err);
    ckpt_status status = read_value(&doc->root, &u);
    msgpack_zone_destroy(&u.zone);
    uint64_t rest = ckpt_cursor_left(&u.cursor);
    if (status != CKPT_OK || u.cut || rest == 0)
        return status;
    const char *excess =
        ckpt_arena_print(&doc->arena, "%" PRIu64 " bytes after its msgpack data", rest);
    if (excess && !doc->salvaging)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "it has %s", excess);
    ckpt_doc_add_leftover(doc, excess);
    return CKPT_OK;
}

const ckpt_format_type ckpt_format_msgpack = {
    .id = CKPT_FORMAT_MSGPACK,
    .name = "msgpack",
    .title = "msgpack",
    .bare_arrays = true,
    .matches = msgpack_matches,
    .read = msgpack_read,
    .marks_checkpoint = msgpack_matches,
    .checkpoint_endings = CKPT_NAMES(".msgpack"),
    .write = ckpt_msgpack_write,
    .output_endings = CKPT_NAMES(".msgpack"),
    .holds = ckpt_msgpack_holds,
    .root = CKPT_ROOT_TREE,
    .records_losses = true,
};
