/* Builds JSON so that a lack of memory is always noticed, and leaks nothing. */
#include "base/json.h"

#include "base/base.h"
#include "base/files.h"

bool json_add(cJSON *to, const char *key, cJSON *item)
{
    return json_if_whole(item, key ? cJSON_AddItemToObject(to, key, item)
                                   : cJSON_AddItemToArray(to, item)) != NULL;
}

bool json_add_path(cJSON *to, const char *key, const char *path)
{
    return json_add(to, key,
                    path && *path ? cJSON_CreateString(printable_path(path).text)
                                  : cJSON_CreateNull());
}

void json_replace(cJSON *parent, cJSON *item, cJSON *value)
{
    value->string = item->string;
    item->string = NULL;
    cJSON_ReplaceItemViaPointer(parent, item, value);
}

cJSON *json_if_whole(cJSON *json, bool whole)
{
    if (whole)
        return json;
    cJSON_Delete(json);
    return NULL;
}
