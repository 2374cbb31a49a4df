/* One line of safe text, built in a fixed buffer. What does not fit is replaced by "...". */
#ifndef CKPT_TEXT_H
#define CKPT_TEXT_H

#include <string.h>

#include "ckpt.h"

typedef struct {
    char *data;
    size_t capacity, size;
    bool cut;
} ckpt_line;

/* `capacity` is at least 1. */
ckpt_line ckpt_line_start(char *buffer, size_t capacity);
/* Adds text from any source, escaped. */
void ckpt_line_add(ckpt_line *line, const char *text, size_t size);
void ckpt_line_print(ckpt_line *line, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Whether `word`, in lower case, is one of the name's words. Words end at anything that is not a
 * letter and where the case changes, so "netG_ema" and "ModelEMA" have "ema" and "schema" has not.
 */
bool ckpt_name_has_word(const char *name, const char *word);
/* `words` ends with NULL. */
bool ckpt_name_has_any_word(const char *name, const char *const *words);

static inline bool ckpt_name_starts(const char *name, const char *prefix)
{
    return !*prefix || (*name == *prefix && strncmp(name, prefix, strlen(prefix)) == 0);
}

static inline bool ckpt_name_ends(const char *name, const char *suffix)
{
    size_t size = strlen(name), tail = strlen(suffix);
    return size >= tail && memcmp(name + size - tail, suffix, tail) == 0;
}

#define CKPT_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
/* `names` ends with NULL. */
bool ckpt_name_among(const char *name, const char *const *names);
/* Whether it ends in one of these, in either case. The list may be NULL. */
bool ckpt_name_has_ending(const char *name, const char *const *endings);
/* By a shell pattern with the extensions ?(a|b), @(a|b), +(a), *(a) and !(a). Nothing longer than
 * a file's name matches. */
bool ckpt_name_matches(const char *name, const char *pattern);

#endif
