/* The config as a component. On resuming, each difference from the saved one is refused, or else
 * applied and recorded. */
#include "run/checkpoint.h"

#include <string.h>

/* Changing these would give the saved weights, moments or position another meaning. */
static const char *const fixed_keys[] = {
    "model", "seed", "data.batch_size", "data.shuffle", "data.normalize", "optimizer.type",
};

static bool is_sequence(const ckpt_value *value)
{
    return ckpt_value_kind(value) == CKPT_LIST || ckpt_value_kind(value) == CKPT_TUPLE;
}

bool values_match(const ckpt_value *a, const ckpt_value *b)
{
    if (is_sequence(a) && is_sequence(b)) {
        bool same = ckpt_value_count(a) == ckpt_value_count(b);
        for (size_t i = 0; same && i < ckpt_value_count(a); i++)
            same = values_match(ckpt_value_item(a, i), ckpt_value_item(b, i));
        return same;
    }
    double numbers[2];
    if (ckpt_value_float(&numbers[0], a) && ckpt_value_float(&numbers[1], b))
        return numbers[0] == numbers[1];
    bool flags[2];
    if (ckpt_value_bool(&flags[0], a) && ckpt_value_bool(&flags[1], b))
        return flags[0] == flags[1];
    const char *texts[] = {ckpt_value_text(a, NULL), ckpt_value_text(b, NULL)};
    return texts[0] && texts[1] && strcmp(texts[0], texts[1]) == 0;
}

phrase value_phrase(const ckpt_value *value)
{
    phrase text = {"absent"};
    if (value)
        ckpt_value_format(text.text, sizeof text.text, value);
    return text;
}

static bool is_fixed(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(fixed_keys); i++) {
        size_t length = strlen(fixed_keys[i]);
        if (strncmp(key, fixed_keys[i], length) == 0 && (!key[length] || key[length] == '.'))
            return true;
    }
    return false;
}

static ckpt_status record(trainer *run, const char *key, const ckpt_value *saved,
                          const ckpt_value *given, ckpt_error *err)
{
    phrase before = value_phrase(saved), after = value_phrase(given);
    if (is_fixed(key))
        return ckpt_fail(err, CKPT_MISMATCH,
                         "%s was %s and is now %s, but cannot change during a run; put it back or "
                         "start a new run",
                         key, before.text, after.text);
    cJSON *change = cJSON_CreateObject();
    if (!cJSON_AddItemToArray(run->changes, change) ||
        !cJSON_AddStringToObject(change, "key", key) ||
        !cJSON_AddStringToObject(change, "from", before.text) ||
        !cJSON_AddStringToObject(change, "to", after.text))
        return fail_memory(err);
    return CKPT_OK;
}

static ckpt_status compare(trainer *run, const char *key, const ckpt_value *saved,
                           const ckpt_value *given, ckpt_error *err);

/* Every key of the given map, then those that only the saved one has. */
static ckpt_status compare_maps(trainer *run, const char *key, const ckpt_value *saved,
                                const ckpt_value *given, ckpt_error *err)
{
    const ckpt_value *const sides[] = {given, saved};
    for (size_t side = 0; side < COUNT_OF(sides); side++) {
        for (size_t i = 0; i < ckpt_value_count(sides[side]); i++) {
            const char *name = ckpt_value_text(ckpt_value_key(sides[side], i), NULL);
            if (!name || (side > 0 && ckpt_value_get(given, name)))
                continue;
            TRY(compare(run, phrase_of("%s%s%s", key, *key ? "." : "", name).text,
                        ckpt_value_get(saved, name), ckpt_value_get(given, name), err));
        }
    }
    return CKPT_OK;
}

static ckpt_status compare(trainer *run, const char *key, const ckpt_value *saved,
                           const ckpt_value *given, ckpt_error *err)
{
    if (ckpt_value_kind(saved) == CKPT_MAP && ckpt_value_kind(given) == CKPT_MAP)
        return compare_maps(run, key, saved, given, err);
    size_t count = ckpt_value_count(given);
    if (!is_sequence(saved) || !is_sequence(given) || ckpt_value_count(saved) != count)
        return values_match(saved, given) ? CKPT_OK : record(run, key, saved, given, err);
    for (size_t i = 0; i < count; i++)
        TRY(compare(run, phrase_of("%s.%zu", key, i).text, ckpt_value_item(saved, i),
                    ckpt_value_item(given, i), err));
    return CKPT_OK;
}

static void save(ckpt_state *state, ckpt_doc *doc, trainer *run)
{
    state->config = config_to_value(doc, run->config.json);
}

static ckpt_status load(trainer *run, const loading *from, ckpt_error *err)
{
    cJSON_Delete(run->changes);
    run->changes = cJSON_CreateArray();
    if (from->foreign)
        return CKPT_OK;
    return compare_maps(run, "", from->state->config, config_to_value(from->doc, run->config.json),
                        err);
}

const component component_config = {save, load};
