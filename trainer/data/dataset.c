/* Describes a data set from the config, loads it, and chooses the samples of each batch. */
#include "data/source.h"
#include "data/table.h"
#include "maths/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LIST(key) &source_##key,
static const data_source *const sources[] = {EVERY_SOURCE(LIST)};

enum { BATCH_SIZE, SHUFFLE };
static const setting data_table[] = {
    [BATCH_SIZE] = {"batch_size", SETTING_INT, {SETTING_REQUIRED, 0}, 1, INT32_MAX},
    [SHUFFLE] = {"shuffle", SETTING_BOOL, {true, 0}, 0, 1},
    {0},
};

static ckpt_status list_arrays(dataset *set, ckpt_error *err)
{
    phrase valid = {""};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        phrase_list(&valid, sources[i]->key);
        if (!section_get(&set->place, sources[i]->key))
            continue;
        if (set->source)
            return section_fail(&set->place, NULL, err, "has both %s and %s; remove one",
                                set->source->key, sources[i]->key);
        set->source = sources[i];
    }
    if (!set->source)
        return section_fail(&set->place, NULL, err, "names no data; add one of: %s", valid.text);
    return set->source->list(set, err);
}

ckpt_status dataset_configure(dataset *out, const section *data, uint64_t seed, ckpt_error *err)
{
    settings values;
    const char *package;
    TRY(section_read(
        &values, data, data_table,
        SOURCE_KEYS_AND("drop_last", "decode", "shape", "augment", "normalize", "package"), err));
    TRY(section_text(&package, data, "package", "", err));
    /* Outside the table, whose defaults are recorded: saves without the key must still match. */
    const cJSON *drop_last = section_get(data, "drop_last");
    if (drop_last && !cJSON_IsBool(drop_last))
        return section_fail(data, "drop_last", err, "must be true or false");
    out->place = out->options = *data;
    out->batch_size = (int64_t)values.at[BATCH_SIZE].value;
    out->shuffle = values.at[SHUFFLE].value != 0;
    out->drop_last = cJSON_IsTrue(drop_last);
    out->seed = seed;
    return list_arrays(out, err);
}

ckpt_status dataset_configure_like(dataset *out, const dataset *original, const section *in,
                                   ckpt_error *err)
{
    out->place = *in;
    out->options = original->options;
    out->original = original;
    out->batch_size = original->batch_size;
    return list_arrays(out, err);
}

static ckpt_status count_samples(dataset *set, ckpt_error *err)
{
    const data_array *first = NULL;
    for (size_t i = 0; i < set->array_count; i++) {
        const data_array *array = &set->arrays[i];
        if (!array->used)
            continue;
        first = first ? first : array;
        if (array->count != first->count)
            return ckpt_fail(err, CKPT_MISMATCH,
                             "%s: %s has %" PRId64 " samples but %s in %s has %" PRId64
                             "; use data of the same split",
                             array->path, array->name, array->count, first->name, first->path,
                             first->count);
    }
    if (!first)
        return section_fail(&set->place, set->source->key, err,
                            "the model reads none of its arrays; name one, such as \"%s\", in a "
                            "layer's inputs",
                            set->arrays[0].name);
    set->samples = first->count;
    if (set->drop_last && set->samples < set->batch_size)
        return section_fail(&set->options, "drop_last", err,
                            "leaves no batch of the %" PRId64 " samples; lower batch_size",
                            set->samples);
    return CKPT_OK;
}

ckpt_status dataset_load(dataset *set, ckpt_error *err)
{
    TRY(set->source->load(set, err));
    TRY(count_samples(set, err));
    dataset_take_checksums(set);
    return dataset_apply_options(set, err);
}

static void array_free(data_array *array)
{
    for (int64_t i = 0; array->pictures && i < array->count; i++)
        picture_free(&array->pictures[i]);
    if (!array->borrowed)
        free(array->values);
    free(array->pictures);
    free(array->scaling);
    free(array->name);
    free(array->path);
}

void dataset_free(dataset *set)
{
    for (size_t i = 0; i < set->array_count; i++)
        array_free(&set->arrays[i]);
    for (size_t i = 0; i < set->class_count; i++)
        free(set->classes[i]);
    for (size_t i = 0; i < set->part_count; i++)
        free(set->parts[i].path);
    if (set->doc)
        ckpt_doc_close(set->doc);
    free(set->arrays);
    free(set->classes);
    free(set->parts);
    free(set->joined);
}

ckpt_status dataset_use(dataset *set, const char *name, ckpt_error *err)
{
    data_array *array = dataset_find(set, name);
    if (array) {
        array->used = true;
        return CKPT_OK;
    }
    phrase others = {""};
    for (size_t i = 0; i < set->array_count; i++)
        phrase_list(&others, set->arrays[i].name);
    return section_fail(&set->place, phrase_of("%s.%s", set->source->key, name).text, err,
                        "is missing; add it beside %s", others.text);
}

data_array *dataset_find(const dataset *set, const char *name)
{
    for (size_t i = 0; i < set->array_count; i++)
        if (strcmp(set->arrays[i].name, name) == 0)
            return &set->arrays[i];
    return NULL;
}

const char *dataset_sample_path(const dataset *set, int64_t sample)
{
    return set->arrays[0].pictures ? set->arrays[0].pictures[sample].path : NULL;
}

int64_t dataset_batches(const dataset *set)
{
    return (set->samples + (set->drop_last ? 0 : set->batch_size - 1)) / set->batch_size;
}

int64_t dataset_rows(const dataset *set, int64_t batch)
{
    int64_t left = set->samples - batch % dataset_batches(set) * set->batch_size;
    return left < set->batch_size ? left : set->batch_size;
}

int64_t dataset_select(int64_t *samples, const dataset *set, int64_t batch)
{
    int64_t epoch = batch / dataset_batches(set), count = dataset_rows(set, batch);
    int64_t first = batch % dataset_batches(set) * set->batch_size;
    uint64_t key = random_key(set->seed, RANDOM_ORDER, (uint64_t)epoch);
    for (int64_t i = 0; i < count; i++)
        samples[i] =
            set->shuffle ? (int64_t)random_permute(key, first + i, set->samples) : first + i;
    return count;
}
