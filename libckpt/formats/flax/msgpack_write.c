/* Writing msgpack as Flax does. Views are written out in full, and shared values once for each
 * place. */
#include <inttypes.h>
#include <msgpack.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "formats/flax/flax.h"
#include "formats/formats.h"
#include "formats/pickle/meanings.h"
#include "formats/writing.h"
#include "util/bytes.h"
#include "util/text.h"

enum { STR8 = 0xD9, MAP16 = 0xDE };

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_output *output;
    msgpack_packer packer;
    int depth;
} writer;

static ckpt_status put_value(writer *w, const ckpt_value *value, const ckpt_path *path);

/* Those of NumPy and of ml_dtypes, which JAX brings. Both use PyTorch's names. */
bool ckpt_msgpack_has_dtype(ckpt_dtype dtype)
{
    return ckpt_dtype_spell(dtype, CKPT_SPELLING_NUMPY) ||
           ckpt_dtype_classify(dtype) == CKPT_CLASS_FLOAT || dtype == CKPT_INT2 ||
           dtype == CKPT_INT4 || dtype == CKPT_UINT2 || dtype == CKPT_UINT4;
}

static bool is_call(const ckpt_value *value, const char *class, ckpt_kind first, ckpt_kind second)
{
    return strcmp(ckpt_value_class(value), class) == 0 &&
           ckpt_value_count(value->recipe->args) == 2 && ckpt_argument(value, 0)->kind == first &&
           ckpt_argument(value, 1)->kind == second;
}

static bool is_complex(const ckpt_value *value)
{
    return is_call(value, "__builtin__.complex", CKPT_FLOAT, CKPT_FLOAT) ||
           is_call(value, "builtins.complex", CKPT_FLOAT, CKPT_FLOAT);
}

bool ckpt_msgpack_holds(const ckpt_value *value)
{
    switch (value->kind) {
    case CKPT_BIGINT: /* up to 2^64 - 1 */
        return value->text.size == sizeof(uint64_t) + 1 && value->text.data[sizeof(uint64_t)] == 0;
    case CKPT_STRING:
        return value->text.size <= UINT32_MAX && ckpt_is_unicode_string(value);
    case CKPT_BYTES:
        return value->text.size <= UINT32_MAX;
    case CKPT_TENSOR:
        return ckpt_tensor_is_array(value->tensor) && ckpt_msgpack_has_dtype(value->tensor->dtype);
    case CKPT_OBJECT:
        return is_complex(value) || is_call(value, "msgpack.ExtType", CKPT_INT, CKPT_BYTES);
    default:
        return value->kind != CKPT_SET && value->kind != CKPT_GLOBAL;
    }
}

static ckpt_status refuse(const writer *w, const ckpt_path *path, const char *problem)
{
    char name[300];
    ckpt_path_format(name, sizeof name, path);
    return CKPT_FAIL(w->err, CKPT_UNSUPPORTED, w->doc->info.path, "%s %s",
                     path ? name : "its top level", problem);
}

static int to_output(void *output, const char *bytes, size_t size)
{
    ckpt_output_write(output, bytes, size);
    return 0;
}

static int to_count(void *count, const char *bytes, size_t size)
{
    (void)bytes;
    *(size_t *)count += size;
    return 0;
}

static void put_text(msgpack_packer *packer, const char *text)
{
    msgpack_pack_str_with_body(packer, text, strlen(text));
}

/* The library always picks the shortest length field, so marked ones are spelled here. */
static void put_marked_length(writer *w, uint8_t marker, size_t length, uint8_t width)
{
    uint8_t bytes[1 + CKPT_FLAX_TUPLE_KEY] = {marker};
    bytes[width] = (uint8_t)length;
    ckpt_output_write(w->output, bytes, 1 + width);
}

/* `mark` is 0 for plain text. */
static void put_number_key(writer *w, int64_t number, uint8_t mark)
{
    char digits[24];
    size_t size = (size_t)snprintf(digits, sizeof digits, "%" PRId64, number);
    if (mark)
        put_marked_length(w, STR8 + mark / 2, size, mark);
    else
        msgpack_pack_str(&w->packer, size);
    ckpt_output_write(w->output, digits, size);
}

static void put_array_start(msgpack_packer *packer, const ckpt_tensor *piece)
{
    msgpack_pack_array(packer, 3);
    msgpack_pack_array(packer, piece->rank);
    for (int i = 0; i < piece->rank; i++)
        msgpack_pack_int64(packer, piece->shape[i]);
    put_text(packer, ckpt_dtype_name(piece->dtype));
    msgpack_pack_bin(packer, ckpt_tensor_bytes(piece));
}

