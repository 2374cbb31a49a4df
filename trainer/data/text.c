/* Text, or files of little-endian tokens, cut into windows for predicting the next token. */
#include "data/source.h"

#include <inttypes.h>

static const struct {
    const char *name;
    cell type;
} token_types[] = {
    {"uint8", CELL_BYTE}, {"uint16", CELL_SHORT}, {"int32", CELL_INT}, {"uint32", CELL_INT}};

enum { LENGTH, STRIDE };
static const setting table[] = {
    [LENGTH] = {"length", SETTING_INT, {SETTING_REQUIRED, 0}, 1, INT32_MAX},
    [STRIDE] = {"stride", SETTING_INT, {0, 0}, 0, INT32_MAX}, /* 0 stands for the length */
    {0},
};

static const char *token_type_name(size_t index)
{
    return index < COUNT_OF(token_types) ? token_types[index].name : NULL;
}

void text_cut_windows(dataset *set, cell type, int64_t count, int64_t length, int64_t stride)
{
    for (size_t i = 0; i < set->array_count; i++) {
        data_array *array = &set->arrays[i];
        array_borrow(array, set, type, (count - length - 1) / stride + 1, stride);
        array->stored = (shape){1, {length}};
        array->offset = (int64_t)i;
    }
}

static ckpt_status list(dataset *set, ckpt_error *err)
{
    phrase place = phrase_of("%s.text.path", set->place.path.text);
    TRY(source_add_array(set, "input", place.text, err));
    return source_add_array(set, "target", place.text, err);
}

static ckpt_status load(dataset *set, ckpt_error *err)
{
    section in;
    settings values;
    size_t index = 0, size;
    TRY(section_object(&in, &set->place, "text", SECTION_REQUIRED, err));
    TRY(section_read(&values, &in, table, KEYS("path", "dtype"), err));
    if (section_get(&in, "dtype"))
        TRY(section_choose(&index, &in, "dtype", token_type_name, err));
    cell type = token_types[index].type;
    TRY(source_join_files(&size, set, &in, "path", cell_size(type),
                          phrase_of("%s tokens", token_types[index].name).text, err));
    int64_t count = (int64_t)(size / cell_size(type)), length = (int64_t)values.at[LENGTH].value;
    int64_t stride = (int64_t)values.at[STRIDE].value;
    if (count <= length)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: has %" PRId64 " tokens, and one sample needs %" PRId64
                         "; add text or lower %s.length",
                         set->parts[0].path, count, length + 1, in.path.text);
    text_cut_windows(set, type, count, length, stride ? stride : length);
    return CKPT_OK;
}

const data_source source_text = {"text", list, load};
