/* Keeping the saves that the library lists. */
#include "saves.h"

#include <stdlib.h>

static void keep(void *context, const ckpt_save *save)
{
    save_list *all = context;
    all->items = grow(all->items, all->count, sizeof *all->items);
    ckpt_save *kept = &all->items[all->count++];
    *kept = *save;
    kept->path = duplicate(save->path);
    kept->problem = save->problem ? duplicate(save->problem) : NULL;
}

void add_saves(save_list *all, const char *path, bool salvage)
{
    ckpt_error err;
    if (ckpt_saves_find(path, salvage, keep, all, &err) != CKPT_OK)
        exit(report(&err));
}
