/* Threads that live for one call and take indexes from a shared counter. */
#include "io/pool.h"

#include <pthread.h>
#include <sched.h>

#include "util/bytes.h"

/* More would only wait for the disk, and each holds buffers. */
enum { MAX_THREADS = 16 };
/* Starting a thread takes about as long as this many bytes, or this many small jobs. */
enum { BYTES_PER_THREAD = 1 << 20, JOBS_PER_THREAD = 512 };
/* What all threads may hold for their jobs, unless that would leave fewer than two. */
enum { MEMORY_BUDGET = 40 << 20 };

typedef struct {
    ckpt_job job;
    void *context;
    size_t count, batch;
    atomic_size_t next;
    atomic_bool failed;
} queue;

typedef struct {
    queue *queue;
    pthread_t thread;
    ckpt_worker worker;
    size_t failed_at;
} member;

static void *work(void *argument)
{
    member *self = argument;
    queue *q = self->queue;
    for (size_t first; !q->failed && (first = atomic_fetch_add(&q->next, q->batch)) < q->count;)
        for (size_t i = first;
             i < ckpt_min(first + q->batch, q->count) && self->failed_at == SIZE_MAX; i++)
            if (q->job(q->context, i, &self->worker) != CKPT_OK) {
                self->failed_at = i;
                q->failed = true;
            }
    ckpt_reader_free(&self->worker.reader);
    return NULL;
}

size_t ckpt_core_count(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0
               ? ckpt_min((size_t)CPU_COUNT(&cores), MAX_THREADS)
               : MAX_THREADS;
}

void ckpt_appetite_add(ckpt_appetite *appetite, uint64_t job_memory)
{
    job_memory = ckpt_min(job_memory, MEMORY_BUDGET);
    appetite->total += job_memory;
    if (job_memory > appetite->largest)
        appetite->largest = job_memory;
}

/* The allocator keeps what a thread frees for that thread, so taking turns would save nothing. */
static size_t affordable_threads(ckpt_appetite appetite)
{
    if (appetite.total <= MEMORY_BUDGET)
        return MAX_THREADS;
    return MEMORY_BUDGET / ckpt_min(appetite.largest, MEMORY_BUDGET / 2);
}

ckpt_status ckpt_pool_run(size_t count, uint64_t bytes, ckpt_job job, void *context,
                          ckpt_error *err)
{
    return ckpt_pool_run_within((ckpt_appetite){0}, count, bytes, job, context, err);
}

ckpt_status ckpt_pool_run_within(ckpt_appetite appetite, size_t count, uint64_t bytes, ckpt_job job,
                                 void *context, ckpt_error *err)
{
    size_t useful = ckpt_min(count, 1 + bytes / BYTES_PER_THREAD + count / JOBS_PER_THREAD);
    size_t wanted = ckpt_min(ckpt_min(ckpt_core_count(), affordable_threads(appetite)), useful);
    /* Neighbours go to one thread when there are many, so that its read-ahead serves them. */
    queue q = {.job = job, .context = context, .count = count, .batch = 1 + count / 1024};
    member members[MAX_THREADS] = {{.queue = &q, .failed_at = SIZE_MAX}};
    size_t started = 1;
    for (; started < wanted; started++) {
        members[started] = members[0];
        if (pthread_create(&members[started].thread, NULL, work, &members[started]) != 0)
            break;
    }
    work(&members[0]);
    const member *first = &members[0];
    for (size_t i = 1; i < started; i++) {
        pthread_join(members[i].thread, NULL);
        if (members[i].failed_at < first->failed_at)
            first = &members[i];
    }
    if (first->failed_at == SIZE_MAX)
        return CKPT_OK;
    *err = first->worker.err;
    return err->status;
}
