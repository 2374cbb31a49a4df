/* Checks before training that every label is one of the model's classes. */
#include "data/dataset.h"

#include <inttypes.h>

static double cell_at(const void *values, cell type, int64_t index)
{
    switch (type) {
    case CELL_BYTE:
        return ((const uint8_t *)values)[index];
    case CELL_SHORT:
        return ((const uint16_t *)values)[index];
    case CELL_INT:
        return ((const int32_t *)values)[index];
    default:
        return ((const float *)values)[index];
    }
}

static bool is_allowed(double value, const index_range *range)
{
    double limit = range->limit ? (double)range->limit : INT32_MAX;
    return (value >= 0 && value < limit && value == (double)(int32_t)value) ||
           (range->ignores && value == (double)range->ignored);
}

/* Puts the file that holds an element, and its sample there, before the error. */
static ckpt_status fail_at(const dataset *set, const data_array *array, int64_t sample, int64_t at,
                           ckpt_error *err)
{
    const char *image =
        array->pictures ? array->pictures[sample].path : dataset_sample_path(set, sample);
    const ckpt_error cause = *err;
    if (image)
        return ckpt_fail(err, cause.status, "%s: %s", image, cause.message);
    const char *path = array->path;
    if (set->parts) {
        size_t size = cell_size(array->type), part = 0, start = 0;
        size_t place = (size_t)(array->offset + sample * array->stride + at) * size;
        while (place >= set->parts[part].end)
            start = set->parts[part++].end;
        path = set->parts[part].path;
        sample = (int64_t)((place - start) / size) / array->stride;
    }
    return ckpt_fail(err, cause.status, "%s: sample %" PRId64 " %s", path, sample, cause.message);
}

static ckpt_status check_sample(const dataset *set, const data_array *array, int64_t sample,
                                const void *values, int64_t count, const index_range *range,
                                ckpt_error *err)
{
    for (int64_t at = 0; at < count; at++) {
        double value = cell_at(values, array->type, at);
        if (is_allowed(value, range))
            continue;
        if (range->limit && value >= (double)range->limit)
            ckpt_fail(err, CKPT_MISMATCH,
                      "has label %.10g in \"%s\" but the model has %" PRId64
                      " classes; widen the layer or mend the labels",
                      value, array->name, range->limit);
        else
            ckpt_fail(err, CKPT_MISMATCH,
                      "has label %.10g in \"%s\", which is not a class number; mend the labels",
                      value, array->name);
        return fail_at(set, array, sample, at, err);
    }
    return CKPT_OK;
}

static ckpt_status check_picture(const dataset *set, const data_array *array, int64_t sample,
                                 const index_range *range, ckpt_error *err)
{
    const picture *each = &array->pictures[sample];
    uint8_t *pixels;
    TRY(picture_borrow(&pixels, each, &set->decoding, err));
    int64_t count = (int64_t)picture_size(each, &set->decoding);
    ckpt_status status = check_sample(set, array, sample, pixels, count, range, err);
    picture_give_back(each, pixels);
    return status;
}

ckpt_status dataset_check_indices(const dataset *set, const data_array *array,
                                  const index_range *range, ckpt_error *err)
{
    int64_t count = shape_count(&array->stored);
    for (int64_t i = 0; i < array->count; i++) {
        if (array->pictures) {
            TRY(check_picture(set, array, i, range, err));
            continue;
        }
        /* What overlapping windows share is left to the later one. */
        bool overlaps = array->stride < count && i + 1 < array->count;
        TRY(check_sample(set, array, i, array_row(array, i), overlaps ? array->stride : count,
                         range, err));
    }
    return CKPT_OK;
}
