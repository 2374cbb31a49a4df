/* Pickle's integers of any size, and the lines of text that protocol 0 is made of. */
#include <locale.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "formats/pickle/pickle.h"

/* Conversion takes quadratic time. Python itself stops at 4300 digits. */
enum { MAX_DIGITS = 5000 };

ckpt_value *ckpt_pickle_integer(ckpt_doc *doc, const char *bytes, size_t size)
{
    const uint8_t *digits = (const uint8_t *)bytes;
    uint8_t sign = size > 0 && (digits[size - 1] & 0x80) ? 0xFF : 0;
    while (size > 1 && digits[size - 1] == sign && (digits[size - 2] & 0x80) == (sign & 0x80))
        size--;
    if (size > sizeof(int64_t))
        return ckpt_text_new(doc, CKPT_BIGINT, bytes, size);
    int64_t value = sign ? -1 : 0;
    memcpy(&value, digits, size);
    return ckpt_int_new(doc, value);
}

static ckpt_value *parse_integer(ckpt_doc *doc, const char *line, size_t size)
{
    bool negative = *line == '-';
    const char *digits = line + negative;
    size_t count = size - negative - (size > 0 && line[size - 1] == 'L');
    /* After a zero, CPython up to 3.12 reads octal, and pickle.py refuses. */
    if (count == 0 || count > MAX_DIGITS || strspn(digits, "0123456789") != count ||
        (count > 1 && *digits == '0'))
        return NULL;
    size_t width = count / 2 + 2;
    uint8_t *bytes = ckpt_arena_alloc(&doc->arena, width, 1);
    for (size_t i = 0; bytes && i < count; i++) {
        int carry = negative ? '0' - digits[i] : digits[i] - '0';
        for (size_t at = 0; at < width; at++, carry >>= 8) {
            carry += 10 * bytes[at];
            bytes[at] = (uint8_t)carry;
        }
    }
    return bytes ? ckpt_pickle_integer(doc, (const char *)bytes, width) : NULL;
}

static ckpt_value *parse_float(ckpt_doc *doc, const char *line, size_t size)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NULL;
    char *end;
    double value = strtod_l(line, &end, plain);
    freelocale(plain);
    bool plain_digits = size > 0 && !strpbrk(line, " \t\v\f\rxX("); /* strtod takes more */
    return plain_digits && end == line + size ? ckpt_float_new(doc, value) : NULL;
}

/* Reads up to `most` digits and moves past them. Returns -1 if there are fewer than `least`. */
static long take_digits(const char **at, int base, size_t least, size_t most)
{
    char digits[9] = {0};
    size_t count = 0;
    for (; count < most && **at && strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", **at);
         count++)
        digits[count] = *(*at)++;
    return count < least ? -1 : strtol(digits, NULL, base);
}

/* Python 2's repr of a `str`. */
static ckpt_value *parse_quoted(ckpt_doc *doc, char *line, size_t size)
{
    static const char letters[] = "\\'\"abfnrtv", meant[] = "\\'\"\a\b\f\n\r\t\v";
    if (size < 2 || (*line != '\'' && *line != '"') || line[size - 1] != *line)
        return NULL;
    line[size - 1] = '\0';
    char *out = line;
    for (const char *at = line + 1; at < line + size - 1;) {
        long byte = (uint8_t)*at++;
        const char *letter = *at ? strchr(letters, *at) : NULL;
        if (byte == '\\' && letter) {
            byte = (uint8_t)meant[letter - letters];
            at++;
        } else if (byte == '\\' && *at == 'x') {
            at++;
            byte = take_digits(&at, 16, 2, 2);
        } else if (byte == '\\' && *at >= '0' && *at <= '7') {
            byte = take_digits(&at, 8, 1, 3);
        }
        if (byte < 0)
            return NULL;
        *out++ = (char)byte;
    }
    *out = '\0';
    ckpt_value *value = ckpt_text_new(doc, CKPT_STRING, line, (size_t)(out - line));
    if (value)
        value->variant = true;
    return value;
}

/* Python's raw-unicode-escape: Latin-1, with \uXXXX and \UXXXXXXXX. */
static ckpt_value *parse_unicode(ckpt_doc *doc, const char *line, size_t size)
{
    uint8_t *text = ckpt_arena_alloc(&doc->arena, 2 * size + 1, 1), *out = text;
    bool escaped = false;
    for (const char *at = line; text && at < line + size;) {
        long code = (uint8_t)*at++;
        escaped = code == '\\' && !escaped;
        if (escaped && (*at == 'u' || *at == 'U')) {
            size_t count = *at++ == 'u' ? 4 : 8;
            code = take_digits(&at, 16, count, count);
            escaped = false;
        }
        if (code < 0 || code > 0x10FFFF)
            return NULL;
        out += utf8proc_encode_char((utf8proc_int32_t)code, out);
    }
    return ckpt_text_new(doc, CKPT_STRING, (const char *)text, (size_t)(out - text));
}

ckpt_value *ckpt_pickle_parse_line(ckpt_doc *doc, int opcode, char *line, size_t size)
{
    switch (opcode) {
    case OP_INT:
        if (size == 2 && line[0] == '0' && (line[1] == '0' || line[1] == '1'))
            return ckpt_bool_new(doc, line[1] == '1');
        return strchr(line, 'L') ? NULL : parse_integer(doc, line, size);
    case OP_LONG:
        return parse_integer(doc, line, size);
    case OP_FLOAT:
        return parse_float(doc, line, size);
    case OP_STRING:
        return parse_quoted(doc, line, size);
    case OP_UNICODE:
        return parse_unicode(doc, line, size);
    default:
        return ckpt_text_new(doc, CKPT_STRING, line, size);
    }
}
