/* The saves of a run, and how far it had come in each. */
#ifndef TOOLS_SAVES_H
#define TOOLS_SAVES_H

#include <time.h>

#include "command.h"

typedef struct {
    const char *path;
    int64_t epoch, step; /* -1 where unknown */
    uint64_t bytes;
    size_t weight_count;
    struct timespec modified;
    bool opened, is_link;
    bool step_from_name; /* it tells no step, so that of its name is taken */
    const char *problem; /* why it is passed over, or NULL; at first, that it cannot be read */
} found_save;

typedef struct {
    found_save *items;
    size_t count;
} save_list;

/* A failure of the machine, rather than a fault of the file. */
static inline bool could_not_look(ckpt_status status)
{
    return status == CKPT_IO || status == CKPT_NO_MEMORY;
}

/* Sets `opened` and what the document tells, or else `err`. */
void read_counters(found_save *save, ckpt_doc *doc, ckpt_error *err);
/* A visitor for ckpt_find_checkpoints, whose context is a save_list. Reads only the structure. */
ckpt_status add_save(void *context, const char *path, ckpt_error *err);
/* By the counters stored in them. What cannot be opened comes before all others, unless
 * its name gave its step. */
void sort_newest_first(save_list *all);

#endif
