/* Finds the valid name that a mistyped one was meant to be. */
#include "base/base.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_COMPARED = 96 };

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Letters added, dropped, changed or swapped with their neighbour. Case is free. */
static size_t edits_between(const char *a, const char *b)
{
    size_t rows = strnlen(a, LONGEST_COMPARED), columns = strnlen(b, LONGEST_COMPARED);
    unsigned char cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;
            if (i && j)
                best = least(least(cost[i - 1][j], cost[i][j - 1]) + 1,
                             cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                best = least(best, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[rows][columns];
}

/* As "lr" is for "learning_rate". */
static bool abbreviates(const char *initials, const char *words)
{
    if (!strchr(words, '_'))
        return false;
    for (const char *c = words; *c; c++)
        if ((c == words || c[-1] == '_') && !same_letter(*initials++, *c))
            return false;
    return !*initials;
}

static bool is_part_of(const char *part, const char *whole)
{
    return strlen(part) >= 3 && strcasestr(whole, part);
}

void name_hint_offer(name_hint *hint, const char *valid)
{
    size_t used = strlen(hint->valid), edits = edits_between(hint->given, valid);
    const char more[] = ", ...";
    if (!strstr(hint->valid, more)) { /* a list that is too long ends on a whole name */
        bool fits = used + strlen(valid) + 2 + sizeof more <= sizeof hint->valid;
        snprintf(hint->valid + used, sizeof hint->valid - used, "%s%s", used ? ", " : "",
                 fits ? valid : "...");
    }
    bool close = edits <= (strlen(hint->given) + 2) / 3 && edits < strlen(valid);
    bool related = is_part_of(hint->given, valid) || is_part_of(valid, hint->given) ||
                   abbreviates(hint->given, valid) || abbreviates(valid, hint->given);
    if ((close || related) && (!*hint->nearest.text || edits < hint->edits)) {
        hint->nearest = phrase_of("%s", valid);
        hint->edits = edits;
    }
}

const char *name_hint_advice(name_hint *hint)
{
    if (*hint->nearest.text)
        snprintf(hint->advice, sizeof hint->advice, "did you mean \"%s\"? If not, use one of: %s",
                 hint->nearest.text, hint->valid);
    else
        snprintf(hint->advice, sizeof hint->advice, "use one of: %s", hint->valid);
    return hint->advice;
}
