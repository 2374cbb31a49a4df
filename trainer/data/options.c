/* Reads what the config asks to be done to loaded arrays: `shape`, `augment` and `normalize`. */
#include "base/shape.h"
#include "data/source.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LARGEST_SIDE = 1 << 16 };

enum { PADDING, FLIP };
static const setting augment_table[] = {
    [PADDING] = {"padding", SETTING_INT, {0, 0}, 0, LARGEST_SIDE},
    [FLIP] = {"flip", SETTING_BOOL, {false, 0}, 0, 1},
    {0},
};

static const dataset *training_set(const dataset *set)
{
    return set->original ? set->original : set;
}

ckpt_status allow_only_arrays(const section *in, const dataset *set, ckpt_error *err)
{
    const char **names = calloc(set->array_count + 1, sizeof *names);
    if (!names)
        return fail_memory(err);
    for (size_t i = 0; i < set->array_count; i++)
        names[i] = set->arrays[i].name;
    ckpt_status status = section_read(NULL, in, NULL, names, err);
    free(names);
    return status;
}

static bool read_size(int64_t *out, const cJSON *item, double largest)
{
    double value = cJSON_GetNumberValue(item); /* NaN if it is no number */
    if (!(value >= 1 && value <= largest && value == floor(value)))
        return false;
    *out = (int64_t)value;
    return true;
}

ckpt_status read_extent(int64_t out[2], const section *in, const char *key, ckpt_error *err)
{
    const cJSON *item = section_get(in, key);
    if (!item)
        return CKPT_OK;
    out[1] = 0;
    if (read_size(&out[0], item, LARGEST_SIDE) ||
        (cJSON_IsArray(item) && cJSON_GetArraySize(item) == 2 &&
         read_size(&out[0], item->child, LARGEST_SIDE) &&
         read_size(&out[1], item->child->next, LARGEST_SIDE)))
        return CKPT_OK;
    return section_fail(in, key, err, "must be a number of pixels, or [height, width]");
}

static ckpt_status reshape(data_array *array, const section *shapes, ckpt_error *err)
{
    const cJSON *list = section_get(shapes, array->name);
    if (!list)
        return CKPT_OK;
    if (array->pictures)
        return section_fail(shapes, array->name, err,
                            "cannot reshape image files; use data.decode or a layer");
    shape wanted = {0};
    double count = 1;
    bool valid = cJSON_IsArray(list) && cJSON_GetArraySize(list) < MAX_RANK;
    for (const cJSON *item = list->child; valid && item; item = item->next) {
        valid = read_size(&wanted.sizes[wanted.rank], item, INT32_MAX);
        count *= (double)wanted.sizes[wanted.rank++];
    }
    if (!valid || count != (double)shape_count(&array->stored))
        return section_fail(shapes, array->name, err,
                            "must list the sizes of one sample, which has shape %s in %s",
                            shape_phrase(&array->stored).text, array->path);
    array->sample = array->stored = wanted;
    array->image |= wanted.rank == 3;
    return CKPT_OK;
}

/* Gives each array to be augmented a zoom of 1, for now. */
static ckpt_status choose_images(dataset *set, const section *augment, ckpt_error *err)
{
    section names;
    TRY(section_list(&names, augment, "inputs", SECTION_OPTIONAL, err));
    for (size_t i = 0; !names.json && i < set->array_count; i++)
        set->arrays[i].zoom = set->arrays[i].used && set->arrays[i].image;
    for (const cJSON *item = names.json ? names.json->child : NULL; item; item = item->next) {
        const char *name = cJSON_IsString(item) ? item->valuestring : "";
        data_array *array = dataset_find(set, name);
        if (!dataset_find(training_set(set), name))
            return section_fail(&names, NULL, err, "the data has no \"%s\"; list its arrays", name);
        if (array && array->used && array->stored.rank < 2)
            return section_fail(&names, NULL, err,
                                "\"%s\" has no height and width; give it a data.shape", name);
        if (array)
            array->zoom = array->used;
    }
    return CKPT_OK;
}

