/* NumPy's and JAX's arrays and scalars inside pickles. Those of numbers become tensors on the
 * pickled bytes; those of text, records or objects stay inert. */
#include <string.h>

#include "core/dtype.h"
#include "formats/pickle/meanings.h"
#include "util/text.h"

typedef struct {
    const ckpt_value *dtype, *shape, *bytes; /* a scalar has no shape */
    bool column_major;
    const ckpt_value *axes; /* or NULL: the order in which the stored dimensions are to be seen */
} array_parts;

static bool read_dtype(ckpt_dtype *out, bool *big_endian, const ckpt_value *dtype)
{
    if (!ckpt_value_is(dtype, CKPT_OBJECT) || strcmp(ckpt_value_class(dtype), "numpy.dtype") != 0)
        return false;
    *big_endian = ckpt_value_equals(ckpt_value_item(dtype->recipe->state, 1), ">");
    const ckpt_value *type = ckpt_argument(dtype, 0);
    /* bfloat16 and float8 are classes of ml_dtypes, under PyTorch's names. */
    if (ckpt_value_is(type, CKPT_GLOBAL) &&
        ckpt_name_matches(type->global->name, "ml_dtypes.?(b)float*"))
        return ckpt_dtype_parse(out, strchr(type->global->name, '.') + 1, CKPT_SPELLING_TORCH);
    return ckpt_dtype_parse(out, ckpt_value_string(type), CKPT_SPELLING_NUMPY);
}

static bool permute(int64_t *shape, int64_t *strides, int rank, const ckpt_value *order)
{
    int64_t axes[CKPT_MAX_RANK], stored[2][CKPT_MAX_RANK];
    uint8_t count;
    if (!ckpt_read_sizes(axes, &count, order) || count != rank)
        return false;
    memcpy(stored[0], shape, count * sizeof *shape);
    memcpy(stored[1], strides, count * sizeof *strides);
    for (int i = 0; i < count; i++) {
        if (axes[i] < 0 || axes[i] >= rank)
            return false;
        shape[i] = stored[0][axes[i]];
        strides[i] = stored[1][axes[i]];
    }
    return true;
}

static ckpt_status become_array(ckpt_doc *doc, ckpt_value *object, array_parts parts,
                                ckpt_error *err)
{
    int64_t shape[CKPT_MAX_RANK], strides[CKPT_MAX_RANK], count = 1;
    ckpt_tensor view = {.form = CKPT_TENSOR_NUMPY, .shape = shape, .strides = strides};
    ckpt_dtype dtype;
    bool big_endian;
    /* Python 2 keeps the bytes in a `str`. */
    bool raw = ckpt_value_is(parts.bytes, CKPT_BYTES) ||
               (ckpt_value_is(parts.bytes, CKPT_STRING) && parts.bytes->variant);
    if (!raw || !read_dtype(&dtype, &big_endian, parts.dtype) ||
        (parts.shape && !ckpt_read_sizes(shape, &view.rank, parts.shape)))
        return CKPT_OK;
    for (int step = 0; step < view.rank; step++) {
        int i = parts.column_major ? step : view.rank - 1 - step;
        strides[i] = count;
        if (__builtin_mul_overflow(count, shape[i], &count))
            return CKPT_OK;
    }
    if (parts.axes && !permute(shape, strides, view.rank, parts.axes))
        return CKPT_OK;
    view.dtype = dtype;
    if (!(view.storage =
              ckpt_storage_in_memory(doc, parts.bytes->text.data, parts.bytes->text.size)))
        return ckpt_doc_exhausted(doc, err);
    view.storage->host_only = true;
    view.storage->big_endian = big_endian;
    view.storage->number_size = ckpt_dtype_number_size(dtype);
    return ckpt_tensor_init(doc, object, &view, err);
}

/* The state is ([version,] shape, dtype, is Fortran, bytes). */
static ckpt_status read_state(ckpt_doc *doc, ckpt_value *object, const ckpt_value *state,
                              ckpt_error *err)
{
    size_t count = ckpt_value_count(state);
    if (!ckpt_value_is(state, CKPT_TUPLE) || count < 4 || count > 5)
        return CKPT_OK;
    ckpt_value **last = state->items.slots + count - 4;
    bool fortran = (last[2]->kind == CKPT_BOOL || last[2]->kind == CKPT_INT) && last[2]->integer;
    return become_array(doc, object, (array_parts){last[1], last[0], last[3], fortran, NULL}, err);
}

static ckpt_status array_from_state(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    return read_state(doc, object, object->recipe->state, err);
}

/* JAX's arguments are NumPy's function, its arguments and the state of what it returns. */
static ckpt_status jax_array(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_value *function = ckpt_argument(object, 0);
    return ckpt_value_is(function, CKPT_GLOBAL) &&
                   ckpt_name_matches(function->global->name,
                                     "numpy.?(_)core.multiarray._reconstruct")
               ? read_state(doc, object, ckpt_argument(object, 2), err)
               : CKPT_OK;
}

static ckpt_status array_from_buffer(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_value *order = ckpt_argument(object, 3);
    array_parts parts = {ckpt_argument(object, 1), ckpt_argument(object, 2),
                         ckpt_argument(object, 0), ckpt_value_equals(order, "F"),
                         ckpt_value_equals(order, "K") ? ckpt_argument(object, 4) : NULL};
    return parts.column_major || parts.axes || ckpt_value_equals(order, "C")
               ? become_array(doc, object, parts, err)
               : CKPT_OK;
}

static ckpt_status scalar(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    return become_array(
        doc, object,
        (array_parts){ckpt_argument(object, 0), NULL, ckpt_argument(object, 1), false, NULL}, err);
}

const ckpt_meaning ckpt_numpy_meanings[] = {
    {"numpy.core.multiarray._reconstruct", NULL, array_from_state},
    {"numpy.core.multiarray.scalar", scalar, NULL},
    {"numpy.core.numeric._frombuffer", array_from_buffer, NULL},
    {"numpy._core.multiarray._reconstruct", NULL, array_from_state},
    {"numpy._core.multiarray.scalar", scalar, NULL},
    {"numpy._core.numeric._frombuffer", array_from_buffer, NULL},
    {"jax._src.array._reconstruct_array", jax_array, NULL},
    {NULL, NULL, NULL},
};
