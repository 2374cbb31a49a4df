/* Writing safetensors. Wider types come first, which keeps every tensor aligned. Views are written
 * out in full, and tied tensors once for each name. */
#include <cjson/cJSON.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "formats/safetensors/safetensors.h"
#include "formats/writing.h"
#include "util/bytes.h"
#include "util/error.h"

enum { WIDEST = 8 };

bool ckpt_safetensors_holds(const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || !ckpt_tensor_is_array(tensor) ||
        !ckpt_dtype_spell(tensor->dtype, CKPT_SPELLING_SAFETENSORS))
        return false;
    int64_t bits = ckpt_safetensors_bits(tensor->dtype);
    return bits >= 8 || (tensor->rank > 0 && tensor->shape[tensor->rank - 1] < INT64_MAX / 8 &&
                         tensor->shape[tensor->rank - 1] * 8 % bits == 0);
}

/* Printed here, since cJSON would round large integers. */
static bool add_integers(cJSON *entry, const char *name, const int64_t *values, int count)
{
    char text[CKPT_MAX_RANK * 21 + 3] = "[";
    size_t size = 1;
    for (int i = 0; i < count; i++)
        size += (size_t)snprintf(text + size, sizeof text - size, "%s%" PRId64, i ? "," : "",
                                 values[i]);
    text[size] = ']';
    return cJSON_AddRawToObject(entry, name, text) != NULL;
}

static bool add_entry(cJSON *json, const char *name, const ckpt_tensor *tensor, uint64_t *offset)
{
    int64_t shape[CKPT_MAX_RANK], range[2] = {(int64_t)*offset},
                                  bits = ckpt_safetensors_bits(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++)
        shape[i] =
            bits < 8 && i == tensor->rank - 1 ? tensor->shape[i] * 8 / bits : tensor->shape[i];
    *offset += ckpt_tensor_bytes(tensor);
    range[1] = (int64_t)*offset;
    cJSON *entry = cJSON_AddObjectToObject(json, name);
    return cJSON_AddStringToObject(entry, "dtype",
                                   ckpt_dtype_spell(tensor->dtype, CKPT_SPELLING_SAFETENSORS)) &&
           add_integers(entry, "shape", shape, tensor->rank) &&
           add_integers(entry, "data_offsets", range, 2);
}

static bool add_metadata(cJSON *json, ckpt_doc *doc)
{
    const ckpt_value *given = doc->info.metadata;
    const char *losses = ckpt_losses_print(doc);
    if (!given && !losses && doc->source && doc->info.format == CKPT_FORMAT_SAFETENSORS)
        return true;
    cJSON *metadata = cJSON_AddObjectToObject(json, "__metadata__");
    bool added =
        metadata &&
        (given || cJSON_AddStringToObject(metadata, "format", "pt")); /* transformers asks for it */
    for (size_t i = 0; added && i < ckpt_value_count(given); i++) {
        const char *text = ckpt_value_string(ckpt_value_item(given, i));
        added = cJSON_AddStringToObject(metadata, ckpt_value_key(given, i)->text.data,
                                        text ? text : "") != NULL;
    }
    return added && (!losses || cJSON_AddStringToObject(metadata, CKPT_LOSSES_KEY, losses));
}

/* Prints the members of an object, and frees it. A tree of all entries would double our memory. */
static bool print_members(FILE *stream, cJSON *json, bool built)
{
    char *text = built ? cJSON_PrintUnformatted(json) : NULL;
    if (text && json->child)
        fprintf(stream, "%s%.*s", ftell(stream) > 1 ? "," : "", (int)strlen(text) - 2, text + 1);
    cJSON_free(text);
    cJSON_Delete(json);
    return text != NULL;
}

/* The header keeps the root's order, whatever the order of the data. */
static char *print_header(uint64_t *data_size, ckpt_doc *doc)
{
    uint64_t next[WIDEST + 1] = {0}; /* by element size */
    size_t count = ckpt_value_count(doc->root), size;
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *tensor = ckpt_value_item(doc->root, i)->tensor;
        for (size_t narrower = 0; narrower < ckpt_dtype_size(tensor->dtype); narrower++)
            next[narrower] += ckpt_tensor_bytes(tensor);
    }
    *data_size = next[0];
    char *text = NULL;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    fputc('{', stream);
    cJSON *json = cJSON_CreateObject();
    bool printed = print_members(stream, json, json && add_metadata(json, doc));
    for (size_t i = 0; printed && i < count; i++) {
        const ckpt_tensor *tensor = ckpt_value_item(doc->root, i)->tensor;
        json = cJSON_CreateObject();
        printed = print_members(stream, json,
                                add_entry(json, ckpt_value_key(doc->root, i)->text.data, tensor,
                                          &next[ckpt_dtype_size(tensor->dtype)]));
    }
    printed &= fputc('}', stream) != EOF && !ferror(stream);
    if (fclose(stream) == 0 && printed)
        return text;
    free(text);
    return NULL;
}

static ckpt_status write_header(ckpt_output *output, ckpt_doc *doc, ckpt_error *err)
{
    uint64_t data_size;
    char *text = print_header(&data_size, doc);
    if (!text)
        return CKPT_FAIL_MEMORY(err, doc->info.path);
    uint64_t size = strlen(text), padded = (size + WIDEST - 1) / WIDEST * WIDEST;
    ckpt_output_expect(output, sizeof padded + padded + data_size);
    ckpt_output_write(output, &padded, sizeof padded);
    ckpt_output_write(output, text, size);
    ckpt_output_repeat(output, ' ', padded - size);
    free(text);
    if (padded > CKPT_SAFETENSORS_MAX_HEADER)
        return CKPT_FAIL(err, CKPT_LIMIT, doc->info.path,
                         "its names need more than the 100 MB header that safetensors allows; "
                         "write a PyTorch file instead");
    return CKPT_OK;
}

ckpt_status ckpt_safetensors_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err)
{
    ckpt_value **reserved = ckpt_map_slot(doc->root, "__metadata__");
    if (reserved)
        return ckpt_refuse_entry(
            doc, reserved[-1],
            "safetensors has its own use for that name; rename it with `ckpt edit`", err);
    CKPT_TRY(write_header(output, doc, err));
    for (size_t width = WIDEST; width > 0; width /= 2)
        for (size_t i = 0; i < ckpt_value_count(doc->root) && !ckpt_output_has_failed(output);
             i++) {
            const ckpt_tensor *tensor = ckpt_value_item(doc->root, i)->tensor;
            if (ckpt_dtype_size(tensor->dtype) == width)
                CKPT_TRY(ckpt_write_elements(&(ckpt_summed_output){output, NULL}, doc, tensor, 0,
                                             tensor->count, err));
        }
    return CKPT_OK;
}
