/* Finds the valid name that a mistyped one was meant to be. */
#include "ckpt/private/typo.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "util/bytes.h"

enum { LONGEST = sizeof(ckpt_typo){0}.nearest - 1, MOST_EDITS = 6 };

/* Case is free, and so is the choice of separator. */
static int folded(char letter)
{
    return letter && strchr("-_./ ", letter) ? '_' : tolower((unsigned char)letter);
}

static bool same_letter(char a, char b)
{
    return folded(a) == folded(b);
}

/* Letters added, dropped, changed or swapped with their neighbour. Gives up past `most`, so that a
 * file's every key can be offered. */
static size_t edits_between(const char *a, const char *b, size_t most)
{
    while (*a && same_letter(*a, *b))
        a++, b++;
    const size_t rows = strlen(a), columns = strlen(b);
    if (rows > columns + most || columns > rows + most)
        return most + 1;
    size_t costs[3][LONGEST + 1];
    for (size_t i = 0; i <= rows; i++) {
        size_t *row = costs[i % 3], least = SIZE_MAX;
        const size_t *above = costs[(i + 2) % 3], *two_above = costs[(i + 1) % 3];
        for (size_t j = 0; j <= columns; j++) {
            row[j] = i + j;
            if (i && j)
                row[j] = ckpt_min(ckpt_min(above[j], row[j - 1]) + 1,
                                  above[j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                row[j] = ckpt_min(row[j], two_above[j - 2] + 1);
            least = ckpt_min(least, row[j]);
        }
        if (least > most)
            return most + 1;
    }
    return costs[rows % 3][columns];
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

void ckpt_typo_offer(ckpt_typo *typo, const char *valid)
{
    const char *given = typo->given;
    const size_t given_size = strnlen(given, LONGEST + 1), size = strnlen(valid, LONGEST + 1);
    if (given_size > LONGEST || size > LONGEST || strcmp(given, valid) == 0)
        return;
    const size_t most = ckpt_min((given_size + 2) / 3, MOST_EDITS);
    size_t distance = edits_between(given, valid, most);
    if (distance > most || distance >= size) {
        if (!is_part_of(given, valid) && !is_part_of(valid, given) && !abbreviates(given, valid) &&
            !abbreviates(valid, given))
            return;
        distance = size > given_size ? size - given_size : given_size - size;
    }
    if (!*typo->nearest || distance < typo->distance) {
        memcpy(typo->nearest, valid, size + 1);
        typo->distance = distance;
    }
}

const char *ckpt_typo_question(ckpt_typo *typo)
{
    if (!*typo->nearest)
        return "";
    snprintf(typo->question, sizeof typo->question, "did you mean '%s'? If not, ", typo->nearest);
    return typo->question;
}
