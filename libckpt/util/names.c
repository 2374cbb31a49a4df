/* Tests on names: their words, endings and patterns. */
#include "util/text.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

/* Whether a word ends before `at`, which is not the start of its string. */
static bool is_word_edge(const char *at)
{
    if (is_lower(at[-1]))
        return !is_lower(at[0]);
    if (is_upper(at[-1]))
        return is_upper(at[0]) ? is_lower(at[1]) : !is_lower(at[0]);
    return true;
}

bool ckpt_name_has_word(const char *name, const char *word)
{
    size_t size = strlen(word);
    for (const char *at = name; *at; at++)
        if ((*at | 0x20) == *word && strncasecmp(at, word, size) == 0 &&
            (at == name || is_word_edge(at)) && is_word_edge(at + size))
            return true;
    return false;
}

bool ckpt_name_has_any_word(const char *name, const char *const *words)
{
    while (*words && !ckpt_name_has_word(name, *words))
        words++;
    return *words != NULL;
}

bool ckpt_name_among(const char *name, const char *const *names)
{
    while (*names && (**names != *name || strcmp(name, *names) != 0))
        names++;
    return *names != NULL;
}

bool ckpt_name_has_ending(const char *name, const char *const *endings)
{
    for (size_t size = strlen(name); endings && *endings; endings++)
        if (size >= strlen(*endings) && strcasecmp(name + size - strlen(*endings), *endings) == 0)
            return true;
    return false;
}

bool ckpt_name_matches(const char *name, const char *pattern)
{
    return strlen(name) <= NAME_MAX && fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}