/* Writes elements from `first` on, as an array with the shape of `piece`. */
static ckpt_status put_array(writer *w, int8_t code, const ckpt_tensor *tensor, uint64_t first,
                             const ckpt_tensor *piece)
{
    size_t size = ckpt_tensor_bytes(piece);
    put_array_start(&(msgpack_packer){&size, to_count}, piece);
    msgpack_pack_ext(&w->packer, size, code);
    put_array_start(&w->packer, piece);
    return ckpt_write_elements(&(ckpt_summed_output){w->output, NULL}, w->doc, tensor, first,
                               piece->count, w->err);
}

static ckpt_status put_chunks(writer *w, const ckpt_tensor *tensor)
{
    uint64_t most = CKPT_FLAX_MAX_CHUNK / ckpt_dtype_size(tensor->dtype),
             chunks = (tensor->count - 1) / most + 1;
    msgpack_pack_map(&w->packer, 3);
    put_text(&w->packer, CKPT_FLAX_CHUNKED);
    msgpack_pack_true(&w->packer);
    put_text(&w->packer, "shape");
    msgpack_pack_map(&w->packer, tensor->rank);
    for (int i = 0; i < tensor->rank; i++) {
        put_number_key(w, i, 0);
        msgpack_pack_int64(&w->packer, tensor->shape[i]);
    }
    put_text(&w->packer, "chunks");
    msgpack_pack_map(&w->packer, chunks);
    for (uint64_t i = 0; i < chunks && !ckpt_output_has_failed(w->output); i++) {
        int64_t count = (int64_t)ckpt_min(most, tensor->count - i * most);
        ckpt_tensor chunk = {
            .dtype = tensor->dtype, .rank = 1, .shape = &count, .count = (uint64_t)count};
        put_number_key(w, (int64_t)i, 0);
        CKPT_TRY(put_array(w, CKPT_FLAX_ARRAY, tensor, i * most, &chunk));
    }
    return CKPT_OK;
}

static ckpt_status put_tensor(writer *w, const ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    if (ckpt_tensor_bytes(tensor) > CKPT_FLAX_MAX_CHUNK)
        return put_chunks(w, tensor);
    bool scalar =
        value->variant || (value->recipe && ckpt_name_ends(ckpt_value_class(value), ".scalar"));
    return put_array(w, scalar ? CKPT_FLAX_SCALAR : CKPT_FLAX_ARRAY, tensor, 0, tensor);
}

static void put_call(writer *w, const ckpt_value *value)
{
    enum { PAIR_OF_DOUBLES = 1 + 2 * 9 };
    const ckpt_value *first = ckpt_argument(value, 0), *second = ckpt_argument(value, 1);
    if (!is_complex(value)) {
        msgpack_pack_ext_with_body(&w->packer, second->text.data, second->text.size,
                                   (int8_t)first->integer);
        return;
    }
    msgpack_pack_ext(&w->packer, PAIR_OF_DOUBLES, CKPT_FLAX_COMPLEX);
    msgpack_pack_array(&w->packer, 2);
    msgpack_pack_double(&w->packer, first->real);
    msgpack_pack_double(&w->packer, second->real);
}

static ckpt_status put_sequence(writer *w, const ckpt_value *sequence, const ckpt_path *path)
{
    size_t count = ckpt_value_count(sequence);
    uint8_t mark = sequence->kind == CKPT_LIST ? CKPT_FLAX_LIST_KEY : CKPT_FLAX_TUPLE_KEY;
    if (sequence->variant)
        msgpack_pack_array(&w->packer, count);
    else if (count > 0)
        msgpack_pack_map(&w->packer, count);
    else
        put_marked_length(w, MAP16 + mark / 4, 0, mark);
    for (size_t i = 0; i < count; i++) {
        if (!sequence->variant)
            put_number_key(w, (int64_t)i, mark);
        CKPT_TRY(
            put_value(w, ckpt_value_item(sequence, i), &(ckpt_path){.parent = path, .index = i}));
    }
    return CKPT_OK;
}

/* Whether it has both 7 and "7", say, which Flax could not tell apart. */
static bool has_twin_keys(const ckpt_value *map)
{
    ckpt_arena arena = {0};
    ckpt_table numbers = {.arena = &arena};
    for (size_t i = 0; i < ckpt_value_count(map); i++) {
        ckpt_value *key = ckpt_value_key(map, i);
        const char *text =
            key->kind == CKPT_INT ? ckpt_arena_print(&arena, "%" PRId64, key->integer) : NULL;
        ckpt_table_put(&numbers, text, key);
    }
    bool found = false;
    for (size_t i = 0; i < ckpt_value_count(map) && numbers.count > 0 && !found; i++) {
        const ckpt_value *key = ckpt_value_key(map, i);
        found = ckpt_value_string(key) && ckpt_table_find(&numbers, key->text.data, key->text.size);
    }
    ckpt_arena_free(&arena);
    return found;
}

