/* The tensors of any file that libckpt opens. Nested ones are named by their path, as "train/x". */
#include "base/hint.h"
#include "data/source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CHANNELS = 4 };
enum { PIECE = 1 << 20 }; /* elements that are narrowed at a time */

typedef struct walking {
    dataset *set;
    char *path;
    section renames; /* from the model's names to the file's; absent if they are the same */
    ckpt_status (*visit)(struct walking *walk, const char *name, const ckpt_value *value);
    name_hint hint;
    ckpt_status status;
    ckpt_error *err;
} walking;

static ckpt_walk_step visit_value(void *context, ckpt_value *value, const ckpt_path *path)
{
    walking *walk = context;
    if (ckpt_value_kind(value) != CKPT_TENSOR)
        return CKPT_WALK_INTO;
    phrase name = {"input"}; /* for a file that is one bare tensor */
    if (path)
        ckpt_path_format(name.text, sizeof name.text, path);
    if (walk->hint.given)
        name_hint_offer(&walk->hint, name.text);
    else if (!walk->renames.json)
        walk->status = walk->visit(walk, name.text, value);
    else
        for (const cJSON *item = walk->renames.json->child; item; item = item->next)
            if (walk->status == CKPT_OK && strcmp(item->valuestring, name.text) == 0)
                walk->status = walk->visit(walk, item->string, value);
    return walk->status == CKPT_OK ? CKPT_WALK_PAST : CKPT_WALK_STOP;
}

static ckpt_status walk_tensors(walking *walk)
{
    TRY(ckpt_doc_walk(walk->set->doc, visit_value, walk, walk->err));
    return walk->status;
}

/* "file" is a path, or {"path": PATH, "arrays": {NAME: NAME_IN_THE_FILE}}. */
static ckpt_status read_place(walking *walk, ckpt_error *err)
{
    const section *place = &walk->set->place;
    if (!cJSON_IsObject(section_get(place, "file")))
        return source_path(&walk->path, place, "file", err);
    section in;
    TRY(section_object(&in, place, "file", SECTION_REQUIRED, err));
    TRY(section_read(NULL, &in, NULL, KEYS("path", "arrays"), err));
    TRY(section_object(&walk->renames, &in, "arrays", SECTION_OPTIONAL, err));
    for (const cJSON *item = cJSON_GetArrayItem(walk->renames.json, 0); item; item = item->next)
        if (!cJSON_IsString(item))
            return section_fail(&walk->renames, item->string, err, "must be a name in quotes");
    return source_path(&walk->path, &in, "path", err);
}

static ckpt_status add_tensor(walking *walk, const char *name, const ckpt_value *value)
{
    (void)value;
    if (dataset_find(walk->set, name))
        return CKPT_OK;
    return source_add_array(walk->set, name, walk->path, walk->err);
}

static ckpt_status list_tensors(walking *walk, ckpt_error *err)
{
    dataset *set = walk->set;
    TRY(read_place(walk, err));
    ckpt_status status = ckpt_doc_open(&set->doc, walk->path, err);
    if (status != CKPT_OK) {
        set->doc = NULL;
        return status == CKPT_IO ? source_fail_missing(set, err) : status;
    }
    TRY(walk_tensors(walk));
    for (const cJSON *item = cJSON_GetArrayItem(walk->renames.json, 0); item; item = item->next) {
        if (dataset_find(set, item->string))
            continue;
        walk->hint.given = item->valuestring;
        TRY(walk_tensors(walk));
        return section_fail(&walk->renames, item->string, err, "%s has no \"%s\"; %s", walk->path,
                            item->valuestring, name_hint_advice(&walk->hint));
    }
    if (!set->array_count)
        return ckpt_fail(err, CKPT_INVALID, "%s: holds no arrays; use another file", walk->path);
    return CKPT_OK;
}

static ckpt_status list(dataset *set, ckpt_error *err)
{
    walking walk = {.set = set, .visit = add_tensor, .err = err};
    ckpt_status status = list_tensors(&walk, err);
    free(walk.path);
    return status;
}

