/* Finds settings, and turns them into checkpoint values. */
#include "base/settings.h"

#include <string.h>

int setting_find(const setting *table, const char *key)
{
    for (int i = 0; table && table[i].key; i++)
        if (strcmp(table[i].key, key) == 0)
            return i;
    return NO_SETTING;
}

ckpt_value *setting_to_value(ckpt_doc *doc, const setting *entry, setting_value value)
{
    switch (entry->kind) {
    case SETTING_INT:
        return ckpt_int_new(doc, (int64_t)value.value);
    case SETTING_FLOAT:
        return ckpt_float_new(doc, value.value);
    case SETTING_PAIR: {
        ckpt_value *pair = ckpt_tuple_new(doc);
        bool whole = ckpt_value_append(doc, pair, ckpt_float_new(doc, value.value)) &&
                     ckpt_value_append(doc, pair, ckpt_float_new(doc, value.second));
        return whole ? pair : NULL;
    }
    case SETTING_BOOL:
    case SETTING_FIXED:
        return ckpt_bool_new(doc, value.value != 0);
    case SETTING_LIST: {
        ckpt_value *list = ckpt_list_new(doc);
        for (int i = 0; i < (int)value.value; i++)
            if (!ckpt_value_append(doc, list, ckpt_int_new(doc, value.items[i])))
                return NULL;
        return list;
    }
    case SETTING_CHOICE:
        return ckpt_string_new(doc, entry->choices[(int)value.value]);
    case SETTING_HINT:
        break;
    }
    return NULL;
}

ckpt_value *settings_to_map(ckpt_doc *doc, const setting *table, const settings *values)
{
    ckpt_value *map = ckpt_map_new(doc);
    for (size_t i = 0; table[i].key; i++) {
        ckpt_value *value = setting_to_value(doc, &table[i], values->at[i]);
        if (value)
            ckpt_value_set(doc, map, table[i].key, value);
    }
    return map;
}
