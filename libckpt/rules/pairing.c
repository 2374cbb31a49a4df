/* Pairing schedulers with optimizers. */
#include "rules/pairing.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { MAX_TAG = 128, MAX_PAIRED = 64 };

/* What is left of a path without the words for its kind: "optimizer_G" and "schedulers/g" give "g".
 */
static void tag_of(char *out, const char *path)
{
    static const char *const words[] = {"param_schedulers", "schedulers", "scheduler", "sched",
                                        "optimizers",       "optimizer",  "optim",     "opt",
                                        "states",           "state",      "dict",      "lr"};
    char *end = out;
    while (*path && end < out + MAX_TAG - 1) {
        size_t skipped = 0;
        for (size_t i = 0; i < CKPT_COUNT_OF(words) && !skipped; i++)
            skipped = strncasecmp(path, words[i], strlen(words[i])) == 0 ? strlen(words[i]) : 0;
        if (!skipped && isalnum((unsigned char)*path))
            *end++ = (char)tolower((unsigned char)*path);
        path += skipped ? skipped : 1;
    }
    *end = '\0';
}

const ckpt_role *ckpt_scheduler_owner(const ckpt_checker *c, const ckpt_role *scheduler)
{
    size_t optimizers = ckpt_count_roles(c, CKPT_ROLE_OPTIMIZER);
    if (optimizers == 1)
        return ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0);
    char wanted[MAX_TAG], tag[MAX_TAG];
    tag_of(wanted, scheduler->path);
    const ckpt_role *owner = NULL;
    for (size_t i = 0; i < optimizers && optimizers <= MAX_PAIRED; i++) {
        const ckpt_role *role = ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, i);
        tag_of(tag, role->path);
        size_t size = strlen(tag);
        /* Positions in two lists line up only if the lists are equally long. MMEngine adds a
         * position to the optimizer's name. */
        bool numbered = size > 0 && !tag[strspn(tag, "0123456789")];
        bool matches =
            numbered
                ? strcmp(tag, wanted) == 0 && optimizers == ckpt_count_roles(c, CKPT_ROLE_SCHEDULER)
                : strncmp(tag, wanted, size) == 0 &&
                      !wanted[size + (size ? strspn(wanted + size, "0123456789") : 0)];
        if (matches && owner)
            return NULL;
        owner = matches ? role : owner;
    }
    return owner;
}

size_t ckpt_count_schedulers_of(const ckpt_checker *c, const ckpt_role *optimizer)
{
    size_t count = 0, examined = 0;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_SCHEDULER) {
        count += examined++ >= MAX_PAIRED || ckpt_scheduler_owner(c, role) == optimizer;
    }
    return count;
}
