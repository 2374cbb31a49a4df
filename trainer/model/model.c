/* The JSON front end to the graph builder: lists of layers, the blocks that reuse and repeat them,
 * and the names by which layers find their inputs. */
#include "model/model.h"

#include "base/hint.h"
#include "base/json.h"
#include "model/layer.h"
#include "ops/table.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32, MAX_NODES = 20000 };

/* A list of layers that is being added. */
typedef struct scope {
    graph *model;
    const section *blocks;
    const struct scope *root, *outer; /* names not found here are looked for in `outer` */
    int depth;
    placement place;    /* of the list as a whole; its name is empty for the model itself */
    const cJSON *roles; /* a block's names for the inputs in `place` */
} scope;

static int find(const scope *from, const char *name)
{
    for (; from; from = from->outer) {
        int found = graph_find(from->model, phrase_dotted(from->place.name.text, name).text), i = 0;
        if (found != NO_NODE)
            return found;
        for (const cJSON *role = from->roles ? from->roles->child : NULL; role; role = role->next)
            if (strcmp(role->valuestring, name) == 0)
                return from->place.inputs[i];
            else
                i++;
    }
    return NO_NODE;
}

static ckpt_status fail_unknown(const scope *from, const section *names, const char *name,
                                ckpt_error *err)
{
    name_hint hint = {name};
    size_t length = strlen(from->place.name.text);
    for (const cJSON *role = from->roles ? from->roles->child : NULL; role; role = role->next)
        name_hint_offer(&hint, role->valuestring);
    for (int i = 0; i < from->model->count; i++) {
        const node *each = &from->model->nodes[i];
        bool inside = !length || (strncmp(each->name, from->place.name.text, length) == 0 &&
                                  each->name[length] == '.');
        if (inside && (each->kind == NODE_INPUT || each->kind == NODE_OP))
            name_hint_offer(&hint, each->name + length + (length > 0));
    }
    return section_fail(names, NULL, err, "\"%s\" is unknown, as data or as an earlier layer; %s",
                        name, name_hint_advice(&hint));
}

static ckpt_status read_nodes(int *out, int *count, int most, const scope *from, const section *in,
                              const char *key, ckpt_error *err)
{
    section names;
    TRY(section_list(&names, in, key, SECTION_OPTIONAL, err));
    if (!names.json)
        return CKPT_OK;
    *count = 0;
    for (const cJSON *item = names.json->child; item; item = item->next) {
        if (*count == most || !cJSON_IsString(item))
            return section_fail(&names, NULL, err, "must be at most %d names", most);
        int found = find(from, item->valuestring);
        if (found == NO_NODE)
            return fail_unknown(from, &names, item->valuestring, err);
        out[(*count)++] = found;
    }
    return CKPT_OK;
}

ckpt_status model_read_inputs(int inputs[MAX_NODE_INPUTS], int *count, const graph *model,
                              const section *in, ckpt_error *err)
{
    const scope whole = {.model = (graph *)model};
    return read_nodes(inputs, count, MAX_NODE_INPUTS, &whole, in, "inputs", err);
}

/* Leaves `out` alone without the key. */
static ckpt_status read_number(double *out, const section *in, const char *key,
                               const variables *known, ckpt_error *err)
{
    const cJSON *item = section_get(in, key);
    return item ? expression_value(out, item, known, in, key, err) : CKPT_OK;
}

/* Each of an owner's "variables" may use those before it. `given` replaces some, and is evaluated
 * where it stands. */
static ckpt_status read_variables(variables *out, const section *owner, const section *given,
                                  const variables *around_given, ckpt_error *err)
{
    section own;
    TRY(section_object(&own, owner, "variables", SECTION_OPTIONAL, err));
    const char *keys[MAX_VARIABLES + 1] = {0};
    for (const cJSON *item = own.json ? own.json->child : NULL; item; item = item->next) {
        if (out->count == MAX_VARIABLES)
            return section_fail(&own, NULL, err, "has over %d; remove some", MAX_VARIABLES);
        bool replaced = given->json && section_get(given, item->string);
        TRY(read_number(&out->values[out->count], replaced ? given : &own, item->string,
                        replaced ? around_given : out, err));
        keys[out->count] = out->names[out->count] = item->string;
        out->count++;
    }
    return given->json ? section_read(NULL, given, NULL, keys, err) : CKPT_OK;
}

static ckpt_status add_list(const scope *within, const section *owner, ckpt_error *err);

