/* Runs independent jobs on all cores. */
#ifndef CKPT_POOL_H
#define CKPT_POOL_H

#include "io/reader.h"

/* What a thread keeps from one job to the next. */
typedef struct {
    ckpt_reader reader;
    ckpt_error err;
} ckpt_worker;

typedef ckpt_status (*ckpt_job)(void *context, size_t index, ckpt_worker *worker);

/* Calls `job` for each index below `count`, and stops early on a failure. The error is that of the
 * lowest index that failed, whatever the timing. */
ckpt_status ckpt_pool_run(size_t count, ckpt_job job, void *context, ckpt_error *err);

#endif
