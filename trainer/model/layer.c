/* Reads one op or stored tensor of a JSON model: its settings, first values and ties. */
#include "model/layer.h"

#include "base/json.h"
#include "ops/table.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    node_kind kind;
} stored_kinds[] = {
    {"parameter", NODE_PARAMETER}, {"buffer", NODE_BUFFER}, {"constant", NODE_CONSTANT}};

static const setting stored_table[] = {{"shape", SETTING_LIST, {SETTING_REQUIRED}, 1, INT32_MAX},
                                       {0}};

static const char *op_name(size_t index)
{
    if (index < COUNT_OF(stored_kinds))
        return stored_kinds[index].name;
    const op *type = all_ops[index - COUNT_OF(stored_kinds)];
    return type ? type->name : NULL;
}

/* Replaces an expression in quotes, or each in a list, by its value. */
static ckpt_status evaluate(cJSON *item, const setting *entry, const section *in,
                            const variables *known, ckpt_error *err)
{
    for (cJSON *each = cJSON_IsArray(item) ? item->child : NULL; each; each = each->next)
        TRY(evaluate(each, entry, in, known, err));
    if (!cJSON_IsString(item) || entry->kind == SETTING_CHOICE ||
        word_among(item->valuestring, entry->choices))
        return CKPT_OK;
    double value;
    TRY(expression_value(&value, item, known, in, entry->key, err));
    item->type = entry->kind != SETTING_BOOL ? cJSON_Number : value != 0 ? cJSON_True : cJSON_False;
    item->valuedouble = value;
    return CKPT_OK;
}

/* Works on a copy, because a block's layers are read again with other variables. Only
 * the defaults go back into the config. */
static ckpt_status read_settings(settings *out, const section *in, const setting *table,
                                 const variables *known, ckpt_error *err)
{
    section copy = *in;
    copy.json = cJSON_Duplicate(in->json, true);
    ckpt_status status = copy.json ? CKPT_OK : fail_memory(err);
    for (const setting *entry = table; status == CKPT_OK && entry && entry->key; entry++)
        status = evaluate(section_get(&copy, entry->key), entry, in, known, err);
    if (status == CKPT_OK)
        status = section_read(out, &copy, table, KEYS("op", ITEM_KEYS, "init", "tie"), err);
    for (const cJSON *item = copy.json ? copy.json->child : NULL; item && status == CKPT_OK;
         item = item->next)
        if (!section_get(in, item->string) &&
            !json_add(in->json, item->string, cJSON_Duplicate(item, true)))
            status = fail_memory(err);
    cJSON_Delete(copy.json);
    return status;
}

static ckpt_status read_distribution(initialiser *out, const cJSON *item, const section *in,
                                     const char *key, const variables *known, ckpt_error *err)
{
    const cJSON *pair = item->child;
    bool normal = pair && strcmp(pair->string, "normal") == 0;
    double a = 0, b = 0;
    bool valid = pair && !pair->next && (normal || strcmp(pair->string, "uniform") == 0) &&
                 cJSON_IsArray(pair) && cJSON_GetArraySize(pair) == 2;
    if (valid) {
        TRY(expression_value(&a, pair->child, known, in, key, err));
        TRY(expression_value(&b, pair->child->next, known, in, key, err));
    }
    *out = normal ? (initialiser){INIT_NORMAL, (float)a, (float)b}
                  : (initialiser){INIT_UNIFORM, (float)((a + b) / 2), (float)((b - a) / 2)};
    if (!valid || out->spread < 0)
        return section_fail(in, key, err,
                            "must be a number, a list, {\"normal\": [mean, std]} or "
                            "{\"uniform\": [low, high]}");
    return CKPT_OK;
}

/* The caller frees `out->values`, also after a failure. */
static ckpt_status read_start(initialiser *out, const section *in, const char *key,
                              const variables *known, ckpt_error *err)
{
    const cJSON *item = section_get(in, key);
    double value = 0;
    if (cJSON_IsObject(item))
        return read_distribution(out, item, in, key, known, err);
    if (!cJSON_IsArray(item)) {
        ckpt_status status = item ? expression_value(&value, item, known, in, key, err) : CKPT_OK;
        *out = (initialiser){INIT_CONSTANT, (float)value};
        return status;
    }
    float *values = calloc((size_t)cJSON_GetArraySize(item) + 1, sizeof *values);
    if (!values)
        return fail_memory(err);
    *out = (initialiser){.kind = INIT_VALUES, .values = values};
    for (const cJSON *each = item->child; each; each = each->next) {
        TRY(expression_value(&value, each, known, in, key, err));
        values[out->value_count++] = (float)value;
    }
    return CKPT_OK;
}

