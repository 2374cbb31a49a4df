/* Errors and memory for a process that does one job and ends. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free
#include <obstack.h>

static const char *speaker;
static struct obstack memory;
static bool memory_started, has_written;

void name_errors(const char *command_name)
{
    speaker = command_name;
}

void note_written(void)
{
    has_written = true;
}

int report(const ckpt_error *err)
{
    bool broken = err->status == CKPT_TRUNCATED || err->status == CKPT_DAMAGED;
    fflush(stdout);
    fprintf(stderr, "ckpt%s%s: %s%s%s\n", speaker ? " " : "", speaker ? speaker : "",
            has_written ? "the result was written, and then: " : "", err->message,
            broken && speaker && strcmp(speaker, "repair") != 0
                ? "; `ckpt check` says what can be salvaged"
                : "");
    return EXIT_FAILED;
}

int complain(const char *format, ...)
{
    ckpt_error err;
    char text[sizeof err.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ckpt_fail(&err, CKPT_INVALID, "%s", text);
    return report(&err);
}

static _Noreturn void out_of_memory(void)
{
    exit(complain("out of memory; free some and try again"));
}

void *allocate(size_t count, size_t size)
{
    int bytes; /* as obstack counts */
    if (__builtin_mul_overflow(count, size, &bytes))
        out_of_memory();
    if (!memory_started) {
        obstack_alloc_failed_handler = out_of_memory;
        obstack_begin(&memory, 64 << 10);
        memory_started = true;
    }
    return memset(obstack_alloc(&memory, bytes), 0, (size_t)bytes);
}

void *grow(void *array, size_t count, size_t size)
{
    if (count & (count - 1))
        return array;
    void *larger = allocate(count ? 2 * count : 1, size);
    return count ? memcpy(larger, array, count * size) : larger;
}

void add_word(word_list *list, const char *word)
{
    list->items = (const char **)grow((void *)list->items, list->count, sizeof *list->items);
    list->items[list->count++] = word;
}

char *duplicate(const char *text)
{
    size_t size = strlen(text) + 1;
    return memcpy(allocate(size, 1), text, size);
}

char *concatenated(const char *first, const char *separator, const char *second)
{
    char *text = allocate(strlen(first) + strlen(separator) + strlen(second) + 1, 1);
    stpcpy(stpcpy(stpcpy(text, first), separator), second);
    return text;
}

void release_all(void)
{
    if (memory_started)
        obstack_free(&memory, NULL);
    memory_started = false;
}
