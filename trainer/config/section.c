/* Typed, checked access to the parts of a config. */
#include "base/hint.h"
#include "base/json.h"
#include "config/config.h"

#include <ckpt/private/typo.h>
#include <string.h>

/* cJSON keeps its own flags in the bits of `type` below this one, and masks off the rest. */
enum { FILLED_IN = 1 << 12 };

bool config_is_default(const cJSON *item)
{
    return item->type & FILLED_IN;
}

static phrase path_to(const section *in, const char *key)
{
    return phrase_dotted(in->path.text, key ? key : "");
}

ckpt_status section_fail(const section *in, const char *key, ckpt_error *err, const char *format,
                         ...)
{
    char cause[sizeof err->message];
    FORMAT_INTO(cause, format);
    return ckpt_fail(err, CKPT_INVALID, "%s: %s: %s", in->file, path_to(in, key).text, cause);
}

static ckpt_status fail_missing(const section *in, const char *key, ckpt_error *err)
{
    return section_fail(in, key, err, "is missing; add it");
}

char *section_resolve(const section *in, const char *path)
{
    const char *slash = strrchr(in->file, '/');
    int folder = slash && *path != '/' ? (int)(slash + 1 - in->file) : 0;
    char *joined;
    return asprintf(&joined, "%.*s%s", folder, in->file, path) < 0 ? NULL : joined;
}

cJSON *section_get(const section *in, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(in->json, key);
}

static ckpt_status fail_unknown_key(const section *in, const char *given, const setting *table,
                                    const char *const *other_keys, ckpt_error *err)
{
    name_hint hint = {.given = given};
    for (const char *const *key = other_keys; key && *key; key++)
        name_hint_offer(&hint, *key);
    for (const setting *entry = table; entry && entry->key; entry++)
        name_hint_offer(&hint, entry->key);
    return section_fail(in, given, err, "unknown key; %s", name_hint_advice(&hint));
}

static ckpt_status check_keys(const section *in, const setting *table,
                              const char *const *other_keys, ckpt_error *err)
{
    for (const cJSON *item = in->json->child; item; item = item->next) {
        if (!word_among(item->string, other_keys) &&
            setting_find(table, item->string) == NO_SETTING)
            return fail_unknown_key(in, item->string, table, other_keys, err);
        if (section_get(in, item->string) != item)
            return section_fail(in, item->string, err, "is given twice; remove one");
    }
    return CKPT_OK;
}

static bool in_range(double *out, const cJSON *item, const setting *entry)
{
    *out = cJSON_GetNumberValue(item); /* NaN if it is no number */
    return *out >= entry->min && *out <= entry->max && isfinite(*out);
}

static bool parse_list(setting_value *out, const cJSON *list, const setting *entry)
{
    bool alone = !cJSON_IsArray(list);
    int count = 0;
    for (const cJSON *item = alone ? list : list->child; item; item = alone ? NULL : item->next) {
        double number;
        if (count == MAX_SETTING_ITEMS || !in_range(&number, item, entry) ||
            number != floor(number))
            return false;
        out->items[count++] = (int64_t)number;
    }
    out->value = count;
    return true;
}

static bool parse_choice(setting_value *out, const char *text, const setting *entry)
{
    out->value = text ? word_position(text, entry->choices) : -1;
    return out->value >= 0;
}

/* A word leaves the list at its default. */
static bool parse_word(setting_value *out, const char *text, const setting *entry)
{
    setting_value word = {0};
    if (!parse_choice(&word, text, entry))
        return false;
    *out = entry->fallback;
    out->second = word.value + 1;
    return true;
}

static bool parse_setting(setting_value *out, const cJSON *item, const setting *entry)
{
    switch (entry->kind) {
    case SETTING_INT:
        return in_range(&out->value, item, entry) && out->value == floor(out->value);
    case SETTING_FLOAT:
        return in_range(&out->value, item, entry);
    case SETTING_LIST:
        return parse_word(out, cJSON_GetStringValue(item), entry) || parse_list(out, item, entry);
    case SETTING_CHOICE:
        return parse_choice(out, cJSON_GetStringValue(item), entry);
    case SETTING_PAIR:
        return cJSON_IsArray(item) && cJSON_GetArraySize(item) == 2 &&
               in_range(&out->value, item->child, entry) &&
               in_range(&out->second, item->child->next, entry);
    default:
        out->value = cJSON_IsTrue(item);
        return cJSON_IsBool(item) &&
               (entry->kind != SETTING_FIXED || out->value == entry->fallback.value);
    }
}

static phrase expectation(const setting *entry)
{
    phrase range = entry->max >= LARGEST_COUNT
                       ? phrase_of("from %.16g up", entry->min)
                       : phrase_of("from %.16g to %.16g", entry->min, entry->max);
    switch (entry->kind) {
    case SETTING_INT:
        return phrase_of("a whole number %s", range.text);
    case SETTING_FLOAT:
        return isinf(entry->min) ? phrase_of("a number") : phrase_of("a number %s", range.text);
    case SETTING_PAIR:
        return phrase_of("a list of two numbers %s", range.text);
    case SETTING_LIST:
        return phrase_of("a whole number, or a list of up to %d, %s", MAX_SETTING_ITEMS,
                         range.text);
    case SETTING_CHOICE: {
        phrase valid = {""};
        for (const char *const *choice = entry->choices; *choice; choice++)
            phrase_list(&valid, *choice);
        return phrase_of("one of: %s", valid.text);
    }
    case SETTING_FIXED:
        return phrase_of("%s, as the opposite is not implemented",
                         entry->fallback.value != 0 ? "true" : "false");
    default:
        return phrase_of("true or false");
    }
}

