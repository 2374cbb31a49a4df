/* Reading tensors into the caller's memory, and values as numbers. */
#include <inttypes.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/dtype.h"
#include "io/pool.h"
#include "scan/elements.h"
#include "util/bytes.h"
#include "util/error.h"

#ifndef MADV_POPULATE_WRITE /* named by glibc since 2.35 */
#define MADV_POPULATE_WRITE 23
#endif

typedef struct {
    ckpt_dtype from, to;
    void *next;
} conversion;

static ckpt_status convert(void *context, const void *elements, size_t size, ckpt_error *err)
{
    (void)err;
    conversion *c = context;
    size_t count = size / ckpt_dtype_size(c->from);
    ckpt_dtype_convert(c->next, c->to, elements, c->from, count);
    c->next = (uint8_t *)c->next + count * ckpt_dtype_size(c->to);
    return CKPT_OK;
}

/* The caller's memory is often fresh, and asking for its pages at once is far cheaper than a fault
 * for each. A kernel that cannot do so says no, which costs nothing. */
static void populate(uint8_t *memory, size_t size)
{
    if (size < CKPT_PIECE)
        return;
    size_t before = (uintptr_t)memory % (size_t)getpagesize();
    madvise(memory - before, before + size, MADV_POPULATE_WRITE);
}

static ckpt_status read_as(void *out, ckpt_dtype dtype, const ckpt_tensor *tensor, uint64_t first,
                           uint64_t count, ckpt_reader *reader, ckpt_error *err)
{
    populate(out, count * ckpt_dtype_size(dtype));
    if (dtype == tensor->dtype)
        return ckpt_elements_copy(out, tensor, first, count, reader, err);
    conversion c = {tensor->dtype, dtype, out};
    return ckpt_elements_stream(tensor, first, count, reader, &(ckpt_sink){convert, &c}, err);
}

/* A long read, which threads divide among them. */
typedef struct {
    uint8_t *out;
    ckpt_dtype dtype;
    const ckpt_tensor *tensor;
    uint64_t first, count;
} long_read;

static ckpt_status read_share(void *context, size_t index, ckpt_worker *worker)
{
    const long_read *r = context;
    uint64_t done = index * CKPT_SHARE;
    return read_as(r->out + done * ckpt_dtype_size(r->dtype), r->dtype, r->tensor, r->first + done,
                   ckpt_min(CKPT_SHARE, r->count - done), &worker->reader, &worker->err);
}

static ckpt_status read_range(void *out, ckpt_dtype dtype, const ckpt_tensor *tensor,
                              uint64_t first, uint64_t count, ckpt_error *err)
{
    if (count <= CKPT_SHARE || !ckpt_tensor_is_divisible(tensor))
        return read_as(out, dtype, tensor, first, count, &ckpt_tensor_doc(tensor)->reader, err);
    return ckpt_pool_run((count - 1) / CKPT_SHARE + 1, CKPT_MUCH_WORK, read_share,
                         &(long_read){out, dtype, tensor, first, count}, err);
}

bool ckpt_tensor_reads_as(const ckpt_tensor *tensor, ckpt_dtype dtype)
{
    bool real = ckpt_dtype_is_real(tensor->dtype);
    return ckpt_tensor_has_data(tensor) &&
           (dtype == tensor->dtype || (real && (dtype == CKPT_FLOAT32 || dtype == CKPT_FLOAT64)));
}

ckpt_status ckpt_tensor_read(void *out, ckpt_dtype dtype, const ckpt_value *value, uint64_t first,
                             uint64_t count, ckpt_error *err)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || !ckpt_tensor_has_data(tensor))
        return ckpt_fail(err, CKPT_INVALID,
                         "the value is not a tensor with data; check its kind and form first");
    ckpt_doc *doc = ckpt_tensor_doc(tensor);
    if (!ckpt_tensor_reads_as(tensor, dtype))
        return CKPT_FAIL(err, CKPT_INVALID, doc->info.path,
                         "a %s tensor cannot be read as %s; read it as its own type",
                         ckpt_dtype_name(tensor->dtype), ckpt_dtype_name(dtype));
    uint64_t available = ckpt_tensor_payload(tensor)->count;
    if (first > available || count > available - first)
        return CKPT_FAIL(err, CKPT_INVALID, doc->info.path,
                         "a tensor has only %" PRIu64 " elements; ask for no more", available);
    CKPT_TRY(read_range(out, dtype, tensor, first, count, err));
    return ckpt_tensor_verify(tensor, &doc->reader, err);
}

static bool read_single(void *out, ckpt_dtype dtype, const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || tensor->count != 1 || tensor->form == CKPT_TENSOR_QUANTIZED ||
        !ckpt_tensor_reads_as(tensor, dtype))
        return false;
    ckpt_error err;
    ckpt_status status = ckpt_tensor_read(out, dtype, value, 0, 1, &err);
    /* The caller takes it for no number, so what it makes of the document must not be saved. */
    ckpt_doc *doc = ckpt_tensor_doc(tensor);
    if ((status == CKPT_IO || status == CKPT_NO_MEMORY) && !doc->failure)
        doc->failure = (const ckpt_error *)ckpt_arena_copy(&doc->arena, &err, sizeof err);
    return status == CKPT_OK;
}

bool ckpt_value_float(double *out, const ckpt_value *value)
{
    double number = 0;
    if (ckpt_value_is(value, CKPT_FLOAT))
        number = value->real;
    else if (ckpt_value_is(value, CKPT_INT))
        number = (double)value->integer;
    else if (!read_single(&number, CKPT_FLOAT64, value))
        return false;
    *out = number;
    return true;
}

bool ckpt_value_int(int64_t *out, const ckpt_value *value)
{
    int64_t integer = 0;
    double real;
    if (ckpt_value_is(value, CKPT_INT))
        *out = value->integer;
    else if (read_single(&integer, CKPT_INT64, value))
        *out = integer;
    else if (ckpt_value_float(&real, value) && real == floor(real) && fabs(real) < 0x1p63)
        *out = (int64_t)real;
    else
        return false;
    return true;
}
