/* A run's folder: its saves, named step_N.pth, and its log. */
#ifndef TRAINER_RUN_FOLDER_H
#define TRAINER_RUN_FOLDER_H

#include "base/base.h"
#include "base/files.h"

#include <cJSON.h>
#include <dirent.h>

#define TRIAL_NAME ".trial.tmp"

enum { NO_STEP = -1 };

/* Starts zeroed, apart from its path. */
typedef struct {
    const char *path;
    DIR *lock;
    int64_t *saves; /* their steps when it was listed, newest first */
    size_t save_count;
    FILE *log;
} folder;

/* Which saves to keep. */
typedef struct {
    size_t newest; /* 0 keeps all */
    int64_t best;  /* a step that is kept too, and linked as best.pth; or NO_STEP */
} retention;

/* Creates the folder if need be, locks it against other runs, and lists it. */
ckpt_status folder_claim(folder *run, ckpt_error *err);
ckpt_status folder_list(folder *run, ckpt_error *err);
void folder_close(folder *run);

file_path folder_file(const folder *run, const char *name);
file_path folder_save_path(const folder *run, int64_t step);
/* Renames a save so that it is kept but no longer found. */
ckpt_status folder_set_aside(const folder *run, int64_t step, ckpt_error *err);

/* Whether it holds what looks like another trainer's checkpoints. */
bool folder_has_foreign_saves(const folder *run);
/* Links the best save, deletes those that are not kept, and clears what killed saves left. Call it
 * only when the newest save is known to be good. */
ckpt_status folder_tidy(const folder *run, const retention *keep, ckpt_error *err);

/* The length of a file's whole records, up to and including those of `step`. */
typedef off_t record_measure(FILE *file, int64_t step);
/* Opens a file that grows with the steps for appending, after cutting off what a killed run wrote
 * beyond `step`. The caller closes `*out`, also after a failure. */
ckpt_status folder_continue_file(FILE **out, const folder *run, const char *name,
                                 record_measure *length_through, int64_t step, ckpt_error *err);
/* Reports errno for such a file, unless it was `written`. */
ckpt_status folder_check_written(const folder *run, const char *name, bool written,
                                 ckpt_error *err);

bool log_has_lines(const folder *run);
/* Whether it has a whole line of a later step. */
bool log_passes(const folder *run, int64_t step);
/* Whether the log begins with a line that this trainer would not write. */
bool log_is_foreign(const folder *run);
ckpt_status log_open(folder *run, int64_t step, ckpt_error *err);
/* Adds {"step": N, fields}. Nothing is allocated. */
ckpt_status log_write(folder *run, int64_t step, const char *fields, ckpt_error *err);
/* Adds {"step": N, key: value}. */
ckpt_status log_event(folder *run, int64_t step, const char *key, const cJSON *value,
                      ckpt_error *err);
/* Makes the lines so far survive a power cut. */
ckpt_status log_sync(const folder *run, ckpt_error *err);

#endif
