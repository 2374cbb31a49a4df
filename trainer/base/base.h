/* What every part of the trainer uses: errors, pieces of their messages, and growing arrays. */
#ifndef TRAINER_BASE_BASE_H
#define TRAINER_BASE_BASE_H

#include <ckpt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* Returns a failed call's status from the calling function. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ckpt_status tried = (call);                                                                \
        if (tried != CKPT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

/* Formats the calling function's variable arguments into an array of char. */
#define FORMAT_INTO(buffer, format)                                                                \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(buffer, sizeof(buffer), format, arguments);                                      \
        va_end(arguments);                                                                         \
    } while (0)

static inline ckpt_status fail_memory(ckpt_error *err)
{
    ckpt_fail(err, CKPT_NO_MEMORY, "out of memory; use a smaller model, batch or data set");
    return CKPT_NO_MEMORY;
}

/* Reports errno as "PATH: cannot ACTION: REASON". */
ckpt_status fail_system(ckpt_error *err, const char *path, const char *action);
/* Puts a place, such as a file or a layer, before the error's message. */
ckpt_status fail_within(ckpt_error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts the next step after the error's message. */
ckpt_status fail_advise(ckpt_error *err, const char *format, ...) PRINTF_LIKE(2);

/* Makes room for one more item in an array that has only ever grown through this call. Returns the
 * array, or NULL when out of memory, which leaves the old one valid. */
static inline void *array_grow(void *items, size_t count, size_t item_size)
{
    bool full = (count & (count - 1)) == 0; /* the capacity is the next power of two */
    return full ? reallocarray(items, count ? 2 * count : 1, item_size) : items;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The position of a word in a list that ends with NULL, or is NULL; else -1. */
int word_position(const char *text, const char *const *words);

static inline bool word_among(const char *text, const char *const *words)
{
    return word_position(text, words) >= 0;
}

/* What follows a name's first dot, or NULL. */
const char *name_after_dot(const char *name);

/* A short piece of a message, cut if it does not fit. */
typedef struct {
    char text[256];
} phrase;

phrase phrase_of(const char *format, ...) PRINTF_LIKE(1);
/* Adds an item to a list separated by commas. */
void phrase_list(phrase *list, const char *item);
/* Joins the parts of a name, as in "model.layers". Either may be empty. */
phrase phrase_dotted(const char *outer, const char *inner);

#endif
