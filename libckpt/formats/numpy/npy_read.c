/* NumPy's .npy, versions 1 to 3: a signature, a version, a header's length, the header, data. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "formats/numpy/numpy.h"
#include "formats/pickle/meanings.h"
#include "formats/pickle/pickle.h"
#include "scan/join.h"
#include "util/text.h"

enum { USUAL_HEADER = 256, MAX_HEADER = 1 << 20 };

typedef struct {
    ckpt_doc *doc;
    ckpt_cursor cursor;
    ckpt_value *type, *shape;
    bool column_major, has_objects;
    uint64_t size; /* of the data, unless that is pickled */
} array;

static bool npy_matches(const ckpt_head *head)
{
    return memcmp(head->bytes, CKPT_NPY_MAGIC, CKPT_NPY_MAGIC_SIZE) == 0;
}

static ckpt_status garbled(const array *a)
{
    CKPT_TRY(ckpt_doc_check_whole(a->doc, a->cursor.err));
    return CKPT_FAIL(a->cursor.err, CKPT_DAMAGED, a->doc->info.path, "the header of %s is garbled",
                     a->cursor.what);
}

/* "f4" of "<f4". */
static const char *without_byte_order(const char *type)
{
    return type + (*type && strchr("<>|=", *type));
}

static bool multiply_by_shape(uint64_t *size, const ckpt_value *shape)
{
    int64_t sizes[CKPT_MAX_RANK];
    uint8_t rank;
    if (!ckpt_read_sizes(sizes, &rank, shape))
        return false;
    for (int i = 0; i < rank; i++)
        if (__builtin_mul_overflow(*size, (uint64_t)sizes[i], size))
            return false;
    return true;
}

/* The bytes of one element. A record's type is a list of (name, type[, shape]). */
static bool measure(uint64_t *out, array *a, const ckpt_value *type)
{
    *out = 0;
    if (ckpt_value_string(type)) {
        const char *code = without_byte_order(type->text.data);
        a->has_objects |= *code == 'O';
        return *code && strchr("biufcmMOSUV", *code) &&
               !__builtin_mul_overflow(strtoull(code + 1, NULL, 10), *code == 'U' ? 4 : 1, out);
    }
    for (size_t i = 0; i < ckpt_value_count(type); i++) {
        const ckpt_value *field = ckpt_value_item(type, i), *shape = ckpt_value_item(field, 2);
        uint64_t size;
        if (!measure(&size, a, ckpt_value_item(field, 1)) ||
            (shape && !multiply_by_shape(&size, shape)) || __builtin_add_overflow(*out, size, out))
            return false;
    }
    return ckpt_value_is(type, CKPT_LIST);
}

static ckpt_status read_header(array *a)
{
    uint64_t magic, version, size;
    char usual[USUAL_HEADER + 1] = {0}, *text = usual;
    CKPT_TRY(ckpt_cursor_integer(&magic, &a->cursor, CKPT_NPY_MAGIC_SIZE));
    CKPT_TRY(ckpt_cursor_integer(&version, &a->cursor, 2));
    if (memcmp(&magic, CKPT_NPY_MAGIC, CKPT_NPY_MAGIC_SIZE) != 0)
        return garbled(a);
    if (version < 1 || version > 3)
        return CKPT_FAIL(a->cursor.err, CKPT_UNSUPPORTED, a->doc->info.path,
                         "%s has the unknown format version %d.%d; a newer ckpt may know it",
                         a->cursor.what, (int)(version & 0xFF), (int)(version >> 8));
    CKPT_TRY(ckpt_cursor_integer(&size, &a->cursor, version == 1 ? 2 : 4));
    if (size > MAX_HEADER)
        return garbled(a);
    CKPT_TRY(size <= USUAL_HEADER ? ckpt_cursor_read(usual, &a->cursor, size)
                                  : ckpt_cursor_copy(&text, &a->cursor, &a->doc->arena, size));
    const ckpt_value *header = text ? ckpt_literal_parse(a->doc, text, version < 3) : NULL;
    a->type = ckpt_value_get(header, "descr");
    a->shape = ckpt_value_get(header, "shape");
    bool valid = ckpt_value_bool(&a->column_major, ckpt_value_get(header, "fortran_order")) &&
                 measure(&a->size, a, a->type) && multiply_by_shape(&a->size, a->shape);
    return valid ? CKPT_OK : garbled(a);
}

