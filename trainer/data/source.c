/* What the readers of all sources share: naming arrays, finding files and making room. */
#include "data/source.h"
#include "base/files.h"

#include <stdlib.h>
#include <string.h>

ckpt_status source_add_array(dataset *set, const char *name, const char *path, ckpt_error *err)
{
    data_array *arrays = array_grow(set->arrays, set->array_count, sizeof *arrays);
    if (!arrays)
        return fail_memory(err);
    set->arrays = arrays;
    data_array *added = &arrays[set->array_count++];
    *added = (data_array){.name = strdup(name), .path = strdup(path)};
    return added->name && added->path ? CKPT_OK : fail_memory(err);
}

ckpt_status source_path(char **out, const section *in, const char *key, ckpt_error *err)
{
    const char *path;
    TRY(section_text(&path, in, key, NULL, err));
    *out = section_resolve(in, path);
    return *out ? CKPT_OK : fail_memory(err);
}

ckpt_status source_fail_missing(const dataset *set, ckpt_error *err)
{
    const char *package = cJSON_GetStringValue(section_get(&set->options, "package"));
    if (package && *package)
        return fail_advise(err, "install the package %s (apt install %s)", package, package);
    return fail_advise(err, "it is relative to the config");
}

/* Takes over `bytes`. */
static bool append_bytes(dataset *set, size_t before, char *bytes, size_t size)
{
    if (!set->joined) {
        set->joined = bytes;
        return true;
    }
    char *longer = realloc(set->joined, before + size + 1);
    if (longer) {
        memcpy(longer + before, bytes, size);
        set->joined = longer;
    }
    free(bytes);
    return longer != NULL;
}

/* Raw data may begin with any bytes, so the name must agree. */
static const char *advice_if_wrapped(const char *path, const char *bytes, size_t size)
{
    static const struct {
        const char *extension, *magic, *advice;
    } wrappers[] = {
        {".gz", "\x1f\x8b", "unpack it first"},
        {".bz2", "BZh", "unpack it first"},
        {".xz", "\xfd\x37zXZ", "unpack it first"},
        {".zst", "\x28\xb5\x2f\xfd", "unpack it first"},
        {".zip", "PK", "unpack it first"},
        {".npy", "\x93NUMPY", "write the array with its tofile method"},
        {".npz", "PK", "write the array with its tofile method"},
        {".pt", "PK", "write the tensor with numpy().tofile"},
    };
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(wrappers); i++) {
        size_t length = strlen(wrappers[i].magic);
        if (strcmp(dot, wrappers[i].extension) == 0 && size >= length &&
            memcmp(bytes, wrappers[i].magic, length) == 0)
            return wrappers[i].advice;
    }
    return NULL;
}

static ckpt_status join_file(size_t *total, dataset *set, const char *name, size_t unit,
                             const char *unit_name, ckpt_error *err)
{
    data_part *parts = array_grow(set->parts, set->part_count, sizeof *parts);
    if (!parts)
        return fail_memory(err);
    set->parts = parts;
    data_part *part = &parts[set->part_count++];
    part->path = section_resolve(&set->place, name);
    if (!part->path)
        return fail_memory(err);
    char *bytes;
    size_t size;
    if (file_read(&bytes, &size, part->path, err) != CKPT_OK)
        return source_fail_missing(set, err);
    const char *advice = advice_if_wrapped(part->path, bytes, size);
    if (!append_bytes(set, *total, bytes, size))
        return fail_memory(err);
    if (advice)
        return ckpt_fail(err, CKPT_INVALID, "%s: does not hold bare %s; %s", part->path, unit_name,
                         advice);
    part->end = *total += size;
    if (size == 0)
        return ckpt_fail(err, CKPT_INVALID, "%s: holds no data; use another file", part->path);
    if (size % unit)
        return ckpt_fail(err, CKPT_DAMAGED,
                         "%s: its %zu bytes are not a whole number of %s; check its format, or "
                         "fetch it again",
                         part->path, size, unit_name);
    return CKPT_OK;
}

ckpt_status source_join_files(size_t *size, dataset *set, const section *in, const char *key,
                              size_t unit, const char *unit_name, ckpt_error *err)
{
    const cJSON *given = section_get(in, key);
    bool list = cJSON_IsArray(given);
    const cJSON *item = list ? given->child : given;
    *size = 0;
    do {
        if (!item || !cJSON_IsString(item))
            return section_fail(in, key, err, "must be a path or a list of paths");
        TRY(join_file(size, set, item->valuestring, unit, unit_name, err));
        item = item->next;
    } while (list && item);
    return CKPT_OK;
}

ckpt_status array_allocate(data_array *array, cell type, int64_t count, shape sample,
                           ckpt_error *err)
{
    array->type = type;
    array->count = count;
    array->stored = sample;
    array->stride = shape_count(&sample);
    array->values = calloc((size_t)count, (size_t)array->stride * cell_size(type));
    return array->values ? CKPT_OK : fail_memory(err);
}

void array_borrow(data_array *array, const dataset *set, cell type, int64_t count, int64_t stride)
{
    array->type = type;
    array->count = count;
    array->stride = stride;
    array->values = set->joined;
    array->borrowed = true;
}
