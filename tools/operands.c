/* Numbers and roles on the command line. */
#include "operands.h"

#include <ckpt/private/typo.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

double parse_amount(const char *name, const char *text)
{
    char *end;
    double amount = strtod(text, &end);
    if (end == text || *end || !isfinite(amount) || amount < 0)
        exit(complain("%s takes a number that is 0 or more, not '%s'", name, text));
    return amount;
}

const double *parse_amounts(size_t *count, const char *name, const char *text)
{
    double *amounts = allocate(strlen(text) + 1, sizeof *amounts);
    *count = 0;
    for (char *rest = duplicate(text); rest;)
        amounts[(*count)++] = parse_amount(name, strsep(&rest, ","));
    return amounts;
}

ckpt_role_kind parse_role(const char *text)
{
    char known[200], *end = known;
    ckpt_typo typo = {text};
    for (ckpt_role_kind kind = 0; kind < CKPT_ROLE_COUNT; kind++) {
        if (strcmp(text, ckpt_role_name(kind)) == 0)
            return kind;
        ckpt_typo_offer(&typo, ckpt_role_name(kind));
        end = stpcpy(stpcpy(end, kind ? ", " : ""), ckpt_role_name(kind));
    }
    exit(complain("there is no role '%s'; %schoose from %s", text, ckpt_typo_question(&typo),
                  known));
}
