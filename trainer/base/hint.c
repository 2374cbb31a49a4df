/* Lists the valid names, and says which of them a mistyped one was meant to be. */
#include "base/hint.h"

#include <stdio.h>
#include <string.h>

void name_hint_offer(name_hint *hint, const char *valid)
{
    size_t used = strlen(hint->valid);
    const char more[] = ", ...";
    if (!strstr(hint->valid, more)) { /* a list that is too long ends on a whole name */
        bool fits = used + strlen(valid) + 2 + sizeof more <= sizeof hint->valid;
        snprintf(hint->valid + used, sizeof hint->valid - used, "%s%s", used ? ", " : "",
                 fits ? valid : "...");
    }
    hint->typo.given = hint->given;
    ckpt_typo_offer(&hint->typo, valid);
}

const char *name_hint_advice(name_hint *hint)
{
    if (*hint->typo.nearest)
        snprintf(hint->advice, sizeof hint->advice, "did you mean \"%s\"? If not, use one of: %s",
                 hint->typo.nearest, hint->valid);
    else
        snprintf(hint->advice, sizeof hint->advice, "use one of: %s", hint->valid);
    return hint->advice;
}
