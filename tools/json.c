/* JSON output, in ASCII, so that it is as safe on a terminal as in a pipe. */
#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "terminal.h"

enum { LINED_DEPTH = 2, REPLACEMENT_CHARACTER = 0xFFFD };

static int depth;
static bool follows_item, follows_key;
static FILE *page; /* or NULL */

void json_divert(FILE *html)
{
    page = html;
}

static FILE *stream(void)
{
    return page ? page : stdout;
}

static void put(const char *text)
{
    while (*text)
        putc_unlocked(*text++, stream());
}

static void put_quoted(const char *text, size_t size)
{
    put("\"");
    for (size_t at = 0; at < size;) {
        if (text[at] >= ' ' && text[at] <= '~' && !(page && text[at] == '<')) {
            if (text[at] == '"' || text[at] == '\\')
                put("\\");
            putc_unlocked(text[at++], stream());
            continue;
        }
        utf8proc_int32_t code;
        utf8proc_ssize_t length =
            utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(size - at), &code);
        at += length > 0 ? (size_t)length : 1;
        if (length > 0 && code > 0xFFFF)
            fprintf(stream(), "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
                    0xDC00 + (code & 0x3FF));
        else if (code == '\n')
            put("\\n");
        else
            fprintf(stream(), "\\u%04x", length > 0 ? code : REPLACEMENT_CHARACTER);
    }
    put("\"");
}

static void put_line_break(void)
{
    if (page)
        return;
    put("\n");
    for (int i = 0; i < depth; i++)
        put("  ");
}

static void begin(const char *key)
{
    if (follows_key) {
        follows_key = false;
        return;
    }
    if (follows_item)
        put(depth > LINED_DEPTH && !page ? ", " : ",");
    if (depth > 0 && depth <= LINED_DEPTH)
        put_line_break();
    follows_item = true;
    if (key) {
        put_quoted(key, strlen(key));
        put(": ");
    }
}

void json_key(const char *text, size_t size)
{
    json_text(NULL, text, size);
    put(": ");
    follows_key = true;
}

void json_open(const char *key, char bracket)
{
    begin(key);
    putc_unlocked(bracket, stream());
    depth++;
    follows_item = false;
}

void json_close(char bracket)
{
    if (--depth < LINED_DEPTH && follows_item)
        put_line_break();
    putc_unlocked(bracket, stream());
    follows_item = depth > 0;
    if (depth == 0)
        put("\n");
}

void json_raw(const char *key, const char *text)
{
    begin(key);
    put(text);
}

void json_text(const char *key, const char *text, size_t size)
{
    begin(key);
    put_quoted(text, size);
}

void json_string(const char *key, const char *text)
{
    if (text)
        json_text(key, text, strlen(text));
    else
        json_raw(key, "null");
}

/* Shapes make this the commonest call, and printf would take most of its time. */
void json_integer(const char *key, int64_t value)
{
    char digits[24] = {0}, *first = digits + sizeof digits - 1;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--first = '-';
    json_raw(key, first);
}

void json_count(const char *key, int64_t value)
{
    if (value < 0)
        json_raw(key, "null");
    else
        json_integer(key, value);
}

void json_number(const char *key, double value)
{
    char text[32];
    if (!isfinite(value)) {
        json_string(key, isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
        return;
    }
    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof text, "%.17g", value);
    json_raw(key, text);
}

void json_bool(const char *key, bool value)
{
    json_raw(key, value ? "true" : "false");
}

void json_integers(const char *key, const int64_t *values, int count)
{
    json_open(key, '[');
    for (int i = 0; i < count; i++)
        json_integer(NULL, values[i]);
    json_close(']');
}

typedef struct ancestor {
    const struct ancestor *parent;
    const ckpt_value *value;
    int depth;
} ancestor;

enum { MAX_JSON_DEPTH = 100, MAX_JSON_CONTAINERS = 1 << 20 };

static bool is_within(const ancestor *chain, const ckpt_value *value)
{
    while (chain && chain->value != value)
        chain = chain->parent;
    return chain != NULL;
}

static void json_nested(const char *key, const ckpt_value *value, const ancestor *above,
                        size_t *budget)
{
    ckpt_kind kind = ckpt_value_kind(value);
    ancestor here = {above, value, above ? above->depth + 1 : 0};
    bool flag, container = kind >= CKPT_LIST && kind <= CKPT_MAP;
    int64_t integer;
    double number;
    size_t size;
    const char *text = ckpt_value_text(value, &size);
    if (kind == CKPT_NONE) {
        json_string(key, NULL);
    } else if (ckpt_value_bool(&flag, value)) {
        json_bool(key, flag);
    } else if (kind == CKPT_INT && ckpt_value_int(&integer, value)) {
        json_integer(key, integer);
    } else if (ckpt_value_float(&number, value)) {
        json_number(key, number);
    } else if (kind == CKPT_STRING) {
        json_text(key, text, size);
    } else if (!container || is_within(above, value) || here.depth > MAX_JSON_DEPTH ||
               *budget == 0) {
        json_string(key, container ? "..." : formatted(value).text);
    } else {
        --*budget;
        json_open(key, kind == CKPT_MAP ? '{' : '[');
        for (size_t i = 0; i < ckpt_value_count(value); i++) {
            const ckpt_value *name = ckpt_value_key(value, i);
            snippet other = name ? formatted(name) : (snippet){{0}};
            text = ckpt_value_text(name, &size);
            if (name)
                json_key(text ? text : other.text, text ? size : strlen(other.text));
            json_nested(NULL, ckpt_value_item(value, i), &here, budget);
        }
        json_close(kind == CKPT_MAP ? '}' : ']');
    }
}

void json_value(const char *key, const ckpt_value *value)
{
    size_t budget = MAX_JSON_CONTAINERS;
    json_nested(key, value, NULL, &budget);
}

void json_strings(const char *key, const char *const *strings, size_t count)
{
    json_open(key, '[');
    for (size_t i = 0; i < count; i++)
        json_string(NULL, strings[i]);
    json_close(']');
}
