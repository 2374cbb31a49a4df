/* Converting: another format, only the weights, another type, or shards. */
#ifndef CKPT_PUBLIC_CONVERT_H
#define CKPT_PUBLIC_CONVERT_H

#include <ckpt/edit.h>

CKPT_BEGIN_API

typedef struct {
    /* Its extension names the format. With ".index.json" after that, it is always sharded. */
    const char *output;
    const char *only;  /* "weights" or "ema"; NULL for everything */
    const char *dtype; /* a float type, such as "bfloat16" or "bf16"; NULL to keep the types */
    uint64_t max_shard_size; /* in bytes; 0 for one file */
    bool drop_tied;          /* safetensors: keep one name of tied tensors, and record the others */
} ckpt_convert_options;

/* Makes the document fit the output's format, and tells each thing that this loses. A tensor of a
 * kind that the format lacks is an error. The document changes at once; follow with ckpt_plan_apply
 * for the same output, which is where a cast that overflows fails. */
ckpt_status ckpt_plan_convert(ckpt_plan *plan, const ckpt_convert_options *options,
                              ckpt_error *err);

CKPT_END_API
#endif
