/* A value as one line of text, in Python's notation; and a key path as text. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/doc.h"
#include "core/tensor.h"
#include "core/walk.h"
#include "util/text.h"

enum { SHOWN_DEPTH = 8, SHOWN_BIGINT_BYTES = 1024 };

static void add_value(ckpt_line *line, const ckpt_value *value, int depth);

/* The shortest digits that read back as the same number. */
static void add_float(ckpt_line *line, double value)
{
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, isnan(value) ? fabs(value) : value);
        if (strtod(text, NULL) == value)
            break;
    }
    ckpt_line_print(line, "%s%s", text, strpbrk(text, ".,en") ? "" : ".0");
}

static void add_bigint(ckpt_line *line, const ckpt_value *value)
{
    const uint8_t *bytes = (const uint8_t *)value->text.data;
    size_t size = value->text.size;
    if (size > SHOWN_BIGINT_BYTES) {
        ckpt_line_print(line, "<integer of %zu bytes>", size);
        return;
    }
    bool negative = bytes[size - 1] & 0x80;
    uint8_t digits[3 * SHOWN_BIGINT_BYTES]; /* least significant first */
    size_t count = 0;
    for (size_t i = size; i-- > 0;) {
        /* A negative number's magnitude is its inverted bytes, plus one. */
        unsigned carry = negative ? (uint8_t)~bytes[i] + (i == 0U) : bytes[i];
        for (size_t at = 0; at < count || carry > 0; at++, carry /= 10) {
            carry += at < count ? 256U * digits[at] : 0;
            digits[at] = (uint8_t)(carry % 10);
            count += at == count;
        }
    }
    ckpt_line_add(line, "-", negative);
    while (count > 0 && !line->cut)
        ckpt_line_add(line, &"0123456789"[digits[--count]], 1);
}

static void add_items(ckpt_line *line, const ckpt_value *value, const char *brackets, bool is_tuple,
                      int depth)
{
    size_t count = ckpt_value_count(value);
    ckpt_line_add(line, brackets, 1);
    for (size_t i = 0; i < count && !line->cut; i++) {
        if (i > 0)
            ckpt_line_print(line, ", ");
        if (value->kind == CKPT_MAP) {
            add_value(line, ckpt_value_key(value, i), depth + 1);
            ckpt_line_print(line, ": ");
        }
        add_value(line, ckpt_value_item(value, i), depth + 1);
    }
    ckpt_line_add(line, ",", count == 1 && is_tuple);
    ckpt_line_add(line, brackets + 1, 1);
}

static void add_tensor(ckpt_line *line, const ckpt_tensor *tensor)
{
    ckpt_line_print(line, "%s[", ckpt_dtype_name(tensor->dtype));
    for (int i = 0; i < tensor->rank; i++)
        ckpt_line_print(line, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    ckpt_line_print(line, "]");
}

static void add_value(ckpt_line *line, const ckpt_value *value, int depth)
{
    if (depth > SHOWN_DEPTH) {
        ckpt_line_print(line, "...");
        return;
    }
    switch (ckpt_value_kind(value)) {
    case CKPT_NONE:
        ckpt_line_print(line, "None");
        break;
    case CKPT_BOOL:
        ckpt_line_print(line, "%s", value->integer ? "True" : "False");
        break;
    case CKPT_INT:
        ckpt_line_print(line, "%" PRId64, value->integer);
        break;
    case CKPT_BIGINT:
        add_bigint(line, value);
        break;
    case CKPT_FLOAT:
        add_float(line, value->real);
        break;
    case CKPT_STRING:
    case CKPT_BYTES:
        ckpt_line_print(line, "%s'", value->kind == CKPT_BYTES ? "b" : "");
        ckpt_line_add(line, value->text.data, value->text.size);
        ckpt_line_print(line, "'");
        break;
    case CKPT_LIST:
        add_items(line, value, "[]", false, depth);
        break;
    case CKPT_TUPLE:
        add_items(line, value, "()", true, depth);
        break;
    case CKPT_SET:
    case CKPT_MAP:
        add_items(line, value, "{}", false, depth);
        break;
    case CKPT_TENSOR:
        add_tensor(line, value->tensor);
        break;
    case CKPT_GLOBAL:
        ckpt_line_print(line, "%s", value->global->name);
        break;
    case CKPT_OBJECT:
        add_value(line, value->recipe->callable, depth + 1);
        add_items(line, value->recipe->args, "()", false, depth);
        break;
    }
}

size_t ckpt_value_format(char *out, size_t capacity, const ckpt_value *value)
{
    ckpt_line line = ckpt_line_start(out, capacity);
    add_value(&line, value, 0);
    return line.size;
}

static void add_step(ckpt_line *line, const ckpt_path *path)
{
    if (path->parent) {
        add_step(line, path->parent);
        ckpt_line_add(line, "/", 1);
    }
    ckpt_kind kind = ckpt_value_kind(path->key);
    if (path->part)
        ckpt_line_add(line, path->part, strlen(path->part));
    else if (!path->key)
        ckpt_line_print(line, "%zu", path->index);
    else if (kind == CKPT_STRING)
        ckpt_line_add(line, path->key->text.data, path->key->text.size);
    else if (kind == CKPT_TENSOR || kind == CKPT_OBJECT)
        ckpt_line_print(line, "#%zu", path->index); /* their text would not tell keys apart */
    else
        add_value(line, path->key, 0);
}

size_t ckpt_path_format(char *out, size_t capacity, const ckpt_path *path)
{
    ckpt_line line = ckpt_line_start(out, capacity);
    if (path)
        add_step(&line, path);
    return line.size;
}

const char *ckpt_path_below(ckpt_doc *doc, const char *parent, const char *format, ...)
{
    char steps[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(steps, sizeof steps, format, arguments);
    va_end(arguments);
    const char *joined = ckpt_arena_print(&doc->arena, "%s%s%s", parent, *parent ? "/" : "", steps);
    return joined ? joined : "";
}

char *ckpt_path_use_dots(char *text)
{
    for (char *slash = text; (slash = strchr(slash, '/'));)
        *slash = '.';
    return text;
}