static cell cell_for(ckpt_dtype dtype)
{
    switch (dtype) {
    case CKPT_UINT8:
        return CELL_BYTE;
    case CKPT_UINT16:
        return CELL_SHORT;
    case CKPT_INT32:
    case CKPT_INT64:
    case CKPT_UINT32:
    case CKPT_UINT64:
        return CELL_INT;
    default:
        return CELL_FLOAT;
    }
}

/* Reads wide integers as int32_t, unless one does not fit. */
static ckpt_status read_narrowed(bool *fits, int32_t *to, const ckpt_value *value, uint64_t count,
                                 ckpt_error *err)
{
    double *piece = malloc(PIECE * sizeof *piece);
    if (!piece)
        return fail_memory(err);
    ckpt_status status = CKPT_OK;
    for (uint64_t first = 0; *fits && status == CKPT_OK && first < count; first += PIECE) {
        uint64_t length = count - first < PIECE ? count - first : PIECE;
        status = ckpt_tensor_read(piece, CKPT_FLOAT64, value, first, length, err);
        for (uint64_t i = 0; *fits && status == CKPT_OK && i < length; i++) {
            *fits = fabs(piece[i]) <= INT32_MAX;
            to[first + i] = *fits ? (int32_t)piece[i] : 0;
        }
    }
    free(piece);
    return status;
}

static ckpt_status read_values(data_array *array, const ckpt_value *value,
                               const ckpt_tensor_info *info, ckpt_error *err)
{
    if (array->type == CELL_INT && info->dtype != CKPT_INT32) {
        bool fits = true;
        TRY(read_narrowed(&fits, array->values, value, info->count, err));
        if (fits)
            return CKPT_OK;
        array->type = CELL_FLOAT;
    }
    ckpt_dtype as = array->type == CELL_FLOAT ? CKPT_FLOAT32 : info->dtype;
    TRY(ckpt_tensor_read(array->values, as, value, 0, info->count, err));
    /* Infinities have a use in masks. A NaN would only show as a broken loss. */
    for (uint64_t i = 0; array->type == CELL_FLOAT && i < info->count; i++)
        if (isnan(((const float *)array->values)[i]))
            return ckpt_fail(err, CKPT_INVALID,
                             "%s: sample %" PRIu64 " of \"%s\" holds a NaN; mend or remove it",
                             array->path, i / (uint64_t)array->stride, array->name);
    return CKPT_OK;
}

static const char *find_flaw(const ckpt_tensor_info *info)
{
    if (!ckpt_dtype_is_real(info->dtype) || info->form == CKPT_TENSOR_QUANTIZED)
        return "does not hold plain real numbers";
    if (info->rank == 0 || info->count == 0 || info->form == CKPT_TENSOR_NESTED)
        return "has no rows";
    return info->rank > MAX_RANK ? "has too many dimensions" : NULL;
}

static ckpt_status load_tensor(walking *walk, const char *name, const ckpt_value *value)
{
    ckpt_error *err = walk->err;
    data_array *array = dataset_find(walk->set, name);
    ckpt_tensor_info info;
    if (!array->used || array->values || !ckpt_tensor_describe(&info, value))
        return CKPT_OK;
    const char *flaw = find_flaw(&info);
    if (flaw)
        return ckpt_fail(err, CKPT_INVALID, "%s: \"%s\" %s; save it with a row for each sample",
                         array->path, name, flaw);
    shape sample = {info.rank - 1, {0}};
    memcpy(sample.sizes, info.shape + 1, (size_t)sample.rank * sizeof *sample.sizes);
    /* Flipping an image whose channels come last would swap its colours. */
    array->image = sample.rank == 3 && sample.sizes[2] > MOST_CHANNELS;
    array->saved_as_floats = strstr(ckpt_dtype_name(info.dtype), "float") != NULL;
    TRY(array_allocate(array, cell_for(info.dtype), info.shape[0], sample, err));
    return read_values(array, value, &info, err);
}

static ckpt_status load(dataset *set, ckpt_error *err)
{
    walking walk = {.set = set, .visit = load_tensor, .err = err};
    ckpt_status status = read_place(&walk, err);
    if (status == CKPT_OK)
        status = walk_tensors(&walk);
    free(walk.path);
    ckpt_doc_close(set->doc);
    set->doc = NULL;
    return status;
}

const data_source source_file = {"file", list, load};
