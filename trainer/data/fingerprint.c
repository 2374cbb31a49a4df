/* Checksums by which a resumed run knows its data set. */
#include "data/source.h"

#include <isa-l/crc.h>

static uint32_t extend(uint32_t checksum, const void *bytes, size_t size)
{
    return crc32_gzip_refl(checksum, bytes, size);
}

static uint32_t checksum_of(const dataset *set, const data_array *array)
{
    uint32_t checksum = 0;
    if (array->pictures) {
        for (int64_t i = 0; i < array->count; i++)
            checksum = extend(checksum, &array->pictures[i].checksum, sizeof checksum);
        const int64_t format[] = {set->decoding.channels, set->decoding.size[0],
                                  set->decoding.size[1]};
        return extend(checksum, format, sizeof format);
    }
    const int64_t cut[] = {shape_count(&array->stored), array->stride};
    if (array->borrowed) /* the same bytes may be cut into other samples */
        checksum = extend(checksum, cut, sizeof cut);
    int64_t span = (array->count - 1) * array->stride + cut[0];
    return extend(checksum, array_row(array, 0), (size_t)span * cell_size(array->type));
}

void dataset_take_checksums(dataset *set)
{
    for (size_t i = 0; i < set->array_count; i++)
        if (set->arrays[i].used)
            set->arrays[i].checksum = checksum_of(set, &set->arrays[i]);
}

ckpt_value *dataset_fingerprint(ckpt_doc *doc, const dataset *set)
{
    ckpt_value *map = ckpt_map_new(doc);
    for (size_t i = 0; i < set->array_count; i++)
        if (set->arrays[i].used)
            ckpt_value_set(doc, map, set->arrays[i].name,
                           ckpt_int_new(doc, set->arrays[i].checksum));
    return map;
}

ckpt_status dataset_check_fingerprint(const dataset *set, const ckpt_value *saved, ckpt_error *err)
{
    for (size_t i = 0; i < set->array_count; i++) {
        const data_array *array = &set->arrays[i];
        int64_t checksum = -1;
        ckpt_value_int(&checksum, ckpt_value_get(saved, array->name));
        if (array->used && checksum != array->checksum)
            return ckpt_fail(err, CKPT_MISMATCH,
                             "was trained on other data than %s (\"%s\" differs); put that back or "
                             "start a new run",
                             array->path, array->name);
    }
    return CKPT_OK;
}
