/* A data set: named arrays with a row for each sample, read in batches. What a batch holds, crops
 * and flips included, follows from its number alone, so resuming needs no state and no replay. */
#ifndef TRAINER_DATA_DATASET_H
#define TRAINER_DATA_DATASET_H

#include "backend/backend.h"
#include "config/config.h"
#include "data/picture.h"

/* How an array's elements are kept: uint8_t, uint16_t, int32_t or float. */
typedef enum { CELL_BYTE, CELL_SHORT, CELL_INT, CELL_FLOAT } cell;

/* Turns an element into the value that the model sees. */
typedef struct {
    float scale, shift;
} affine;

typedef struct {
    char *name;
    char *path; /* where it comes from, for messages */
    bool used;  /* by the model or a metric; set before loading, and the rest are left alone */

    /* From the source. The samples are in `values`, or else in `pictures`. */
    cell type;
    shape stored; /* of one sample; of the first, if pictures differ */
    int64_t count;
    void *values;
    bool borrowed;          /* `values` is the data set's `joined` */
    int64_t offset, stride; /* of the samples, in elements */
    picture *pictures;
    bool image;           /* cropped and flipped unless the config lists others */
    bool saved_as_floats; /* as far as its file says */
    bool pixels;          /* bytes that stand for 0 to 1 */

    /* From the config. */
    shape sample;    /* as the model sees it */
    int64_t zoom;    /* its pixels for each one of the crop's; 0 if it is not augmented */
    affine *scaling; /* one for all, or one for each channel */
    int64_t scaling_count;
    uint32_t checksum;
} data_array;

typedef struct {
    int64_t crop[2]; /* height and width; 0 keeps the whole image */
    int64_t padding;
    bool flip;
} augmentation;

/* One of several files that were read end to end. */
typedef struct {
    char *path;
    size_t end; /* in bytes */
} data_part;

typedef struct data_source data_source;

typedef struct dataset {
    const data_source *source;
    section place;                  /* the section that names the source */
    section options;                /* `data`, whose treatment of arrays holds for all splits */
    const struct dataset *original; /* the training set, if this is another */
    data_array *arrays;
    size_t array_count;
    int64_t samples, batch_size;
    bool shuffle, drop_last;
    uint64_t seed;
    augmentation augment;

    ckpt_doc *doc;
    picture_format decoding;
    char **classes; /* the names of the labels, if the source has any */
    size_t class_count;
    char *joined;
    data_part *parts;
    size_t part_count;
} dataset;

/* Finds the names of the arrays. `out` starts zeroed, and must be freed even after a failure. */
ckpt_status dataset_configure(dataset *out, const section *data, uint64_t seed, ckpt_error *err);
/* A held-out set from the source in another section: treated like the original, but read in order,
 * cropped at the centre and never flipped. */
ckpt_status dataset_configure_like(dataset *out, const dataset *original, const section *in,
                                   ckpt_error *err);
/* Marks an array as used, or fails if there is none of that name. */
ckpt_status dataset_use(dataset *set, const char *name, ckpt_error *err);
/* Reads and checks every sample of the arrays that are `used`. */
ckpt_status dataset_load(dataset *set, ckpt_error *err);
void dataset_free(dataset *set);

/* The array of that name, or NULL. */
data_array *dataset_find(const dataset *set, const char *name);

/* A map of checksums that changes with the samples or their order, but not with their place. */
ckpt_value *dataset_fingerprint(ckpt_doc *doc, const dataset *set);
ckpt_status dataset_check_fingerprint(const dataset *set, const ckpt_value *saved, ckpt_error *err);

/* What the elements of an array must be to serve as indices. */
typedef struct {
    int64_t limit; /* 0 if there is none */
    bool ignores;
    int64_t ignored; /* allowed whatever the limit */
} index_range;

ckpt_status dataset_check_indices(const dataset *set, const data_array *array,
                                  const index_range *range, ckpt_error *err);

/* Batches in an epoch, counting a short last one unless it is dropped. */
int64_t dataset_batches(const dataset *set);
/* The samples in a batch, which is numbered from the start of the run. */
int64_t dataset_rows(const dataset *set, int64_t batch);
/* Lists the samples of a batch, and returns their number. */
int64_t dataset_select(int64_t *samples, const dataset *set, int64_t batch);
/* The image file behind a sample, or NULL. */
const char *dataset_sample_path(const dataset *set, int64_t sample);

static inline size_t cell_size(cell type)
{
    return type == CELL_BYTE ? 1 : type == CELL_SHORT ? 2 : 4;
}

/* Where a sample of `values` starts. */
static inline const void *array_row(const data_array *array, int64_t sample)
{
    return (const char *)array->values +
           (size_t)(array->offset + sample * array->stride) * cell_size(array->type);
}

#endif