static ckpt_status read_options(layer_options *out, const section *in, const variables *known,
                                ckpt_error *err)
{
    section parts[2];
    TRY(section_object(&parts[0], in, "tie", SECTION_OPTIONAL, err));
    TRY(section_object(&parts[1], in, "init", SECTION_OPTIONAL, err));
    int count = 0;
    for (int part = 0; part < 2; part++) {
        const section *from = &parts[part];
        for (const cJSON *item = from->json ? from->json->child : NULL; item; item = item->next) {
            if (count == MAX_NODE_INPUTS || (part && section_get(&parts[0], item->string)))
                return section_fail(from, item->string, err, "is tied or one too many; remove it");
            struct tensor_option *option = &out->tensors[count++];
            option->name = item->string;
            option->has_start = part;
            TRY(part ? read_start(&option->start, from, item->string, known, err)
                     : section_text(&option->tied_to, from, item->string, NULL, err));
        }
    }
    return CKPT_OK;
}

static ckpt_status blame(const section *in, const placement *where, ckpt_error *err)
{
    const char *name = where->name.text;
    if (name[strspn(name, "0123456789")]) /* a bare position is already in the path */
        fail_within(err, "layer %s", name);
    return fail_within(err, "%s: %s", in->file, in->path.text);
}

static ckpt_status add_op(graph *model, const op *type, const section *in, const placement *where,
                          ckpt_error *err)
{
    node layer = {.name = (char *)where->name.text, .op = type, .input_count = where->input_count};
    memcpy(layer.inputs, where->inputs, sizeof layer.inputs);
    TRY(read_settings(&layer.settings, in, type->settings, where->known, err));
    layer_options options = {*where->shares.text ? where->shares.text : NULL, where->frozen};
    ckpt_status status = read_options(&options, in, where->known, err);
    if (status == CKPT_OK && graph_add_layer(model, &layer, &options, err) != CKPT_OK)
        status = blame(in, where, err);
    for (int i = 0; i < MAX_NODE_INPUTS; i++)
        free((void *)options.tensors[i].start.values);
    return status;
}

static ckpt_status add_stored(graph *model, node_kind kind, const section *in,
                              const placement *where, ckpt_error *err)
{
    settings values;
    TRY(read_settings(&values, in, stored_table, where->known, err));
    if (section_get(in, "tie") || section_get(in, "inputs"))
        return section_fail(in, NULL, err,
                            "a stored tensor has no \"tie\" or \"inputs\"; remove it");
    if (*where->shares.text) {
        int original = graph_find(model, where->shares.text);
        if (original == NO_NODE)
            return section_fail(in, NULL, err, "no earlier tensor is called %s; check \"share\"",
                                where->shares.text);
        return layer_add_identity(model, where->name.text, original, err);
    }
    node stored = {kind, (char *)where->name.text, .shape = op_shape(&values.at[0]),
                   .frozen = where->frozen};
    ckpt_status status = read_start(&stored.start, in, "init", where->known, err);
    if (status == CKPT_OK && graph_add_stored(model, &stored, err) != CKPT_OK)
        status = blame(in, where, err);
    free((void *)stored.start.values);
    return status;
}

ckpt_status layer_add(graph *model, const section *in, const placement *where, ckpt_error *err)
{
    size_t index;
    TRY(section_choose(&index, in, "op", op_name, err));
    if (index < COUNT_OF(stored_kinds))
        return add_stored(model, stored_kinds[index].kind, in, where, err);
    return add_op(model, all_ops[index - COUNT_OF(stored_kinds)], in, where, err);
}

ckpt_status layer_add_identity(graph *model, const char *name, int of, ckpt_error *err)
{
    const node same = {.name = (char *)name, .op = &op_identity, .inputs = {of}, .input_count = 1};
    return graph_add_op(model, &same, err);
}