/* A record stays whole, header and all, where it can: then its checksum is its tensor's. */
static ckpt_storage *place_data(int64_t *offset, const array *a, size_t unit)
{
    ckpt_doc *doc = a->doc;
    ckpt_extent *extent = a->cursor.extent;
    uint64_t start = ckpt_cursor_position(&a->cursor);
    if (!extent->record)
        return ckpt_storage_new(doc, ckpt_extent_new(&doc->arena, extent->source, start, a->size),
                                a->size, "cpu");
    if (start % unit == 0 && start + a->size == extent->size) {
        *offset = (int64_t)(start / unit);
        return ckpt_storage_new(doc, extent, extent->size, "cpu");
    }
    ckpt_join_part *part = ckpt_arena_alloc(&doc->arena, 1, sizeof *part);
    if (!part)
        return NULL;
    *part = (ckpt_join_part){extent, start, a->size};
    return ckpt_storage_joined(doc, part, 1);
}

static ckpt_status read_numbers(ckpt_value **out, array *a, ckpt_dtype dtype)
{
    int64_t shape[CKPT_MAX_RANK], strides[CKPT_MAX_RANK];
    ckpt_tensor view = {
        .dtype = dtype, .shape = shape, .strides = a->column_major ? strides : NULL};
    ckpt_read_sizes(shape, &view.rank, a->shape);
    for (uint64_t i = 0, step = 1; i < view.rank; step *= (uint64_t)shape[i++])
        strides[i] = (int64_t)step;
    if (!(view.storage = place_data(&view.offset, a, ckpt_dtype_size(dtype))))
        return ckpt_doc_exhausted(a->doc, a->cursor.err);
    view.storage->big_endian = a->type->text.data[0] == '>';
    view.storage->number_size = ckpt_dtype_number_size(dtype);
    CKPT_TRY(ckpt_cursor_skip(&a->cursor, a->size));
    *out = ckpt_value_new(a->doc, CKPT_NONE);
    return ckpt_tensor_init(a->doc, *out, &view, a->cursor.err);
}

static ckpt_status read_other(ckpt_value **out, array *a)
{
    ckpt_doc *doc = a->doc;
    char *data;
    CKPT_TRY(ckpt_cursor_copy(&data, &a->cursor, &doc->arena, a->size));
    ckpt_value *args = ckpt_tuple_new(doc), *bytes = ckpt_text_new(doc, CKPT_BYTES, data, a->size);
    ckpt_value *parts[] = {a->shape,
                           a->type,
                           bytes,
                           ckpt_int_new(doc, 0),
                           ckpt_none_new(doc),
                           ckpt_string_new(doc, a->column_major ? "F" : "C")};
    if (!args || !bytes || !ckpt_value_extend(doc, args, parts, CKPT_COUNT_OF(parts)))
        return ckpt_doc_exhausted(doc, a->cursor.err);
    bytes->variant = true; /* on a bytearray, the array is writable */
    *out = ckpt_object_new(doc, CKPT_CALL, ckpt_global_new(doc, "numpy", "ndarray"), args);
    return ckpt_doc_check_whole(doc, a->cursor.err);
}

ckpt_status ckpt_npy_read_array(ckpt_value **out, ckpt_doc *doc, ckpt_extent *extent,
                                ckpt_error *err)
{
    array a = {.doc = doc};
    ckpt_cursor_start(&a.cursor, &doc->reader, extent,
                      extent->record ? extent->record : "its array", err);
    CKPT_TRY(read_header(&a));
    const char *type = ckpt_value_string(a.type);
    ckpt_dtype dtype;
    if (a.has_objects)
        CKPT_TRY(ckpt_unpickle(out, doc, &a.cursor, NULL));
    else if (type && ckpt_dtype_parse(&dtype, without_byte_order(type), CKPT_SPELLING_NUMPY))
        CKPT_TRY(read_numbers(out, &a, dtype));
    else
        CKPT_TRY(read_other(out, &a));
    uint64_t rest = ckpt_cursor_left(&a.cursor);
    if (rest > 0)
        ckpt_doc_add_leftover(
            doc, ckpt_arena_print(&doc->arena, "%" PRIu64 " bytes after %s", rest, a.cursor.what));
    return CKPT_OK;
}

static ckpt_status npy_read(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_extent *whole = ckpt_extent_new(&doc->arena, doc->source, 0, doc->source->size);
    return whole ? ckpt_npy_read_array(&doc->root, doc, whole, err) : ckpt_doc_exhausted(doc, err);
}

/* A lone array is nearly always data, so a search for checkpoints passes it by. */
const ckpt_format_type ckpt_format_npy = {
    .id = CKPT_FORMAT_NPY,
    .name = "npy",
    .title = "NumPy array",
    .bare_arrays = true,
    .matches = npy_matches,
    .read = npy_read,
    .write = ckpt_npy_write,
    .output_endings = CKPT_NAMES(".npy"),
    .holds = ckpt_npy_holds,
    .holds_only = "one array of a type that NumPy has",
    .root = CKPT_ROOT_ARRAY,
};
