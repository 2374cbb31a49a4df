/* Escaping text, so that it is safe to display. */
#include "util/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

ckpt_line ckpt_line_start(char *buffer, size_t capacity)
{
    buffer[0] = '\0';
    return (ckpt_line){.data = buffer, .capacity = capacity};
}

static void mark_cut(ckpt_line *line)
{
    line->cut = true;
    if (line->capacity < sizeof "...")
        return;
    while (line->size + sizeof "..." > line->capacity)
        do
            line->size--;
        while (line->size > 0 && (line->data[line->size] & 0xC0) == 0x80);
    memcpy(line->data + line->size, "...", sizeof "...");
    line->size += strlen("...");
}

static void add_whole(ckpt_line *line, const char *text, size_t size)
{
    if (size >= line->capacity - line->size) {
        mark_cut(line);
        return;
    }
    memcpy(line->data + line->size, text, size);
    line->size += size;
    line->data[line->size] = '\0';
}

/* Format characters are here because they can reorder or hide the text around them. */
static bool is_invisible(utf8proc_int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

/* Adds the character at `text` and returns how many bytes it took. */
static size_t add_character(ckpt_line *line, const char *text, size_t size)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t length =
        utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)size, &code);
    char escape[16];
    if (length > 0 && !is_invisible(code)) {
        add_whole(line, text, (size_t)length);
        return (size_t)length;
    }
    if (length > 1)
        snprintf(escape, sizeof escape, code > 0xFFFF ? "\\U%08x" : "\\u%04x", (unsigned)code);
    else if (*text == '\n' || *text == '\t')
        snprintf(escape, sizeof escape, "\\%c", *text == '\n' ? 'n' : 't');
    else
        snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)*text);
    add_whole(line, escape, strlen(escape));
    return length > 1 ? (size_t)length : 1;
}

void ckpt_line_add(ckpt_line *line, const char *text, size_t size)
{
    for (size_t at = 0; at < size && !line->cut;) {
        size_t plain = 0, room = line->capacity - line->size - 1;
        while (at + plain < size && plain < room && text[at + plain] >= ' ' &&
               text[at + plain] <= '~')
            plain++;
        add_whole(line, text + at, plain);
        at += plain;
        if (at < size)
            at += add_character(line, text + at, size - at);
    }
}

void ckpt_line_print(ckpt_line *line, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ckpt_line_add(line, text, strlen(text));
}

size_t ckpt_text_escape(char *out, size_t capacity, const char *text, size_t size)
{
    ckpt_line line = ckpt_line_start(out, capacity);
    ckpt_line_add(&line, text, size);
    return line.size;
}