static ckpt_status put_map(writer *w, const ckpt_value *map, const ckpt_path *path)
{
    const char *losses = path ? NULL : ckpt_losses_print(w->doc);
    if (has_twin_keys(map))
        return refuse(w, path,
                      "has one number as a key both with and without quotes, which Flax cannot "
                      "tell apart; write a PyTorch file instead");
    msgpack_pack_map(&w->packer, ckpt_value_count(map) + (losses != NULL));
    if (losses) { /* first, so that a second cut cannot hide them */
        put_text(&w->packer, CKPT_LOSSES_KEY);
        put_text(&w->packer, losses);
    }
    for (size_t i = 0; i < ckpt_value_count(map) && !ckpt_output_has_failed(w->output); i++) {
        ckpt_path step = {.parent = path, .key = ckpt_value_key(map, i), .index = i};
        if (step.key->kind == CKPT_INT)
            put_number_key(w, step.key->integer, CKPT_FLAX_INTEGER_KEY);
        else if (ckpt_is_unicode_string(step.key))
            CKPT_TRY(put_value(w, step.key, &step));
        else
            return refuse(w, &step, "has a key that Flax cannot read; use `ckpt convert`");
        CKPT_TRY(put_value(w, ckpt_value_item(map, i), &step));
    }
    return CKPT_OK;
}

static void put_scalar(writer *w, const ckpt_value *value)
{
    if (value->kind == CKPT_NONE)
        msgpack_pack_nil(&w->packer);
    else if (value->kind == CKPT_BOOL)
        (value->integer ? msgpack_pack_true : msgpack_pack_false)(&w->packer);
    else if (value->kind == CKPT_INT)
        msgpack_pack_int64(&w->packer, value->integer);
    else if (value->kind == CKPT_BIGINT)
        msgpack_pack_uint64(&w->packer,
                            ckpt_load_le((const uint8_t *)value->text.data, sizeof(uint64_t)));
    else if (value->kind == CKPT_FLOAT)
        msgpack_pack_double(&w->packer, value->real);
    else if (value->kind == CKPT_STRING)
        msgpack_pack_str_with_body(&w->packer, value->text.data, value->text.size);
    else if (value->kind == CKPT_BYTES)
        msgpack_pack_bin_with_body(&w->packer, value->text.data, value->text.size);
    else
        put_call(w, value);
}

static ckpt_status put_value(writer *w, const ckpt_value *value, const ckpt_path *path)
{
    if (!ckpt_msgpack_holds(value))
        return refuse(w, path, "is nothing that Flax's msgpack can hold; use `ckpt convert`");
    if (value->kind == CKPT_TENSOR)
        return put_tensor(w, value);
    if (!ckpt_value_has_items(value)) {
        put_scalar(w, value);
        return CKPT_OK;
    }
    if (++w->depth >= CKPT_FLAX_MAX_DEPTH)
        return refuse(w, NULL,
                      "contains itself, or nests deeper than Flax can read; write a PyTorch file "
                      "instead");
    CKPT_TRY((value->kind == CKPT_MAP ? put_map : put_sequence)(w, value, path));
    w->depth--;
    return CKPT_OK;
}

static ckpt_walk_step add_size(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    uint64_t *size = context;
    if (value->kind == CKPT_TENSOR &&
        __builtin_add_overflow(*size, ckpt_tensor_bytes(value->tensor), size))
        *size = UINT64_MAX;
    return CKPT_WALK_INTO;
}

ckpt_status ckpt_msgpack_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err)
{
    writer w = {doc, err, output, {output, to_output}, 0};
    if (doc->root->kind != CKPT_TENSOR && ckpt_value_count(doc->root) == 0 && !doc->info.losses)
        return refuse(&w, NULL, "has no entries, and Flax's msgpack needs some; check the input");
    if (doc->info.losses && doc->root->kind != CKPT_MAP)
        return refuse(&w, NULL,
                      "is not a dict, so what was lost in salvaging it cannot be recorded; write a "
                      "PyTorch file instead");
    /* The walk also refuses shared values that would expand without end. */
    uint64_t size = 0;
    CKPT_TRY(ckpt_doc_walk(doc, add_size, &size, err));
    ckpt_output_expect(output, size);
    return put_value(&w, doc->root, NULL);
}
