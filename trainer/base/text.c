/* Lists of words, and pieces of messages. */
#include "base/base.h"

#include <string.h>

int word_position(const char *text, const char *const *words)
{
    for (int i = 0; words && words[i]; i++)
        if (strcmp(text, words[i]) == 0)
            return i;
    return -1;
}

const char *name_after_dot(const char *name)
{
    const char *dot = strchr(name, '.');
    return dot ? dot + 1 : NULL;
}

phrase phrase_of(const char *format, ...)
{
    phrase result;
    FORMAT_INTO(result.text, format);
    return result;
}

void phrase_list(phrase *list, const char *item)
{
    *list = phrase_of("%s%s%s", list->text, *list->text ? ", " : "", item);
}

phrase phrase_dotted(const char *outer, const char *inner)
{
    return phrase_of("%s%s%s", outer, *outer && *inner ? "." : "", inner);
}
