/* The JSON front end to the graph builder: a list of layers, of which the last is the loss. */
#include "config/model.h"

#include "ops/op.h"

#include <stdlib.h>

static const char *op_name(size_t index)
{
    return all_ops[index] ? all_ops[index]->name : NULL;
}

ckpt_status model_read_inputs(int inputs[MAX_NODE_INPUTS], int *count, const graph *model,
                              const section *in, ckpt_error *err)
{
    section names;
    TRY(section_list(&names, in, "inputs", SECTION_OPTIONAL, err));
    if (!names.json)
        return CKPT_OK;
    *count = 0;
    for (const cJSON *item = names.json->child; item; item = item->next) {
        if (*count == MAX_NODE_INPUTS || !cJSON_IsString(item))
            return section_fail(&names, NULL, err, "must be at most %d names", MAX_NODE_INPUTS);
        int found = graph_find(model, item->valuestring);
        if (found == NO_NODE)
            return section_fail(&names, NULL, err,
                                "\"%s\" is unknown; name a key of data.files or an earlier layer",
                                item->valuestring);
        inputs[(*count)++] = found;
    }
    return CKPT_OK;
}

/* As in nn.Sequential, a layer is by default named by its position and fed by the one before. */
static ckpt_status add_layer(graph *model, const section *in, int position, ckpt_error *err)
{
    size_t index;
    TRY(section_choose(&index, in, "op", op_name, err));
    node layer = {.op = all_ops[index], .inputs = {model->count - 1}, .input_count = position > 0};
    TRY(section_read(&layer.settings, in, layer.op->settings, KEYS("op", "name", "inputs"), err));
    const phrase number = phrase_of("%d", position);
    const char *name;
    TRY(section_text(&name, in, "name", number.text, err));
    layer.name = (char *)name;
    TRY(model_read_inputs(layer.inputs, &layer.input_count, model, in, err));
    if (graph_add_layer(model, &layer, NULL, err) != CKPT_OK)
        return fail_within(err, "%s: %s", in->file, in->path.text);
    return CKPT_OK;
}

static ckpt_status add_layers(graph *model, const section *in, ckpt_error *err)
{
    section layers, layer;
    TRY(section_read(NULL, in, NULL, KEYS("layers"), err));
    TRY(section_list(&layers, in, "layers", SECTION_REQUIRED, err));
    int position = 0;
    for (cJSON *item = layers.json->child; item; item = item->next, position++) {
        TRY(section_item(&layer, &layers, item, position, err));
        TRY(add_layer(model, &layer, position, err));
    }
    if (position == 0)
        return section_fail(&layers, NULL, err, "is empty; add layers, ending with a loss");
    return graph_add_loss(model, model->count - 1, err);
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
        cJSON_ReplaceItemInObjectCaseSensitive(root->json, "model", file.json);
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
