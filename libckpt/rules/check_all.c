/* Checking many checkpoints. A large one keeps all cores busy by itself; small ones go side by
 * side. */
#include <pthread.h>
#include <sys/stat.h>

#include "ckpt/private/command.h"
#include "io/pool.h"
#include "util/text.h"

/* In a run this short the pool hands out single jobs, so no thread waits long for its turn. */
enum { LARGEST_SMALL_FILE = 1 << 20, LONGEST_RUN = 512 };

typedef struct {
    const char *const *paths;
    const ckpt_check_options *options;
    ckpt_report_visitor visit;
    void *context;
    size_t turn; /* the index of the path that is visited next */
    pthread_mutex_t lock;
    pthread_cond_t turn_changed;
} series;

static ckpt_status check_in_turn(void *context, size_t index, ckpt_worker *worker)
{
    series *s = context;
    ckpt_report *report;
    ckpt_status status = ckpt_check(&report, s->paths[index], s->options, &worker->err);
    pthread_mutex_lock(&s->lock);
    while (s->turn != index)
        pthread_cond_wait(&s->turn_changed, &s->lock);
    s->visit(s->context, s->paths[index], report, status == CKPT_OK ? NULL : &worker->err);
    s->turn++;
    pthread_cond_broadcast(&s->turn_changed);
    pthread_mutex_unlock(&s->lock);
    ckpt_report_close(report);
    return CKPT_OK;
}

/* A small index stands for shards of any size. */
static bool is_small(const char *path)
{
    struct stat found;
    return stat(path, &found) == 0 && S_ISREG(found.st_mode) &&
           found.st_size <= LARGEST_SMALL_FILE && !ckpt_name_ends(path, ".json");
}

void ckpt_check_all(const char *const *paths, size_t count, const ckpt_check_options *options,
                    ckpt_report_visitor visit, void *context)
{
    for (size_t first = 0, length; first < count; first += length) {
        length = 0;
        while (first + length < count && length < LONGEST_RUN && count > 1 &&
               is_small(paths[first + length]))
            length++;
        length += length == 0;
        series s = {paths + first,
                    options,
                    visit,
                    context,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .turn_changed = PTHREAD_COND_INITIALIZER};
        ckpt_error unused;
        (void)ckpt_pool_run(length, CKPT_MUCH_WORK, check_in_turn, &s, &unused);
    }
}
