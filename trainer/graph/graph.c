/* The graph builder. */
#include "graph/graph.h"

#include "ops/op.h"

#include <stdlib.h>
#include <string.h>

int graph_find(const graph *model, const char *name)
{
    for (int i = 0; i < model->count; i++)
        if (strcmp(model->nodes[i].name, name) == 0)
            return i;
    return NO_NODE;
}

static ckpt_status append(graph *model, node added, const char *name, ckpt_error *err)
{
    if (graph_find(model, name) != NO_NODE)
        return ckpt_fail(err, CKPT_INVALID, "the name \"%s\" is used twice; rename one", name);
    node *nodes = array_grow(model->nodes, (size_t)model->count, sizeof *nodes);
    if (!nodes)
        return fail_memory(err);
    model->nodes = nodes;
    added.name = strdup(name);
    if (!added.name)
        return fail_memory(err);
    nodes[model->count++] = added;
    return CKPT_OK;
}

ckpt_status graph_add_input(graph *model, const char *name, ckpt_error *err)
{
    return append(model, (node){.kind = NODE_INPUT}, name, err);
}

ckpt_status graph_add_parameter(graph *model, const char *name, shape of, float bound,
                                ckpt_error *err)
{
    node parameter = {.kind = NODE_PARAMETER, .trained = true, .shape = of, .bound = bound};
    TRY(append(model, parameter, name, err));
    model->parameter_count++;
    return CKPT_OK;
}

ckpt_status graph_add_op(graph *model, const node *call, ckpt_error *err)
{
    node added = *call;
    added.kind = NODE_OP;
    for (int i = 0; i < call->input_count; i++) {
        node *input = &model->nodes[call->inputs[i]];
        added.trained |= input->trained;
        if (call->op->reads_indices[i] && input->kind == NODE_INPUT)
            input->holds_indices = true;
    }
    return append(model, added, call->name, err);
}

ckpt_status graph_add_layer(graph *model, const node *layer, ckpt_error *err)
{
    const op *type = layer->op;
    if (layer->input_count != type->input_count)
        return ckpt_fail(err, CKPT_INVALID, "%s takes %d input%s, not %d; list them in \"inputs\"",
                         type->name, type->input_count, type->input_count == 1 ? "" : "s",
                         layer->input_count);
    node call = *layer;
    op_parameter parameters[MAX_NODE_INPUTS];
    int count = type->parameters ? type->parameters(parameters, &layer->settings) : 0;
    for (int i = 0; i < count; i++) {
        phrase name = phrase_of("%s.%s", layer->name, parameters[i].name);
        TRY(graph_add_parameter(model, name.text, parameters[i].shape, parameters[i].bound, err));
        call.inputs[call.input_count++] = model->count - 1;
    }
    return graph_add_op(model, &call, err);
}

void graph_free(graph *model)
{
    for (int i = 0; i < model->count; i++)
        free(model->nodes[i].name);
    free(model->nodes);
}
