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

/* How many threads are worth running at once. */
size_t ckpt_core_count(void);

/* For jobs that are each worth a thread, or whose size is not known. */
#define CKPT_MUCH_WORK UINT64_MAX

/* Calls `job` for each index below `count`, and stops early on a failure. The error is that of the
 * lowest index that failed, whatever the timing. The jobs read about `bytes` in all. */
ckpt_status ckpt_pool_run(size_t count, uint64_t bytes, ckpt_job job, void *context,
                          ckpt_error *err);

/* The memory that a set of jobs needs beyond their pieces. Zero is none. */
typedef struct {
    uint64_t total, largest;
} ckpt_appetite;

void ckpt_appetite_add(ckpt_appetite *appetite, uint64_t job_memory);
/* As ckpt_pool_run, on no more threads than keep that memory within a few tens of megabytes. */
ckpt_status ckpt_pool_run_within(ckpt_appetite appetite, size_t count, uint64_t bytes, ckpt_job job,
                                 void *context, ckpt_error *err);

#endif
