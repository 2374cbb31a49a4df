/* What the writers of plain arrays share. */
#ifndef CKPT_WRITING_H
#define CKPT_WRITING_H

#include "core/doc.h"
#include "io/output.h"

typedef struct {
    ckpt_output *output;
    uint32_t *crc; /* of the bytes written through this; or NULL */
} ckpt_summed_output;

void ckpt_write_bytes(ckpt_summed_output *to, const void *data, size_t size);
/* Row-major and little-endian. Once the last element is written, the output does not finish well
 * unless the tensor's checksums hold. */
ckpt_status ckpt_write_elements(ckpt_summed_output *to, ckpt_doc *doc, const ckpt_tensor *tensor,
                                uint64_t first, uint64_t count, ckpt_error *err);

/* Returns CKPT_UNSUPPORTED. `reason` ends with the next step. */
ckpt_status ckpt_refuse_entry(const ckpt_doc *doc, const ckpt_value *key, const char *reason,
                              ckpt_error *err);

#endif
