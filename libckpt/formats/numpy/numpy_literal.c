/* The part of Python's notation that NumPy's headers use. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "formats/numpy/numpy.h"
#include "util/text.h"

enum { MAX_NESTING = 64 };

typedef struct {
    ckpt_doc *doc;
    const char *at;
    bool latin1;
} parser;

static ckpt_value *parse_value(parser *p, int depth);

static char peek(parser *p)
{
    if (*p->at <= ' ')
        p->at += strspn(p->at, " \t\r\n");
    return *p->at;
}

static bool take(parser *p, const char *word)
{
    bool found = peek(p) && ckpt_name_starts(p->at, word);
    p->at += found ? strlen(word) : 0;
    return found;
}

static ckpt_value *parse_string(parser *p)
{
    const char quote = *p->at++, *end = p->at;
    while (*end && *end != quote)
        end += *end == '\\' && end[1] ? 2 : 1;
    char *text = *end ? ckpt_arena_alloc(&p->doc->arena, (size_t)(end - p->at) + 1, 2) : NULL;
    size_t size = 0;
    for (; text && p->at < end; p->at++) {
        if (*p->at == '\\' && !strchr("\\'\"", *++p->at))
            return NULL;
        if (p->latin1)
            size += (size_t)utf8proc_encode_char((uint8_t)*p->at, (uint8_t *)text + size);
        else
            text[size++] = *p->at;
    }
    p->at += text != NULL;
    return ckpt_text_new(p->doc, CKPT_STRING, text, size);
}

static ckpt_value *parse_integer(parser *p)
{
    char *end;
    errno = 0;
    int64_t integer = strtoll(p->at, &end, 10);
    p->at = end + (*end == 'L'); /* Python 2 */
    return errno ? NULL : ckpt_int_new(p->doc, integer);
}

static ckpt_value *parse_items(parser *p, ckpt_kind kind, const char *closer, int depth)
{
    ckpt_value *container = depth < MAX_NESTING ? ckpt_value_new(p->doc, kind) : NULL;
    while (container && !take(p, closer)) {
        ckpt_value *item = parse_value(p, depth + 1);
        bool added = kind == CKPT_MAP
                         ? item && take(p, ":") &&
                               ckpt_map_add(p->doc, container, item, parse_value(p, depth + 1))
                         : ckpt_value_append(p->doc, container, item);
        if (!added || (!take(p, ",") && peek(p) != *closer))
            return NULL;
    }
    return container;
}

static ckpt_value *parse_value(parser *p, int depth)
{
    if (take(p, "{"))
        return parse_items(p, CKPT_MAP, "}", depth);
    if (take(p, "["))
        return parse_items(p, CKPT_LIST, "]", depth);
    if (take(p, "("))
        return parse_items(p, CKPT_TUPLE, ")", depth);
    bool truth = take(p, "True");
    if (truth || take(p, "False"))
        return ckpt_bool_new(p->doc, truth);
    p->at += *p->at == 'u'; /* Python 2 */
    if (*p->at == '\'' || *p->at == '"')
        return parse_string(p);
    return isdigit((uint8_t)*p->at) ? parse_integer(p) : NULL;
}

ckpt_value *ckpt_literal_parse(ckpt_doc *doc, const char *text, bool latin1)
{
    parser p = {doc, text, latin1};
    ckpt_value *value = parse_value(&p, 0);
    return peek(&p) ? NULL : value;
}

static bool print_value(FILE *stream, const ckpt_value *value, int depth)
{
    if (ckpt_value_is(value, CKPT_INT))
        return fprintf(stream, "%" PRId64, value->integer) > 0;
    if (ckpt_value_is(value, CKPT_STRING)) {
        fputc('\'', stream);
        for (const char *at = value->text.data; *at; at++)
            fprintf(stream, "%s%c", *at == '\'' || *at == '\\' ? "\\" : "", *at);
        return fputc('\'', stream) != EOF;
    }
    if (!ckpt_value_is_sequence(value) || depth == MAX_NESTING)
        return false;
    size_t count = ckpt_value_count(value);
    fputc(value->kind == CKPT_LIST ? '[' : '(', stream);
    for (size_t i = 0; i < count; i++)
        if (fputs(i ? ", " : "", stream) == EOF ||
            !print_value(stream, ckpt_value_item(value, i), depth + 1))
            return false;
    return fputs(value->kind == CKPT_LIST ? "]" : count == 1 ? ",)" : ")", stream) != EOF;
}

bool ckpt_literal_print(FILE *stream, const ckpt_value *value)
{
    return print_value(stream, value, 0);
}
