/* Turns a graph into kernels: its ops in order, then their gradients in reverse. */
#include "graph/program.h"
#include "ops/op.h"

static op_call call_of(program *code, int index)
{
    const node *at = &code->graph->nodes[index];
    op_call call = {.program = code, .settings = &at->settings, .result = &code->nodes[index]};
    for (int i = 0; i < at->input_count; i++) {
        call.inputs[i] = code->nodes[at->inputs[i]].value;
        call.needs_gradient[i] = code->graph->nodes[at->inputs[i]].trained;
    }
    return call;
}

static ckpt_status forward_op(program *code, int index, ckpt_error *err)
{
    const node *at = &code->graph->nodes[index];
    op_call call = call_of(code, index);
    for (int i = 0; i < at->input_count; i++) {
        bool indices = at->op->reads_indices[i];
        if (call.inputs[i].type != (indices ? ELEMENT_INDEX : ELEMENT_FLOAT))
            return ckpt_fail(err, CKPT_INVALID, "input %d must be %s; check the order of inputs",
                             i + 1, indices ? "labels from the data" : "values, not labels");
    }
    TRY(at->op->forward(&call, err));
    for (int i = 0; i < at->input_count; i++) {
        int64_t *limit = &code->nodes[at->inputs[i]].index_limit;
        if (at->op->reads_indices[i] && (*limit == 0 || call.index_limit < *limit))
            *limit = call.index_limit;
    }
    return CKPT_OK;
}

ckpt_status program_forward(program *code, ckpt_error *err)
{
    const graph *model = code->graph;
    for (int i = 0; i < model->count; i++)
        if (model->nodes[i].kind == NODE_OP && forward_op(code, i, err) != CKPT_OK)
            return fail_within(err, "layer %s", model->nodes[i].name);
    const tensor *loss = &code->nodes[model->loss].value;
    if (loss->shape.rank != 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "the last layer gives shape %s, not one number; end the model with a loss",
                         shape_phrase(&loss->shape).text);
    program_expose(code, loss);
    return CKPT_OK;
}

/* A value with several readers gets the sum of their gradients. */
static void backward_op(program *code, int index)
{
    const node *at = &code->graph->nodes[index];
    op_call call = call_of(code, index);
    tensor gradients[MAX_NODE_INPUTS] = {0};
    at->op->backward(gradients, &call);
    for (int i = 0; i < at->input_count; i++) {
        tensor *total = &code->nodes[at->inputs[i]].gradient;
        if (!call.needs_gradient[i])
            continue;
        *total = total->type ? program_pointwise(code, POINTWISE_ADD, total, &gradients[i])
                             : gradients[i];
    }
}

ckpt_status program_backward(program *code, ckpt_error *err)
{
    const graph *model = code->graph;
    if (!model->nodes[model->loss].trained)
        return ckpt_fail(err, CKPT_INVALID, "the loss depends on no parameter; add a layer");
    code->nodes[model->loss].gradient =
        program_compute(code, (kernel){.kind = KERNEL_FILL, .shift = 1}, (shape){0});
    for (int i = model->count - 1; i >= 0; i--) {
        const node *at = &model->nodes[i];
        bool reached = code->nodes[i].gradient.type != ELEMENT_NONE;
        if (at->kind == NODE_OP && reached)
            backward_op(code, i);
        if (at->kind == NODE_PARAMETER && !reached)
            return ckpt_fail(err, CKPT_INVALID,
                             "%s does not affect the loss; connect its layer or remove it",
                             at->name);
    }
    return CKPT_OK;
}
