/* Guards around cJSON, whose strings end at the first U+0000. */
#include "util/json.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <string.h>

#include "util/text.h"

/* The next \u, or NULL. */
static const char *next_code(const char *text)
{
    for (const char *at = strchr(text, '\\'); at && at[1]; at = strchr(at + 2, '\\'))
        if (at[1] == 'u')
            return at;
    return NULL;
}

const char *ckpt_json_nul_escape(const char *text)
{
    while ((text = next_code(text)) && !ckpt_name_starts(text + 2, "0000"))
        text += 2;
    return text;
}

const char *ckpt_json_broken_escape(const char *text)
{
    while ((text = next_code(text)) && strspn(text + 2, "0123456789abcdefABCDEF") >= 4)
        text += 2;
    return text;
}

/* NULL stands for none. */
static const char *earlier(const char *a, const char *b)
{
    return a && (!b || a < b) ? a : b;
}

cJSON *ckpt_json_parse(const char *text, const char **end)
{
    const char *stop = text,
               *cut = earlier(ckpt_json_broken_escape(text), ckpt_json_nul_escape(text));
    errno = 0;
    cJSON *json = cJSON_ParseWithOpts(text, &stop, true);
    if (end)
        *end = earlier(cut, stop);
    if (!cut)
        return json;
    cJSON_Delete(json);
    return NULL;
}
