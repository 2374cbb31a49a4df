/* Dense copies and casts, made on demand. */
#include "scan/derive.h"

#include "core/dtype.h"
#include "scan/elements.h"
#include "util/error.h"

typedef struct {
    ckpt_provider provider;
    const ckpt_tensor *source;
    const char *path, *name;
    ckpt_dtype dtype;
    bool in_stored_order;
} derivation;

typedef struct {
    const derivation *derivation;
    uint8_t *next;
} filling;

static ckpt_status fill(void *context, const void *elements, size_t size, ckpt_error *err)
{
    filling *f = context;
    const derivation *d = f->derivation;
    size_t count = size / ckpt_dtype_size(d->source->dtype);
    double excess = ckpt_dtype_convert(f->next, d->dtype, elements, d->source->dtype, count);
    f->next += count * ckpt_dtype_size(d->dtype);
    if (excess > 0)
        return CKPT_FAIL(err, CKPT_MISMATCH, d->path,
                         "%s would overflow %s: it holds a number of magnitude %g; choose a type "
                         "with a wider range",
                         d->name, ckpt_dtype_name(d->dtype), excess);
    return CKPT_OK;
}

static ckpt_status read_derived(void *out, const ckpt_provider *self, ckpt_reader *reader,
                                uint64_t offset, size_t size, ckpt_error *err)
{
    const derivation *d = (const derivation *)self;
    ckpt_reader *inner = ckpt_reader_inner(reader, 0);
    size_t unit = ckpt_dtype_size(d->dtype);
    if (!inner)
        return CKPT_FAIL_MEMORY(err, d->path);
    ckpt_tensor view = *d->source;
    if (d->in_stored_order)
        ckpt_tensor_flatten(&view, d->source);
    ckpt_status status = ckpt_elements_stream(&view, offset / unit, size / unit, inner,
                                              &(ckpt_sink){fill, &(filling){d, out}}, err);
    /* One flipped bit makes a huge number, and then the damage is the better explanation. */
    if (status == CKPT_MISMATCH)
        CKPT_TRY(ckpt_tensor_verify(d->source, inner, err));
    return status;
}

static ckpt_status verify_derived(const ckpt_provider *self, ckpt_reader *reader, ckpt_error *err)
{
    const derivation *d = (const derivation *)self;
    ckpt_reader *inner = ckpt_reader_inner(reader, 0);
    return inner ? ckpt_tensor_verify(d->source, inner, err) : CKPT_FAIL_MEMORY(err, d->path);
}

/* `stored` is the source as a vector, if its strides are to be kept. */
static ckpt_value *derive(ckpt_doc *doc, const ckpt_tensor *source, const ckpt_tensor *stored,
                          ckpt_dtype dtype, const char *name)
{
    derivation *d = ckpt_arena_alloc(&doc->arena, 1, sizeof *d);
    if (!d || !source)
        return NULL;
    *d = (derivation){
        {read_derived, verify_derived, ckpt_tensor_is_divisible(stored ? stored : source)},
        source,
        doc->info.path,
        name,
        dtype,
        stored != NULL};
    ckpt_value *value = ckpt_value_new(doc, CKPT_NONE);
    ckpt_error ignored;
    ckpt_tensor view = {.storage =
                            ckpt_storage_provided_as(doc, &d->provider, dtype, source->count),
                        .shape = source->shape,
                        .strides = stored ? source->strides : NULL,
                        .dtype = dtype,
                        .rank = source->rank};
    if (!view.storage || ckpt_tensor_init(doc, value, &view, &ignored) != CKPT_OK)
        return NULL;
    view.storage->device = ckpt_tensor_device(source);
    /* So that it, too, is read in order. */
    view.storage->extent->deflated = source->storage && source->storage->extent->deflated;
    return value;
}

ckpt_value *ckpt_tensor_derive(ckpt_doc *doc, const ckpt_tensor *source, ckpt_dtype dtype)
{
    return derive(doc, ckpt_tensor_snapshot(doc, source), NULL, dtype, "a tensor");
}

ckpt_value *ckpt_tensor_cast(ckpt_doc *doc, const ckpt_tensor *source, ckpt_dtype dtype,
                             const char *name)
{
    ckpt_tensor stored;
    bool has_no_gaps = source && ckpt_tensor_flatten(&stored, source);
    return derive(doc, source, has_no_gaps ? &stored : NULL, dtype, name);
}
