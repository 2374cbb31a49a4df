/* What the reader and the writer of safetensors share. */
#ifndef CKPT_SAFETENSORS_H
#define CKPT_SAFETENSORS_H

#include "formats/formats.h"

/* Bits in one safetensors element, which is less than a byte for 4- and 6-bit floats. */
static inline int64_t ckpt_safetensors_bits(ckpt_dtype dtype)
{
    if (dtype == CKPT_FLOAT6_E2M3_BYTES || dtype == CKPT_FLOAT6_E3M2_BYTES)
        return 6;
    return dtype == CKPT_FLOAT4_E2M1FN_X2 ? 4 : 8 * (int64_t)ckpt_dtype_size(dtype);
}

/* The library's own limit. */
#define CKPT_SAFETENSORS_MAX_HEADER 100000000

ckpt_status ckpt_safetensors_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
bool ckpt_safetensors_holds(const ckpt_value *value);

#endif
