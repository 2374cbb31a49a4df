/* Writing .npy: numbers row-major and little-endian, and any other array as it was read. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "formats/numpy/numpy.h"
#include "formats/pickle/meanings.h"
#include "formats/pickle/pickle.h"
#include "util/text.h"

enum { ALIGNMENT = 64 };

static bool is_raw_array(const ckpt_value *value)
{
    return value->kind == CKPT_OBJECT && strcmp(ckpt_value_class(value), "numpy.ndarray") == 0 &&
           ckpt_value_is(ckpt_argument(value, CKPT_NDARRAY_BYTES), CKPT_BYTES) &&
           ckpt_value_string(ckpt_argument(value, CKPT_NDARRAY_ORDER));
}

/* The state is (version, shape, type, is Fortran, a list of the objects). */
ckpt_value *ckpt_npy_objects(const ckpt_value *value)
{
    if (value->kind != CKPT_OBJECT || !ckpt_name_starts(ckpt_value_class(value), "numpy.") ||
        !ckpt_name_ends(ckpt_value_class(value), "._reconstruct"))
        return NULL;
    ckpt_value *objects = ckpt_value_item(value->recipe->state, 4);
    if (!ckpt_value_is(objects, CKPT_LIST))
        return NULL;
    bool has_dimensions = ckpt_value_count(ckpt_value_item(value->recipe->state, 1)) > 0;
    return has_dimensions ? objects : ckpt_value_item(objects, 0);
}

const char *ckpt_npy_odd_numbers(const ckpt_value *value)
{
    const char *type =
        is_raw_array(value) ? ckpt_value_string(ckpt_argument(value, CKPT_NDARRAY_TYPE)) : NULL;
    return type && ckpt_name_matches(type, "?([<>=|])[fcV]+([0-9])") ? type : NULL;
}

bool ckpt_npy_holds(const ckpt_value *value)
{
    if (value->kind != CKPT_TENSOR)
        return is_raw_array(value) || ckpt_npy_objects(value);
    return ckpt_tensor_is_array(value->tensor) &&
           ckpt_dtype_spell(value->tensor->dtype, CKPT_SPELLING_NUMPY);
}

uint64_t ckpt_npy_data_size(const ckpt_value *array)
{
    if (array->kind == CKPT_TENSOR)
        return ckpt_tensor_bytes(array->tensor);
    return is_raw_array(array) ? ckpt_argument(array, CKPT_NDARRAY_BYTES)->text.size : 0;
}

static bool describe(FILE *stream, const ckpt_value *array)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(array);
    bool raw = is_raw_array(array), valid = true;
    fputs("{'descr': ", stream);
    if (tensor)
        fprintf(stream, "'%c%s'", ckpt_dtype_size(tensor->dtype) > 1 ? '<' : '|',
                ckpt_dtype_spell(tensor->dtype, CKPT_SPELLING_NUMPY));
    else if (raw)
        valid = ckpt_literal_print(stream, ckpt_argument(array, CKPT_NDARRAY_TYPE));
    else
        fputs("'|O'", stream);
    bool column_major = raw && ckpt_value_equals(ckpt_argument(array, CKPT_NDARRAY_ORDER), "F");
    fprintf(stream, ", 'fortran_order': %s, 'shape': ", column_major ? "True" : "False");
    if (tensor) {
        fputc('(', stream);
        for (int i = 0; i < tensor->rank; i++)
            fprintf(stream, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
        fputs(tensor->rank == 1 ? ",)" : ")", stream);
    } else {
        valid &= ckpt_literal_print(stream, raw ? ckpt_argument(array, CKPT_NDARRAY_SHAPE)
                                                : ckpt_value_item(array->recipe->state, 1));
    }
    return fputs(", }", stream) != EOF && valid;
}

/* Version 1 where it will do. Version 3 has a longer length, and is UTF-8. */
static void put_header(ckpt_summed_output *to, const char *text, size_t size)
{
    bool wide = size > UINT16_MAX - ALIGNMENT;
    for (size_t i = 0; i < size; i++)
        wide |= (uint8_t)text[i] >= 0x80;
    uint8_t start[CKPT_NPY_MAGIC_SIZE + 6] = CKPT_NPY_MAGIC, padding[ALIGNMENT];
    size_t length_size = wide ? 4 : 2, start_size = CKPT_NPY_MAGIC_SIZE + 2 + length_size,
           padding_size = ALIGNMENT - (start_size + size) % ALIGNMENT;
    ckpt_store_le(ckpt_store_le(start + CKPT_NPY_MAGIC_SIZE, wide ? 3 : 1, 2), size + padding_size,
                  length_size);
    memset(padding, ' ', sizeof padding);
    padding[padding_size - 1] = '\n';
    ckpt_write_bytes(to, start, start_size);
    ckpt_write_bytes(to, text, size);
    ckpt_write_bytes(to, padding, padding_size);
}

static ckpt_status write_header(ckpt_summed_output *to, const ckpt_doc *doc,
                                const ckpt_value *array, ckpt_error *err)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    bool valid = stream && describe(stream, array), closed = stream && fclose(stream) == 0;
    if (valid && closed)
        put_header(to, text, size);
    free(text);
    if (!closed)
        return CKPT_FAIL_MEMORY(err, doc->info.path);
    return valid ? CKPT_OK
                 : CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                             "a NumPy array has an impossible type or shape");
}

static const char *note_storage(void *context, ckpt_storage *storage)
{
    (void)storage;
    *(bool *)context = true;
    return "";
}

static ckpt_status write_objects(ckpt_summed_output *to, ckpt_doc *doc, const ckpt_value *array,
                                 ckpt_error *err)
{
    uint32_t crc;
    uint64_t start = ckpt_output_position(to->output);
    bool has_storages = false;
    ckpt_pickle_target target = {to->output, note_storage, &has_storages, false,
                                 doc->discarded_calls};
    CKPT_TRY(ckpt_pickle(&crc, doc, array, &target, err));
    if (has_storages)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "an array of objects holds PyTorch tensors; write a PyTorch file instead");
    if (to->crc)
        *to->crc = ckpt_crc32_join(*to->crc, crc, ckpt_output_position(to->output) - start);
    return CKPT_OK;
}

ckpt_status ckpt_npy_write_array(ckpt_summed_output *to, ckpt_doc *doc, const ckpt_value *array,
                                 ckpt_error *err)
{
    CKPT_TRY(write_header(to, doc, array, err));
    if (array->kind == CKPT_TENSOR)
        return ckpt_write_elements(to, doc, array->tensor, 0, array->tensor->count, err);
    if (!is_raw_array(array))
        return write_objects(to, doc, array, err);
    const ckpt_value *bytes = ckpt_argument(array, CKPT_NDARRAY_BYTES);
    ckpt_write_bytes(to, bytes->text.data, bytes->text.size);
    return CKPT_OK;
}

ckpt_status ckpt_npy_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err)
{
    ckpt_output_expect(output, ckpt_npy_data_size(doc->root));
    return ckpt_npy_write_array(&(ckpt_summed_output){output, NULL}, doc, doc->root, err);
}
