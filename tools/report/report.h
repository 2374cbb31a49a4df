/* The parts of `ckpt report`. The page is a fixed program around blocks of JSON, which are written
 * as the saves are read, so that only two saves are open at a time. */
#ifndef TOOLS_REPORT_H
#define TOOLS_REPORT_H

#include <ckpt/private/command.h>
#include <ckpt/private/history.h>

#include "../checking.h"
#include "../saves.h"

/* For the comparisons that qsort calls. */
#define ASCENDING(a, b)                                                                            \
    if ((a) != (b))                                                                                \
    return (a) < (b) ? -1 : 1

static inline bool has_step_from_name(const ckpt_save *save)
{
    return save->step >= 0 && !save->has_counters;
}

static inline bool is_dated(const ckpt_save *save)
{
    return save->step >= 0 || save->epoch >= 0;
}

/* ---- series.c: saves whose names differ only in their numbers -------------------------------- */

bool is_same_series(const ckpt_save *a, const ckpt_save *b);
/* Gives a save without a counter the step in its name, if the rest of its series bear that out. */
void date_by_names(save_list saves);
/* Sets apart each series that is saved at the same moments as a larger one, twice or more. Returns
 * their patterns, such as "ema_*.pt", after a NULL for the rest; `numbers` gets each save's. */
word_list part_series(size_t *numbers, save_list saves);

/* ---- runs.c: which saves belong together ----------------------------------------------------- */

/* A save in which layers jumped, or stopped being finite. */
typedef struct {
    const ckpt_save *save, *since; /* NULL if there is none; the save before, or NULL */
    const char *layer;             /* the worst, or the first, of `count` */
    size_t count;
    double moved, factor; /* for a jump: how far that layer moved, and how many times as far */
} event;

/* Jumps in close succession. A run can have harmless ones, as when it leaves a plateau. */
typedef struct {
    event first, largest;
    bool ends_in_nan;
} surge;

typedef struct {
    const char *folder;
    const char *series; /* the pattern of its names if it was set apart, or NULL */
    save_list saves;    /* the oldest first; then by name, those that hold no counter */
    size_t dated_count; /* of those that hold one */
    word_list logs;
    /* Filled in as the page is written. */
    struct save_outcome {
        bool checked, fails, broken_numbers;
        ckpt_verdict verdict;
    } * outcomes;
    size_t checked_count, failed_count;
    surge worst; /* the one that ends in NaN, or else that has the largest jump */
    event non_finite;
} training_run;

typedef struct {
    training_run *runs;
    size_t count;
    word_list aliases; /* in pairs: another name for a save, and the save */
} run_list;

/* Handles a path that cannot be searched, or that holds no checkpoint, by exiting. */
run_list find_runs(word_list paths);
/* Whether replacing the path would destroy a save, a part of one, or a log. */
bool is_input(const run_list *all, const char *path);

/* ---- movement.c: layers across saves --------------------------------------------------------- */

typedef struct movement movement;

movement *movement_start(training_run *run);
/* Writes the save's column of the heat map, and notes the run's events. `since` is the save that
 * the layers were compared with, or NULL. */
void json_movement(movement *m, const ckpt_layer_state *layers, size_t count, const ckpt_save *save,
                   const ckpt_save *since);
/* The statistics of each weight, as the items of an open array. */
void json_weights(const ckpt_layer_state *layers, size_t count);
/* The members that name the rows. Ends the movement. */
void json_layer_names(movement *m);
void json_events(const training_run *run);

/* ---- curves.c: losses and rates -------------------------------------------------------------- */

/* Writes a save's own readings as a member, and keeps its history for json_curves. */
ckpt_status json_readings(ckpt_doc *doc, ckpt_error *err);
/* Writes the members for the logs and the curves, and forgets them. Returns how many logs could not
 * be read. */
size_t json_curves(const word_list *logs);
/* With credentials and user names masked, as in findings. */
void json_masked(const char *key, const char *text);
/* To six digits, which is more than the page shows. */
void json_rounded(const char *key, double value);

/* ---- page.c ---------------------------------------------------------------------------------- */

typedef struct {
    run_list found;
    ckpt_check_options check;
    bool strict;
    size_t unreadable; /* saves and logs; each has had its error printed */
} report_job;

/* A printer for ckpt_file_print, whose context is a report_job. */
ckpt_status print_page(void *context, FILE *file, ckpt_error *err);

/* Generated from page/ by embed.py. */
extern const char page_head[], page_tail[];

#endif
