/* Listing a run's saves, and putting them in order. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "state/roles.h"
#include "util/error.h"

typedef struct {
    bool salvage;
    void (*visit)(void *context, const ckpt_save *save);
    void *context;
} listing;

/* Without a counter or an optimizer that has one, a run still has its scheduler's. */
static int64_t furthest_step(const ckpt_roles *roles)
{
    int64_t steps = ckpt_roles_steps(roles), scheduler = -1;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++)
        if (role->kind == CKPT_ROLE_SCHEDULER && role->updates > scheduler)
            scheduler = role->updates;
    return steps >= 0 ? steps : scheduler;
}

static ckpt_status read_counters(ckpt_save *save, ckpt_doc *doc, ckpt_error *err)
{
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_roles_find(&roles, doc, err));
    save->opened = true;
    save->epoch = roles->epoch;
    save->step = furthest_step(roles);
    save->has_counters = save->epoch >= 0 || save->step >= 0;
    save->bytes = doc->info.file_size;
    for (size_t i = 0; i < roles->count; i++)
        if (roles->roles[i].kind == CKPT_ROLE_WEIGHTS)
            save->weight_count += ckpt_value_count(roles->roles[i].tensors);
    return CKPT_OK;
}

/* A failure of the machine, rather than a fault of the file, becomes the save's problem. */
static void try_reading(ckpt_save *save, bool salvage, ckpt_error *err)
{
    ckpt_doc *doc;
    ckpt_status status = (salvage ? ckpt_doc_salvage : ckpt_doc_open)(&doc, save->path, err);
    if (status == CKPT_OK)
        status = read_counters(save, doc, err);
    if (status == CKPT_IO || status == CKPT_NO_MEMORY)
        save->problem = err->message;
    ckpt_doc_close(doc);
}

static ckpt_status list_save(void *context, const char *path, ckpt_error *err)
{
    const listing *l = context;
    struct stat own = {0}, target = {0};
    bool dated = lstat(path, &own) == 0 && stat(path, &target) == 0;
    const ckpt_save unread = {.path = path,
                              .epoch = -1,
                              .step = -1,
                              .modified_seconds = target.st_mtim.tv_sec,
                              .modified_nanoseconds = target.st_mtim.tv_nsec,
                              .is_link = S_ISLNK(own.st_mode)};
    ckpt_save save = unread;
    try_reading(&save, false, err);
    /* Its age is unknown, so it must not be chosen even if it can be read later. */
    if (!dated && !save.problem) {
        ckpt_error_set(err, CKPT_IO, path, "cannot find its date; check the disk");
        save = unread;
        save.problem = err->message;
    }
    /* A cut file usually keeps its counters, and with them its place in the run. */
    if (l->salvage && !save.opened && !save.problem)
        try_reading(&save, true, err);
    l->visit(l->context, &save);
    return CKPT_OK;
}

ckpt_status ckpt_saves_find(const char *path, bool salvage,
                            void (*visit)(void *context, const ckpt_save *save), void *context,
                            ckpt_error *err)
{
    return ckpt_find_checkpoints(path, list_save, &(listing){salvage, visit, context}, err);
}

#define DESCENDING(a, b)                                                                           \
    if ((a) != (b))                                                                                \
    return (a) > (b) ? -1 : 1

/* What has no known age comes first, so that it is reported whatever its age is. */
static int newest_first(const void *left, const void *right, void *by_epoch)
{
    const ckpt_save *a = left, *b = right;
    DESCENDING(b->opened || b->step >= 0, a->opened || a->step >= 0);
    if (*(const bool *)by_epoch)
        DESCENDING(a->epoch, b->epoch);
    DESCENDING(a->step, b->step);
    DESCENDING(a->epoch, b->epoch);
    DESCENDING(b->is_link, a->is_link);
    DESCENDING(a->modified_seconds, b->modified_seconds);
    DESCENDING(a->modified_nanoseconds, b->modified_nanoseconds);
    return strverscmp(b->path, a->path);
}

/* Some scripts count their step within the epoch, and some save none. Then the epoch leads. */
void ckpt_saves_sort(ckpt_save *saves, size_t count)
{
    bool by_epoch = false;
    if (count == 0)
        return;
    qsort_r(saves, count, sizeof *saves, newest_first, &by_epoch);
    for (size_t i = 1; i < count; i++)
        by_epoch |= saves[i - 1].epoch >= 0 && saves[i].epoch > saves[i - 1].epoch;
    if (by_epoch)
        qsort_r(saves, count, sizeof *saves, newest_first, &by_epoch);
}