static int64_t sample_side(const data_array *array, int64_t sample, int axis)
{
    return array->pictures ? array->pictures[sample].size[axis]
                           : array->stored.sizes[array->stored.rank - 2 + axis];
}

static const char *sample_file(const data_array *array, int64_t sample)
{
    return array->pictures ? array->pictures[sample].path : array->path;
}

static phrase sample_extent(const data_array *array, int64_t sample)
{
    return phrase_of("%" PRId64 "x%" PRId64, sample_side(array, sample, 0),
                     sample_side(array, sample, 1));
}

/* One window serves all the images of a sample, so each must be a multiple of the smallest. */
static ckpt_status fit_crop(data_array *array, const data_array *smallest, const augmentation *how,
                            int64_t padding, ckpt_error *err)
{
    int64_t zoom = array->zoom = sample_side(array, 0, 0) / sample_side(smallest, 0, 0);
    for (int64_t i = 0; i < (array->pictures ? array->count : 1); i++) {
        for (int axis = 0; axis < 2; axis++) {
            int64_t side = sample_side(smallest, i, axis);
            if (sample_side(array, i, axis) / zoom != side)
                return ckpt_fail(err, CKPT_MISMATCH,
                                 "%s: is %s, not %" PRId64 " times the %s of %s; mend the pair",
                                 sample_file(array, i), sample_extent(array, i).text, zoom,
                                 sample_extent(smallest, i).text, sample_file(smallest, i));
            if (side + 2 * padding < how->crop[axis])
                return ckpt_fail(err, CKPT_MISMATCH,
                                 "%s: is %s, too small for the crop; lower data.augment.crop, or "
                                 "add padding or data.decode.resize",
                                 sample_file(smallest, i), sample_extent(smallest, i).text);
        }
    }
    for (int axis = 0; axis < 2; axis++)
        array->sample.sizes[array->sample.rank - 2 + axis] = how->crop[axis] * zoom;
    return CKPT_OK;
}

static const data_array *smallest_image(const dataset *set)
{
    const data_array *smallest = NULL;
    for (size_t i = 0; i < set->array_count; i++) {
        const data_array *array = &set->arrays[i];
        if (array->zoom && (!smallest || sample_side(array, 0, 0) < sample_side(smallest, 0, 0)))
            smallest = array;
    }
    return smallest;
}

static ckpt_status read_augmentation(dataset *set, const section *in, ckpt_error *err)
{
    settings values;
    augmentation *how = &set->augment;
    TRY(section_read(&values, in, augment_table, KEYS("crop", "inputs"), err));
    TRY(read_extent(how->crop, in, "crop", err));
    how->crop[1] = how->crop[1] ? how->crop[1] : how->crop[0];
    int64_t padding = (int64_t)values.at[PADDING].value;
    if (padding && !how->crop[0])
        return section_fail(in, "padding", err, "has no effect without a crop; add \"crop\"");
    if (!set->original) {
        how->padding = padding;
        how->flip = values.at[FLIP].value != 0;
    }
    TRY(choose_images(set, in, err));
    const data_array *smallest = smallest_image(set);
    if (!smallest)
        return section_fail(in, NULL, err,
                            "finds no images of [channels, height, width]; give an array that "
                            "data.shape, or list it under \"inputs\"");
    for (size_t i = 0; how->crop[0] && i < set->array_count; i++)
        if (set->arrays[i].zoom)
            TRY(fit_crop(&set->arrays[i], smallest, how, padding, err));
    return CKPT_OK;
}

static ckpt_status require_one_size(const data_array *array, ckpt_error *err)
{
    for (int64_t i = 1; i < array->count; i++)
        for (int axis = 0; axis < 2; axis++)
            if (sample_side(array, i, axis) != sample_side(array, 0, axis))
                return ckpt_fail(err, CKPT_MISMATCH,
                                 "%s: is %s but %s is %s; set data.decode.resize to [height, "
                                 "width], or add data.augment.crop",
                                 sample_file(array, i), sample_extent(array, i).text,
                                 sample_file(array, 0), sample_extent(array, 0).text);
    return CKPT_OK;
}

