/* Chooses parameters by patterns for their names. */
#include "base/hint.h"
#include "optim/optimizer.h"

#include <fnmatch.h>

ckpt_status selection_read(selection *out, const section *in, ckpt_error *err)
{
    TRY(section_list(&out->list, in, "parameters", SECTION_OPTIONAL, err));
    if (!out->list.json)
        return CKPT_OK;
    bool patterns = out->list.json->child != NULL;
    for (const cJSON *item = out->list.json->child; item; item = item->next)
        patterns &= cJSON_IsString(item);
    if (!patterns)
        return section_fail(&out->list, NULL, err,
                            "must list names or patterns, such as [\"head.*\", \"*.bias\"]");
    return CKPT_OK;
}

bool selection_has(const selection *chosen, const char *name)
{
    if (!chosen->list.json)
        return true;
    for (const cJSON *item = chosen->list.json->child; item; item = item->next)
        if (fnmatch(item->valuestring, name, 0) == 0)
            return true;
    return false;
}

ckpt_status selection_check(const selection *chosen, const char *const *names, size_t count,
                            ckpt_error *err)
{
    for (const cJSON *item = cJSON_GetArrayItem(chosen->list.json, 0); item; item = item->next) {
        name_hint hint = {.given = item->valuestring};
        size_t i = 0;
        while (i < count && fnmatch(item->valuestring, names[i], 0) != 0)
            name_hint_offer(&hint, names[i++]);
        if (i == count)
            return section_fail(&chosen->list, NULL, err,
                                "\"%s\" matches no trained parameter (* stands for any text); %s",
                                item->valuestring, name_hint_advice(&hint));
    }
    return CKPT_OK;
}
