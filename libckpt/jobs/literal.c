/* Values from text. */
#include "jobs/literal.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/dtype.h"
#include "util/json.h"
#include "util/text.h"

static const ckpt_tensor *single_element(const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    bool fits = tensor && tensor->count == 1 && tensor->form == CKPT_TENSOR_DENSE &&
                ckpt_dtype_is_real(tensor->dtype);
    return fits ? tensor : NULL;
}

static ckpt_value *tensor_like(ckpt_doc *doc, const ckpt_tensor *old, const void *element)
{
    size_t size = ckpt_dtype_size(old->dtype);
    void *copy = ckpt_arena_copy(&doc->arena, element, size);
    ckpt_value *made =
        copy ? ckpt_tensor_new(doc, &(ckpt_array){NULL, old->dtype, old->rank, old->shape, copy})
             : NULL;
    if (made) {
        made->tensor->storage->device = ckpt_tensor_device(old);
        made->tensor->storage->number_size = (uint8_t)size;
    }
    return made;
}

static bool is_floating(const ckpt_tensor *tensor)
{
    return ckpt_dtype_classify(tensor->dtype) == CKPT_CLASS_FLOAT;
}

ckpt_value *ckpt_float_like(ckpt_doc *doc, const ckpt_value *old, double number)
{
    const ckpt_tensor *tensor = single_element(old);
    if (!tensor || !is_floating(tensor))
        return ckpt_float_new(doc, number);
    double element = number;
    if (tensor->dtype != CKPT_FLOAT64)
        ckpt_dtype_encode(&element, tensor->dtype, &(float){(float)number}, 1);
    return tensor_like(doc, tensor, &element);
}

static bool holds_integer(ckpt_dtype dtype, int64_t integer)
{
    size_t bits = dtype == CKPT_BOOL8 ? 1 : 8 * ckpt_dtype_size(dtype);
    if (ckpt_dtype_classify(dtype) == CKPT_CLASS_SIGNED)
        return bits == 64 || (integer >= -(1LL << (bits - 1)) && integer < 1LL << (bits - 1));
    return integer >= 0 && (bits == 64 || integer < 1LL << bits);
}

static bool is_number(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_INT) || ckpt_value_is(value, CKPT_FLOAT);
}

/* The number, or bool, as the type of `old`; NULL if a tensor cannot hold it. */
static ckpt_value *number_like(ckpt_doc *doc, const ckpt_value *old, ckpt_value *number)
{
    const ckpt_tensor *tensor = single_element(old);
    double real = number->kind == CKPT_FLOAT ? number->real : (double)number->integer, stored;
    int64_t integer = number->kind == CKPT_BOOL ? number->integer : 0;
    bool whole = number->kind == CKPT_BOOL || ckpt_value_int(&integer, number);
    if (tensor && !is_floating(tensor))
        return whole && holds_integer(tensor->dtype, integer) ? tensor_like(doc, tensor, &integer)
                                                              : NULL;
    if (tensor) {
        ckpt_value *made = ckpt_float_like(doc, old, real);
        return ckpt_value_float(&stored, made) && !isfinite(stored) == !isfinite(real) ? made
                                                                                       : NULL;
    }
    if (ckpt_value_is(old, CKPT_FLOAT) && number->kind == CKPT_INT)
        return ckpt_float_new(doc, real);
    return ckpt_value_is(old, CKPT_INT) && number->kind == CKPT_FLOAT && whole
               ? ckpt_int_new(doc, integer)
               : number;
}

/* Read here, since cJSON would round large integers, make 1.0 an integer and know no infinity.
 * Moves `*text` past the number. NULL if there is none, or it is out of range. */
static ckpt_value *read_number(ckpt_doc *doc, const char **text)
{
    const char *start = *text;
    char *integer_end, *end;
    errno = 0;
    double real = strtod(start, &end);
    if (end == start || (errno && isinf(real)))
        return NULL;
    *text = end;
    errno = 0;
    long long integer = strtoll(start, &integer_end, 10);
    if (integer_end != end)
        return ckpt_float_new(doc, real);
    return errno ? NULL : ckpt_int_new(doc, integer);
}

/* NULL if the text is none. */
static ckpt_value *read_scalar(ckpt_doc *doc, const char *text)
{
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return ckpt_bool_new(doc, strcasecmp(text, "true") == 0);
    if (strcmp(text, "None") == 0 || strcmp(text, "null") == 0)
        return ckpt_none_new(doc);
    ckpt_value *number = read_number(doc, &text);
    return *text ? NULL : number;
}

/* The next number in valid JSON, from a place outside its strings. */
static const char *next_number(const char *at)
{
    for (bool quoted = false; *at && (quoted || !strchr("-0123456789", *at)); at++)
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '"')
            quoted = !quoted;
    return at;
}

/* `*rest` is the text that follows the numbers read so far. */
static ckpt_value *from_json(ckpt_doc *doc, const ckpt_value *old, const cJSON *json,
                             const char **rest)
{
    if (cJSON_IsString(json))
        return ckpt_string_new(doc, json->valuestring);
    if (cJSON_IsNumber(json)) {
        *rest = next_number(*rest);
        ckpt_value *made = read_number(doc, rest);
        return made ? number_like(doc, old, made) : NULL;
    }
    if (!cJSON_IsArray(json) && !cJSON_IsObject(json))
        return cJSON_IsNull(json) ? ckpt_none_new(doc) : ckpt_bool_new(doc, cJSON_IsTrue(json));
    ckpt_value *made = cJSON_IsObject(json)             ? ckpt_map_new(doc)
                       : ckpt_value_is(old, CKPT_TUPLE) ? ckpt_tuple_new(doc)
                                                        : ckpt_list_new(doc);
    size_t index = 0;
    for (const cJSON *child = json->child; child; child = child->next) {
        ckpt_value *item = from_json(
            doc, child->string ? ckpt_value_get(old, child->string) : ckpt_value_item(old, index++),
            child, rest);
        if (!item || !(child->string ? ckpt_value_set(doc, made, child->string, item)
                                     : ckpt_value_append(doc, made, item)))
            return NULL;
    }
    return made;
}

ckpt_value *ckpt_literal_like(ckpt_doc *doc, const ckpt_value *old, const char *text)
{
    ckpt_value *scalar = read_scalar(doc, text);
    if (ckpt_value_is(scalar, CKPT_NONE))
        return scalar;
    if (ckpt_value_is(old, CKPT_STRING) && *text != '"')
        return ckpt_string_new(doc, text);
    if (scalar)
        return number_like(doc, old, scalar);
    if (*text && strchr("\"[{", *text)) {
        cJSON *json = ckpt_json_parse(text, NULL);
        doc->arena.failed |= !json && errno == ENOMEM;
        ckpt_value *made = json ? from_json(doc, old, json, &text) : NULL;
        cJSON_Delete(json);
        return made;
    }
    bool is_slip = is_number(old) || ckpt_value_is(old, CKPT_BOOL) ||
                   ckpt_value_is(old, CKPT_TENSOR) || ckpt_value_has_items(old);
    return is_slip ? NULL : ckpt_string_new(doc, text);
}
