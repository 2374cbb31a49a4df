/* What the writers of plain arrays share. */
#include "formats/writing.h"

#include "scan/elements.h"
#include "util/error.h"

void ckpt_write_bytes(ckpt_summed_output *to, const void *data, size_t size)
{
    if (to->crc)
        *to->crc = ckpt_crc32(*to->crc, data, size);
    ckpt_output_write(to->output, data, size);
}

/* Fails only to stop the stream. The output keeps the cause. */
static ckpt_status write_piece(void *context, const void *elements, size_t size, ckpt_error *err)
{
    (void)err;
    ckpt_summed_output *to = context;
    ckpt_write_bytes(to, elements, size);
    return ckpt_output_has_failed(to->output) ? CKPT_IO : CKPT_OK;
}

ckpt_status ckpt_write_elements(ckpt_summed_output *to, ckpt_doc *doc, const ckpt_tensor *tensor,
                                uint64_t first, uint64_t count, ckpt_error *err)
{
    size_t unit = ckpt_dtype_size(tensor->dtype);
    if (ckpt_tensor_is_as_stored(tensor) &&
        (!tensor->storage->extent->provider || ckpt_output_position(to->output) % unit == 0)) {
        ckpt_output_copy(to->output, (ckpt_copy){tensor->storage->extent,
                                                 ((uint64_t)tensor->offset + first) * unit,
                                                 count * unit, to->crc});
        return CKPT_OK;
    }
    ckpt_status status = ckpt_elements_stream(tensor, first, count, &doc->reader,
                                              &(ckpt_sink){write_piece, to}, err);
    if (ckpt_output_has_failed(to->output))
        return CKPT_OK;
    CKPT_TRY(status);
    return first + count == tensor->count ? ckpt_tensor_verify(tensor, &doc->reader, err) : CKPT_OK;
}

ckpt_status ckpt_refuse_entry(const ckpt_doc *doc, const ckpt_value *key, const char *reason,
                              ckpt_error *err)
{
    char name[200];
    ckpt_value_format(name, sizeof name, key);
    return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path, "entry %s cannot be kept: %s", name,
                     reason);
}