static ckpt_status find_block(section *out, const scope *from, const section *use, ckpt_error *err)
{
    const char *name;
    TRY(section_text(&name, use, "block", NULL, err));
    if (section_get(from->blocks, name))
        return section_object(out, from->blocks, name, SECTION_REQUIRED, err);
    name_hint hint = {name};
    const cJSON *first = from->blocks->json ? from->blocks->json->child : NULL;
    for (const cJSON *each = first; each; each = each->next)
        name_hint_offer(&hint, each->string);
    return section_fail(use, "block", err, "\"%s\" is unknown; %s", name,
                        first ? name_hint_advice(&hint) : "define it under \"blocks\"");
}

/* A block sees its own variables and inputs, and then the model's. */
static ckpt_status add_block(scope inner, const section *use, ckpt_error *err)
{
    section block = {0}, given, roles;
    TRY(section_read(NULL, use, NULL, KEYS("block", ITEM_KEYS, "with"), err));
    TRY(find_block(&block, &inner, use, err));
    TRY(section_read(NULL, &block, NULL, KEYS("layers", "inputs", "variables"), err));
    TRY(section_object(&given, use, "with", SECTION_OPTIONAL, err));
    TRY(section_list(&roles, &block, "inputs", SECTION_OPTIONAL, err));
    for (const cJSON *role = roles.json ? roles.json->child : NULL; role; role = role->next)
        if (!cJSON_IsString(role))
            return section_fail(&roles, NULL, err, "must be names in quotes");
    int wanted = cJSON_GetArraySize(roles.json);
    if (roles.json ? wanted != inner.place.input_count : inner.place.input_count > 1)
        return section_fail(use, "inputs", err, "has %d, but the block takes %d; list as many",
                            inner.place.input_count, roles.json ? wanted : 1);
    variables own = {inner.root->place.known};
    TRY(read_variables(&own, &block, &given, inner.place.known, err));
    inner.place.known = &own;
    inner.outer = inner.root;
    inner.roles = roles.json;
    return add_list(&inner, &block, err);
}

/* Makes the next node, of the placement's name, stand for `value`. */
static ckpt_status name_result(graph *model, const section *in, const placement *where, int value,
                               ckpt_error *err)
{
    if (value == NO_NODE)
        return section_fail(in, "inputs", err,
                            "is missing; name what to pass on when it is skipped");
    if (layer_add_identity(model, where->name.text, value, err) != CKPT_OK)
        return fail_within(err, "%s: %s", in->file, in->path.text);
    return CKPT_OK;
}

static int first_input(const placement *where)
{
    return where->input_count ? where->inputs[0] : NO_NODE;
}

static ckpt_status add_once(const scope *within, const section *in, const placement *where,
                            ckpt_error *err)
{
    graph *model = within->model;
    if (within->depth == MAX_DEPTH || model->count > MAX_NODES ||
        strlen(where->name.text) > sizeof where->name.text * 3 / 4)
        return section_fail(in, NULL, err,
                            "the model is too deep or long; check for a block that uses itself");
    double wanted = true;
    TRY(read_number(&wanted, in, "if", where->known, err));
    if (wanted == 0)
        return name_result(model, in, where, first_input(where), err);
    scope inner = {model, within->blocks, within->root, within, within->depth + 1, *where};
    if (section_get(in, "block")) {
        TRY(add_block(inner, in, err));
    } else if (section_get(in, "layers")) {
        TRY(section_read(NULL, in, NULL, KEYS("layers", ITEM_KEYS), err));
        TRY(add_list(&inner, in, err));
    } else {
        return layer_add(model, in, where, err);
    }
    return name_result(model, in, where, model->count - 1, err);
}

/* As in nn.Sequential, each repetition is named by its number and fed by the one before. */
static ckpt_status add_repeatedly(const scope *within, const section *in, const placement *whole,
                                  ckpt_error *err)
{
    const char *const keys[] = {"first", "repeat"};
    double range[2] = {0};
    for (int i = 0; i < 2; i++) {
        TRY(read_number(&range[i], in, keys[i], whole->known, err));
        if (range[i] < 0 || range[i] > MAX_NODES || range[i] != floor(range[i]))
            return section_fail(in, keys[i], err, "must be a whole number from 0 to %d", MAX_NODES);
    }
    placement each = *whole;
    variables counter = {whole->known, 1, {"i"}};
    each.known = &counter;
    for (int i = (int)range[0]; i < (int)(range[0] + range[1]); i++) {
        const phrase number = phrase_of("%d", i);
        counter.values[0] = i;
        each.name = phrase_dotted(whole->name.text, number.text);
        if (*whole->shares.text)
            each.shares = phrase_dotted(whole->shares.text, number.text);
        TRY(add_once(within, in, &each, err));
        each.inputs[0] = within->model->count - 1;
        each.input_count += each.input_count == 0;
    }
    /* A later part of the same sequence takes over its name. */
    int earlier = graph_find(within->model, whole->name.text);
    if (earlier != NO_NODE && range[0] > 0 && within->model->nodes[earlier].op == &op_identity)
        graph_release_name(within->model, earlier);
    return name_result(within->model, in, whole, first_input(&each), err);
}