/* A channel's entry in a list, or the one number that stands for all. NaN if there is neither. */
static double statistic(const cJSON *given, int64_t channel, int64_t channels)
{
    if (!cJSON_IsArray(given))
        return cJSON_GetNumberValue(given);
    int count = cJSON_GetArraySize(given);
    if (count != 1 && count != channels)
        return NAN;
    return cJSON_GetNumberValue(cJSON_GetArrayItem(given, count == 1 ? 0 : (int)channel));
}

/* As by torchvision's ToTensor and Normalize. */
static ckpt_status read_statistics(data_array *array, const section *in, ckpt_error *err)
{
    TRY(section_read(NULL, in, NULL, KEYS("mean", "std"), err));
    if ((!section_get(in, "mean") && !cJSON_AddNumberToObject(in->json, "mean", 0)) ||
        (!section_get(in, "std") && !cJSON_AddNumberToObject(in->json, "std", 1)))
        return fail_memory(err);
    const cJSON *means = section_get(in, "mean"), *deviations = section_get(in, "std");
    bool each = array->sample.rank > 0 &&
                (cJSON_GetArraySize(means) > 1 || cJSON_GetArraySize(deviations) > 1);
    int64_t channels = array->scaling_count = each ? array->sample.sizes[0] : 1;
    array->scaling = calloc((size_t)channels, sizeof *array->scaling);
    if (!array->scaling)
        return fail_memory(err);
    double unit = array->type == CELL_BYTE ? UINT8_MAX : 1;
    for (int64_t c = 0; c < channels; c++) {
        double mean = statistic(means, c, channels), std = statistic(deviations, c, channels);
        if (!isfinite(mean) || !isfinite(std) || std < 1e-30)
            return section_fail(in, isfinite(mean) ? "std" : "mean", err,
                                "must be a number%s, or a list with one for each channel; a sample "
                                "has shape %s",
                                isfinite(mean) ? " above 0" : "",
                                shape_phrase(&array->sample).text);
        array->scaling[c] = (affine){(float)(1 / (unit * std)), (float)(-mean / std)};
    }
    return CKPT_OK;
}

static ckpt_status normalize(data_array *array, const section *all, ckpt_error *err)
{
    section own;
    TRY(section_object(&own, all, array->name, SECTION_OPTIONAL, err));
    if (own.json)
        return read_statistics(array, &own, err);
    array->scaling = malloc(sizeof *array->scaling);
    if (!array->scaling)
        return fail_memory(err);
    array->scaling[0] = (affine){array->pixels ? (float)(1.0 / UINT8_MAX) : 1, 0};
    array->scaling_count = 1;
    return CKPT_OK;
}

ckpt_status dataset_apply_options(dataset *set, ckpt_error *err)
{
    section shapes, augment, statistics;
    TRY(section_object(&shapes, &set->options, "shape", SECTION_OPTIONAL, err));
    TRY(section_object(&augment, &set->options, "augment", SECTION_OPTIONAL, err));
    TRY(section_object(&statistics, &set->options, "normalize", SECTION_IMPLIED, err));
    TRY(allow_only_arrays(&statistics, training_set(set), err));
    if (shapes.json)
        TRY(allow_only_arrays(&shapes, training_set(set), err));
    for (size_t i = 0; i < set->array_count; i++) {
        set->arrays[i].sample = set->arrays[i].stored;
        if (set->arrays[i].used)
            TRY(reshape(&set->arrays[i], &shapes, err));
    }
    if (augment.json)
        TRY(read_augmentation(set, &augment, err));
    for (size_t i = 0; i < set->array_count; i++) {
        data_array *array = &set->arrays[i];
        if (!array->used)
            continue;
        if (array->pictures && !(array->zoom && set->augment.crop[0]))
            TRY(require_one_size(array, err));
        TRY(normalize(array, &statistics, err));
    }
    return CKPT_OK;
}
