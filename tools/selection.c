/* Matching key paths. */
#include "selection.h"

#include <fnmatch.h>
#include <string.h>

static void use_dots(char *text)
{
    while ((text = strchr(text, '/')))
        *text = '.';
}

static bool matches(const char *dotted, const char *pattern)
{
    char glob[PATH_TEXT_SIZE];
    size_t size = strnlen(pattern, sizeof glob - sizeof ".*");
    *(char *)mempcpy(glob, pattern, size) = '\0';
    use_dots(glob);
    if (strstr(dotted, glob))
        return true;
    if (!strpbrk(glob, "*?["))
        return false;
    for (int below = 0; below < 2; below++) { /* the value itself, then whatever it holds */
        for (const char *segment = dotted; segment;
             segment = strchr(segment, '.') ? strchr(segment, '.') + 1 : NULL)
            if (fnmatch(glob, segment, FNM_NOESCAPE) == 0)
                return true;
        memcpy(glob + size, ".*", sizeof ".*");
    }
    return false;
}

bool is_selected(const ckpt_path *path, const word_list *patterns)
{
    if (patterns->count == 0)
        return true;
    char text[PATH_TEXT_SIZE];
    ckpt_path_format(text, sizeof text, path);
    use_dots(text);
    for (size_t i = 0; i < patterns->count; i++)
        if (matches(text, patterns->items[i]))
            return true;
    return false;
}

key_match match_key(const ckpt_path *path, const char *key)
{
    char text[PATH_TEXT_SIZE], wanted[PATH_TEXT_SIZE];
    size_t size = ckpt_path_format(text, sizeof text, path),
           key_size = ckpt_text_escape(wanted, sizeof wanted, key, strlen(key));
    if (strcmp(text, wanted) == 0)
        return MATCH_EXACT;
    use_dots(text);
    use_dots(wanted);
    if (size < key_size || strcmp(text + size - key_size, wanted) != 0)
        return MATCH_NONE;
    return size == key_size                   ? MATCH_LOOSE
           : text[size - key_size - 1] == '.' ? MATCH_ENDING
                                              : MATCH_NONE;
}