static ckpt_status add_item(const scope *within, const section *in, int position, int previous,
                            ckpt_error *err)
{
    const placement *around = &within->place;
    const phrase number = phrase_of("%d", position);
    const char *name, *shares;
    double frozen = false;
    TRY(section_text(&name, in, "name", number.text, err));
    TRY(section_text(&shares, in, "share", "", err));
    TRY(read_number(&frozen, in, "frozen", around->known, err));
    if (!*name)
        return section_fail(in, "name", err, "is empty; give one or leave it out");
    placement where = {
        .name = phrase_dotted(around->name.text, name),
        .frozen = around->frozen || frozen != 0,
        .inputs = {previous},
        .input_count = previous != NO_NODE,
        .known = around->known,
    };
    if (*shares || *around->shares.text)
        where.shares = phrase_dotted(*around->shares.text ? around->shares.text : around->name.text,
                                     *shares ? shares : name);
    TRY(read_nodes(where.inputs, &where.input_count, MAX_NODE_INPUTS, within, in, "inputs", err));
    if (section_get(in, "repeat"))
        return add_repeatedly(within, in, &where, err);
    if (section_get(in, "first"))
        return section_fail(in, "first", err, "numbers repetitions; add \"repeat\" or remove it");
    return add_once(within, in, &where, err);
}

/* As in nn.Sequential, a layer is by default named by its position and fed by the one before. */
static ckpt_status add_list(const scope *within, const section *owner, ckpt_error *err)
{
    section layers, layer;
    TRY(section_list(&layers, owner, "layers", SECTION_REQUIRED, err));
    int position = 0, previous = first_input(&within->place);
    for (cJSON *item = layers.json->child; item; item = item->next, position++) {
        TRY(section_item(&layer, &layers, item, position, err));
        TRY(add_item(within, &layer, position, previous, err));
        previous = within->model->count - 1;
    }
    if (position == 0)
        return section_fail(&layers, NULL, err, "is empty; add layers%s",
                            within->depth ? "" : ", ending with a loss");
    return CKPT_OK;
}

static ckpt_status add_layers(graph *model, const section *in, ckpt_error *err)
{
    section blocks;
    variables known = {0};
    TRY(section_read(NULL, in, NULL, KEYS("layers", "blocks", "variables", "losses"), err));
    TRY(section_object(&blocks, in, "blocks", SECTION_OPTIONAL, err));
    TRY(read_variables(&known, in, &(section){0}, NULL, err));
    scope whole = {model, &blocks, &whole, .place.known = &known};
    TRY(add_list(&whole, in, err));
    int losses[MAX_LOSSES] = {model->count - 1}, count = 1;
    TRY(read_nodes(losses, &count, MAX_LOSSES, &whole, in, "losses", err));
    if (count == 0)
        return section_fail(in, "losses", err, "is empty; name a layer or leave it out");
    for (int i = 0; i < count; i++)
        TRY(graph_add_loss(model, losses[i], err));
    return CKPT_OK;
}

static ckpt_status add_from_file(graph *model, const section *root, const char *name,
                                 ckpt_error *err)
{
    char *path = section_resolve(root, name);
    if (!path)
        return fail_memory(err);
    section file;
    ckpt_status status = config_load(&file, path, NULL, 0, err);
    if (status == CKPT_OK)
        status = add_layers(model, &file, err);
    if (status == CKPT_OK)
        json_replace(root->json, section_get(root, "model"), file.json);
    else
        cJSON_Delete(file.json);
    free(path);
    return status;
}

ckpt_status model_from_config(graph *model, const section *root, ckpt_error *err)
{
    const char *path = cJSON_GetStringValue(section_get(root, "model"));
    if (path)
        return add_from_file(model, root, path, err);
    section in;
    TRY(section_object(&in, root, "model", SECTION_REQUIRED, err));
    return add_layers(model, &in, err);
}