static ckpt_status fail_setting(const section *in, const setting *entry, const cJSON *item,
                                ckpt_error *err)
{
    const char *text = cJSON_GetStringValue(item);
    ckpt_typo typo = {text};
    for (size_t i = 0; text && entry->kind == SETTING_CHOICE && entry->choices[i]; i++)
        ckpt_typo_offer(&typo, entry->choices[i]);
    phrase more = *typo.nearest ? phrase_of("; did you mean \"%s\"?", typo.nearest) : (phrase){""};
    cJSON *unquoted = text ? cJSON_Parse(text) : NULL;
    if (unquoted && parse_setting(&(setting_value){0}, unquoted, entry))
        more = phrase_of(", without quotes");
    cJSON_Delete(unquoted);
    return section_fail(in, entry->key, err, "must be %s%s", expectation(entry).text, more.text);
}

static bool record_default(const section *in, const setting *entry)
{
    const double pair[] = {entry->fallback.value, entry->fallback.second};
    switch (entry->kind) {
    case SETTING_INT:
    case SETTING_FLOAT:
        return cJSON_AddNumberToObject(in->json, entry->key, pair[0]);
    case SETTING_PAIR:
        return json_add(in->json, entry->key, cJSON_CreateDoubleArray(pair, 2));
    case SETTING_CHOICE:
        return cJSON_AddStringToObject(in->json, entry->key, entry->choices[(int)pair[0]]);
    case SETTING_LIST:
    case SETTING_HINT:
        return true;
    default:
        return cJSON_AddBoolToObject(in->json, entry->key, pair[0] != 0);
    }
}

ckpt_status section_pick(settings *values, const section *in, const setting *table, ckpt_error *err)
{
    for (size_t i = 0; table && table[i].key; i++) {
        const setting *entry = &table[i];
        const cJSON *item = section_get(in, entry->key);
        if (item && !parse_setting(&values->at[i], item, entry))
            return fail_setting(in, entry, item, err);
    }
    return CKPT_OK;
}

ckpt_status section_amend(settings *values, const section *in, const setting *table,
                          const char *const *other_keys, ckpt_error *err)
{
    TRY(check_keys(in, table, other_keys, err));
    return section_pick(values, in, table, err);
}

ckpt_status section_read(settings *out, const section *in, const setting *table,
                         const char *const *other_keys, ckpt_error *err)
{
    for (size_t i = 0; table && table[i].key; i++)
        out->at[i] = table[i].fallback;
    TRY(section_amend(out, in, table, other_keys, err));
    for (const setting *entry = table; entry && entry->key; entry++) {
        if (section_get(in, entry->key))
            continue;
        if (isnan(entry->fallback.value))
            return fail_missing(in, entry->key, err);
        /* A default that could not be written out stands for "not given". */
        bool numeric = entry->kind == SETTING_INT || entry->kind == SETTING_FLOAT;
        if (numeric && (entry->fallback.value < entry->min || isinf(entry->fallback.value)))
            continue;
        if (!record_default(in, entry))
            return fail_memory(err);
        cJSON *added = section_get(in, entry->key);
        if (added)
            added->type |= FILLED_IN;
    }
    return CKPT_OK;
}

static ckpt_status enter(section *out, const section *in, const char *key, cJSON *item, bool list,
                         ckpt_error *err)
{
    *out = (section){item, in->file, path_to(in, key)};
    if (item && !(list ? cJSON_IsArray(item) : cJSON_IsObject(item)))
        return section_fail(in, key, err, "must be %s",
                            list ? "a list: [...]" : "an object: {...}");
    return CKPT_OK;
}

static ckpt_status open_child(section *out, const section *in, const char *key, section_need need,
                              bool list, ckpt_error *err)
{
    cJSON *item = section_get(in, key);
    if (!item && need == SECTION_IMPLIED) {
        item =
            list ? cJSON_AddArrayToObject(in->json, key) : cJSON_AddObjectToObject(in->json, key);
        if (!item)
            return fail_memory(err);
        item->type |= FILLED_IN;
    }
    TRY(enter(out, in, key, item, list, err));
    return item || need == SECTION_OPTIONAL ? CKPT_OK : fail_missing(in, key, err);
}

ckpt_status section_object(section *out, const section *in, const char *key, section_need need,
                           ckpt_error *err)
{
    return open_child(out, in, key, need, false, err);
}

ckpt_status section_list(section *out, const section *in, const char *key, section_need need,
                         ckpt_error *err)
{
    return open_child(out, in, key, need, true, err);
}

ckpt_status section_item(section *out, const section *list, cJSON *item, int index, ckpt_error *err)
{
    return enter(out, list, phrase_of("%d", index).text, item, false, err);
}

ckpt_status section_text(const char **out, const section *in, const char *key, const char *fallback,
                         ckpt_error *err)
{
    const cJSON *item = section_get(in, key);
    *out = item ? cJSON_GetStringValue(item) : fallback;
    if (*out)
        return CKPT_OK;
    return item ? section_fail(in, key, err, "must be text in quotes") : fail_missing(in, key, err);
}

ckpt_status section_choose(size_t *out, const section *in, const char *key,
                           const char *(*name_at)(size_t index), ckpt_error *err)
{
    const char *chosen;
    TRY(section_text(&chosen, in, key, "", err));
    name_hint hint = {.given = chosen};
    for (*out = 0; name_at(*out); ++*out) {
        if (strcmp(name_at(*out), chosen) == 0)
            return CKPT_OK;
        name_hint_offer(&hint, name_at(*out));
    }
    phrase cause = *chosen ? phrase_of("\"%s\" is unknown", chosen) : phrase_of("is missing");
    return section_fail(in, key, err, "%s; %s", cause.text, name_hint_advice(&hint));
}
