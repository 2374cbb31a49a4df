/* Describes a data set from the config, loads its files, and chooses the samples of each batch. */
#include "data/dataset.h"

#include "maths/random.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>

enum { BATCH_SIZE, SHUFFLE };
static const setting data_table[] = {
    [BATCH_SIZE] = {"batch_size", SETTING_INT, {SETTING_REQUIRED, 0}, 1, INT32_MAX},
    [SHUFFLE] = {"shuffle", SETTING_BOOL, {true, 0}, 0, 1},
    {0},
};

enum { MEAN, STD };
static const setting normalize_table[] = {
    [MEAN] = {"mean", SETTING_FLOAT, {0, 0}, -INFINITY, INFINITY},
    [STD] = {"std", SETTING_FLOAT, {1, 0}, 1e-30, INFINITY},
    {0},
};

enum { MAX_ARRAYS = 16 };

static ckpt_status read_path(data_array *array, const section *files, ckpt_error *err)
{
    const char *path;
    TRY(section_text(&path, files, array->name, NULL, err));
    array->path = section_resolve(files, path);
    return array->path ? CKPT_OK : fail_memory(err);
}

/* Bytes become 0 to 1 and are then standardised, as by torchvision's ToTensor and Normalize. */
static ckpt_status read_normalization(data_array *array, const section *normalize, ckpt_error *err)
{
    section own;
    settings values = {.at = {[STD] = {1, 0}}};
    TRY(section_object(&own, normalize, array->name, SECTION_OPTIONAL, err));
    if (own.json)
        TRY(section_read(&values, &own, normalize_table, NULL, err));
    array->scale = (float)(1 / (UINT8_MAX * values.at[STD].value));
    array->shift = (float)(-values.at[MEAN].value / values.at[STD].value);
    return CKPT_OK;
}

static ckpt_status allow_only_arrays(const section *in, const dataset *set, ckpt_error *err)
{
    const char *names[MAX_ARRAYS + 1] = {0};
    for (size_t i = 0; i < set->array_count; i++)
        names[i] = set->arrays[i].name;
    return section_read(NULL, in, NULL, names, err);
}

ckpt_status dataset_configure(dataset *out, const section *data, uint64_t seed, ckpt_error *err)
{
    settings values;
    section files, normalize;
    TRY(section_read(&values, data, data_table, KEYS("files", "normalize", "package"), err));
    TRY(section_object(&files, data, "files", SECTION_REQUIRED, err));
    TRY(section_object(&normalize, data, "normalize", SECTION_IMPLIED, err));
    TRY(section_text(&out->package, data, "package", "", err));
    out->batch_size = (int64_t)values.at[BATCH_SIZE].value;
    out->shuffle = values.at[SHUFFLE].value != 0;
    out->seed = seed;

    int count = cJSON_GetArraySize(files.json);
    if (count < 1 || count > MAX_ARRAYS)
        return section_fail(&files, NULL, err, "must map 1 to %d names to files", MAX_ARRAYS);
    out->arrays = calloc((size_t)count, sizeof *out->arrays);
    if (!out->arrays)
        return fail_memory(err);
    for (const cJSON *item = files.json->child; item; item = item->next) {
        data_array *array = &out->arrays[out->array_count++];
        array->name = item->string;
        TRY(read_path(array, &files, err));
        TRY(read_normalization(array, &normalize, err));
    }
    TRY(allow_only_arrays(&files, out, err));
    return allow_only_arrays(&normalize, out, err);
}

ckpt_status dataset_configure_like(dataset *out, const dataset *original, const section *in,
                                   ckpt_error *err)
{
    section files;
    TRY(section_object(&files, in, "files", SECTION_REQUIRED, err));
    TRY(allow_only_arrays(&files, original, err));
    out->package = original->package;
    out->batch_size = original->batch_size;
    out->arrays = calloc(original->array_count, sizeof *out->arrays);
    if (!out->arrays)
        return fail_memory(err);
    for (size_t i = 0; i < original->array_count; i++) {
        const data_array *like = &original->arrays[i];
        data_array *array = &out->arrays[out->array_count++];
        *array = (data_array){.name = like->name, .scale = like->scale, .shift = like->shift};
        TRY(read_path(array, &files, err));
    }
    return CKPT_OK;
}

static ckpt_status load_array(data_array *array, const char *package, ckpt_error *err)
{
    char *file;
    size_t size;
    if (file_read(&file, &size, array->path, err) != CKPT_OK)
        return *package
                   ? fail_advise(err, "install the package %s (apt install %s)", package, package)
                   : fail_advise(err, "correct its path, which is relative to the config");
    ckpt_status status = idx_decode(array, file, size, err);
    free(file);
    TRY(status);
    array->checksum = crc32_gzip_refl(0, array->bytes, (uint64_t)shape_count(&array->shape));
    return CKPT_OK;
}

ckpt_status dataset_load(dataset *set, ckpt_error *err)
{
    for (size_t i = 0; i < set->array_count; i++) {
        data_array *array = &set->arrays[i];
        TRY(load_array(array, set->package, err));
        set->samples = set->arrays[0].shape.sizes[0];
        if (array->shape.sizes[0] != set->samples)
            return ckpt_fail(err, CKPT_MISMATCH,
                             "%s: has %" PRId64 " samples but %s has %" PRId64
                             "; use files of the same split",
                             array->path, array->shape.sizes[0], set->arrays[0].path, set->samples);
    }
    return CKPT_OK;
}

void dataset_free(dataset *set)
{
    for (size_t i = 0; i < set->array_count; i++) {
        free(set->arrays[i].path);
        free(set->arrays[i].bytes);
    }
    free(set->arrays);
}

int64_t dataset_batches(const dataset *set)
{
    return (set->samples + set->batch_size - 1) / set->batch_size;
}

int64_t dataset_select(int64_t *samples, const dataset *set, int64_t batch)
{
    int64_t epoch = batch / dataset_batches(set);
    int64_t first = batch % dataset_batches(set) * set->batch_size;
    int64_t count = set->samples - first < set->batch_size ? set->samples - first : set->batch_size;
    uint64_t key = random_key(set->seed, RANDOM_ORDER, (uint64_t)epoch);
    for (int64_t i = 0; i < count; i++)
        samples[i] =
            set->shuffle ? (int64_t)random_permute(key, first + i, set->samples) : first + i;
    return count;
}

size_t array_row_size(const data_array *array)
{
    return (size_t)(shape_count(&array->shape) / array->shape.sizes[0]);
}
