/* What reading a checkpoint's records and reading a log share. */
#ifndef CKPT_READINGS_H
#define CKPT_READINGS_H

#include "ckpt/private/history.h"
#include "core/doc.h"

typedef struct {
    ckpt_reading_visitor visit;
    void *context;
    const char *source;
} ckpt_recorder;

/* Passes a number on if its name is that of a reading. */
void ckpt_record_number(const ckpt_recorder *to, const char *name, int64_t step, double value);
/* The same for a map's entries, and those of its "validation". With `none_is_nan`, None stands for
 * a number that is not finite. */
void ckpt_record_entries(const ckpt_recorder *to, const ckpt_value *map, int64_t step,
                         bool none_is_nan);

#endif
