/* Dense copies and casts, made on demand. */
#include "scan/derive.h"

#include "core/dtype.h"
#include "core/error.h"
#include "scan/elements.h"

typedef struct {
    ckpt_provider provider;
    ckpt_tensor source;
    ckpt_dtype dtype;
    const char *path;
} derivation;

static ckpt_status read_derived(void *out, const ckpt_provider *self, ckpt_reader *reader,
                                uint64_t offset, size_t size, ckpt_error *err)
{
    const derivation *d = (const derivation *)self;
    ckpt_reader *inner = ckpt_reader_inner(reader, 0);
    size_t unit = ckpt_dtype_size(d->dtype);
    return inner ? ckpt_elements_convert(out, d->dtype, &d->source, offset / unit, size / unit,
                                         inner, err)
                 : CKPT_FAIL_MEMORY(err, d->path);
}

static ckpt_status verify_derived(const ckpt_provider *self, ckpt_reader *reader, ckpt_error *err)
{
    const derivation *d = (const derivation *)self;
    ckpt_reader *inner = ckpt_reader_inner(reader, 0);
    return inner ? ckpt_tensor_verify(&d->source, inner, err) : CKPT_FAIL_MEMORY(err, d->path);
}

ckpt_value *ckpt_tensor_derive(ckpt_doc *doc, const ckpt_tensor *source, ckpt_dtype dtype)
{
    derivation *d = ckpt_arena_alloc(&doc->arena, 1, sizeof *d);
    if (!d)
        return NULL;
    *d = (derivation){{read_derived, verify_derived}, *source, dtype, doc->info.path};
    ckpt_tensor view = {.dtype = dtype, .rank = source->rank, .shape = source->shape};
    ckpt_value *value = ckpt_value_new(doc, CKPT_NONE);
    ckpt_error ignored;
    view.storage = ckpt_storage_provided(doc, &d->provider, source->count * ckpt_dtype_size(dtype));
    if (!view.storage || ckpt_tensor_init(doc, value, &view, &ignored) != CKPT_OK)
        return NULL;
    view.storage->device = ckpt_tensor_device(source);
    view.storage->number_size = (uint8_t)ckpt_dtype_size(ckpt_dtype_component(dtype));
    return value;
}
