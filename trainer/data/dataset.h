/* A data set: named arrays in memory, with a row for each sample, read in batches. Which samples a
 * batch holds follows from its number alone, so resuming needs no state and no replay. */
#ifndef TRAINER_DATA_DATASET_H
#define TRAINER_DATA_DATASET_H

#include "backend/backend.h"
#include "config/config.h"

typedef struct {
    const char *name;
    char *path;
    shape shape; /* the first dimension counts samples */
    uint8_t *bytes;
    uint32_t checksum;
    float scale, shift; /* turn a byte into the value that the model sees */
} data_array;

typedef struct {
    data_array *arrays;
    size_t array_count;
    const char *package; /* that provides the files, or "" */
    int64_t samples, batch_size;
    bool shuffle;
    uint64_t seed;
} dataset;

/* These read the config only. `out` starts zeroed, and must be freed even after a failure. */
ckpt_status dataset_configure(dataset *out, const section *data, uint64_t seed, ckpt_error *err);
/* The same arrays from the "files" of another section, unshuffled. */
ckpt_status dataset_configure_like(dataset *out, const dataset *original, const section *in,
                                   ckpt_error *err);
ckpt_status dataset_load(dataset *set, ckpt_error *err);
void dataset_free(dataset *set);

/* Batches in an epoch, counting a short last one. */
int64_t dataset_batches(const dataset *set);
/* Lists the samples of a batch, numbered from the start of the run, and returns their number. */
int64_t dataset_select(int64_t *samples, const dataset *set, int64_t batch);

size_t array_row_size(const data_array *array);

/* Sets an array's shape and bytes from the contents of an IDX file, plain or gzipped. */
ckpt_status idx_decode(data_array *array, const char *file, size_t size, ckpt_error *err);

#endif
