/* The saves of a run: how far it had come in each, and their order. */
#ifndef CKPT_PUBLIC_SAVES_H
#define CKPT_PUBLIC_SAVES_H

#include <ckpt/base.h>

CKPT_BEGIN_API

typedef struct {
    const char *path;
    int64_t epoch, step; /* -1 where unknown. Without a step of its own, its optimizer's */
    int64_t modified_seconds, modified_nanoseconds;
    uint64_t bytes;
    size_t weight_count;
    bool opened, is_link;
    bool has_counters;   /* it told an epoch or a step, so a caller need not guess from its name */
    const char *problem; /* the machine's failure to read it, or NULL; damage is none */
} ckpt_save;

/* As ckpt_find_checkpoints, reading the structure of each. With `salvage`, damaged ones are opened
 * too where that is possible. A save's text lasts only for the call. */
ckpt_status ckpt_saves_find(const char *path, bool salvage,
                            void (*visit)(void *context, const ckpt_save *save), void *context,
                            ckpt_error *err);
/* The newest first, by their counters. What did not open and has no step comes before all others.
 */
void ckpt_saves_sort(ckpt_save *saves, size_t count);

CKPT_END_API
#endif
