/* The kinds of place that samples come from, and what their readers share. */
#ifndef TRAINER_DATA_SOURCE_H
#define TRAINER_DATA_SOURCE_H

#include "data/dataset.h"

/* Both calls find their settings under `key` in the set's `place`. */
struct data_source {
    const char *key;
    /* Adds the arrays, reading no more than their names need. */
    ckpt_status (*list)(dataset *set, ckpt_error *err);
    /* Fills in at least the arrays that are used. */
    ckpt_status (*load)(dataset *set, ckpt_error *err);
};

/* Appends an array, with copies of both texts. */
ckpt_status source_add_array(dataset *set, const char *name, const char *path, ckpt_error *err);
/* The path under a key, resolved against the config. The caller frees it. */
ckpt_status source_path(char **out, const section *in, const char *key, ckpt_error *err);
/* Adds the next step to the error of a file that cannot be opened. */
ckpt_status source_fail_missing(const dataset *set, ckpt_error *err);
/* Reads the file, or the list of files, under a key into `joined`. Each must be a whole number of
 * units, which `unit_name` describes. */
ckpt_status source_join_files(size_t *size, dataset *set, const section *in, const char *key,
                              size_t unit, const char *unit_name, ckpt_error *err);

/* Gives an array zeroed room for `count` samples. */
ckpt_status array_allocate(data_array *array, cell type, int64_t count, shape sample,
                           ckpt_error *err);
/* Makes an array a view of `joined`. The caller sets its shape and offset. */
void array_borrow(data_array *array, const dataset *set, cell type, int64_t count, int64_t stride);
/* Makes the two arrays windows on the `count` tokens in `joined`, the second one token on. */
void text_cut_windows(dataset *set, cell type, int64_t count, int64_t length, int64_t stride);

/* Reads a positive size, given as one number or as [height, width]. Leaves `out` alone without the
 * key, and makes `out[1]` 0 for one number. */
ckpt_status read_extent(int64_t out[2], const section *in, const char *key, ckpt_error *err);
void dataset_take_checksums(dataset *set);
/* Applies `shape`, `augment` and `normalize` to the loaded arrays. */
ckpt_status dataset_apply_options(dataset *set, ckpt_error *err);
/* Refuses a key that is not the name of one of the set's arrays. */
ckpt_status allow_only_arrays(const section *in, const dataset *set, ckpt_error *err);

#endif
