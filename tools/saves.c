/* Listing saves, and putting them in order. */
#include "saves.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A run without a counter of its own still has its optimizer's, or its scheduler's. */
static int64_t furthest_step(const ckpt_roles *roles)
{
    int64_t optimizer = -1, scheduler = -1;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        if (role->kind == CKPT_ROLE_OPTIMIZER && role->optimizer->max_step > optimizer)
            optimizer = role->optimizer->max_step;
        if (role->kind == CKPT_ROLE_SCHEDULER && role->updates > scheduler)
            scheduler = role->updates;
    }
    return roles->step >= 0 ? roles->step : optimizer >= 0 ? optimizer : scheduler;
}

void read_counters(found_save *save, ckpt_doc *doc, ckpt_error *err)
{
    const ckpt_roles *roles;
    if (ckpt_roles_find(&roles, doc, err) != CKPT_OK)
        return;
    save->opened = true;
    save->epoch = roles->epoch;
    save->step = furthest_step(roles);
    save->bytes = ckpt_doc_describe(doc)->file_size;
    for (size_t i = 0; i < roles->count; i++)
        if (roles->roles[i].kind == CKPT_ROLE_WEIGHTS)
            save->weight_count += ckpt_value_count(roles->roles[i].tensors);
}

ckpt_status add_save(void *context, const char *path, ckpt_error *err)
{
    save_list *all = context;
    struct stat own = {0}, target = {0};
    bool dated = lstat(path, &own) == 0 && stat(path, &target) == 0;
    found_save save = {.path = duplicate(path),
                       .epoch = -1,
                       .step = -1,
                       .modified = target.st_mtim,
                       .is_link = S_ISLNK(own.st_mode)};
    ckpt_doc *doc;
    if (ckpt_doc_open(&doc, path, err) == CKPT_OK)
        read_counters(&save, doc, err);
    /* Its age is unknown, so it must not be chosen even if it can be read later. */
    bool unreadable = !save.opened && could_not_look(err->status);
    if (!unreadable && !dated)
        ckpt_fail(err, CKPT_IO, "%s: cannot find its date; check the disk", path);
    if (unreadable || !dated) {
        save.problem = duplicate(err->message);
        save.opened = false;
        save.epoch = save.step = -1;
    }
    ckpt_doc_close(doc);
    all->items = grow(all->items, all->count, sizeof *all->items);
    all->items[all->count++] = save;
    return CKPT_OK;
}

#define DESCENDING(a, b)                                                                           \
    if ((a) != (b))                                                                                \
    return (a) > (b) ? -1 : 1

/* What cannot be opened comes first, so that it is reported whatever its age. */
static int newest_first(const void *left, const void *right, void *by_epoch)
{
    const found_save *a = left, *b = right;
    DESCENDING(b->opened || b->step_from_name, a->opened || a->step_from_name);
    if (*(const bool *)by_epoch)
        DESCENDING(a->epoch, b->epoch);
    DESCENDING(a->step, b->step);
    DESCENDING(a->epoch, b->epoch);
    DESCENDING(b->is_link, a->is_link);
    DESCENDING(a->modified.tv_sec, b->modified.tv_sec);
    DESCENDING(a->modified.tv_nsec, b->modified.tv_nsec);
    return strverscmp(b->path, a->path);
}

/* Some scripts count their step within the epoch, and some save none. Then the epoch leads. */
void sort_newest_first(save_list *all)
{
    bool by_epoch = false;
    qsort_r(all->items, all->count, sizeof *all->items, newest_first, &by_epoch);
    for (size_t i = 1; i < all->count; i++)
        by_epoch |= all->items[i - 1].epoch >= 0 && all->items[i].epoch > all->items[i - 1].epoch;
    if (by_epoch)
        qsort_r(all->items, all->count, sizeof *all->items, newest_first, &by_epoch);
}
