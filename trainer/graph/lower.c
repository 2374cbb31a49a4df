/* Turns a graph into kernels: its ops in order, then their gradients in reverse. */
#include "graph/op.h"
#include "graph/program.h"

#include <stdlib.h>

static tensor as_op_wants(program *code, const op *type, const tensor *x)
{
    return type->any_layout ? *x : program_row_major(code, x);
}

static op_call call_of(program *code, int index)
{
    const node *at = &code->graph->nodes[index];
    op_call call = {
        .program = code,
        .op = at->op,
        .settings = &at->settings,
        .result = &code->nodes[index],
        .stream = (uint64_t)index,
    };
    for (int i = 0; i < at->input_count; i++) {
        if (at->inputs[i] == NO_NODE)
            continue;
        call.inputs[i] = as_op_wants(code, at->op, &code->nodes[at->inputs[i]].value);
        call.needs_gradient[i] = node_reads_values(at, i) && code->nodes[at->inputs[i]].wanted;
    }
    return call;
}

static void clear_marks(program *code)
{
    for (int i = 0; i < code->graph->count; i++)
        code->nodes[i].wanted = false;
}

/* Columns of one array may index tables of different sizes, so parts only widen the limit. */
static void merge_limit(lowered *known, const op_call *call, bool of_part)
{
    const bool first = known->index_limit == 0, widens = of_part && known->limits_parts;
    const bool same_ignored = known->ignores_index && known->ignored_index == call->ignored_index;
    if (first || widens == (call->index_limit > known->index_limit))
        known->index_limit = call->index_limit;
    known->limits_parts = of_part && (first || widens);
    if (widens && !call->ignores_index)
        return;
    known->ignores_index = call->ignores_index && (first || widens || same_ignored);
    known->ignored_index = call->ignored_index;
}

/* Hands what an op accepts back to the data that its indices come from. */
static ckpt_status limit_indices(program *code, int index, const op_call *call, bool of_part,
                                 ckpt_error *err)
{
    const node *at = &code->graph->nodes[index];
    lowered *known = &code->nodes[index];
    if (at->kind == NODE_OP && !at->op->rearranges) {
        if (of_part || known->index_limit <= call->index_limit)
            return CKPT_OK;
        return ckpt_fail(err, CKPT_INVALID,
                         "has %lld entries for %lld positions; add entries or shorten the input",
                         (long long)call->index_limit, (long long)known->index_limit);
    }
    merge_limit(known, call, of_part);
    for (int i = 0; i < at->input_count; i++)
        if (node_reads_values(at, i))
            TRY(limit_indices(code, at->inputs[i], call, of_part || at->op->takes_part, err));
    return CKPT_OK;
}

static bool reads_chances(const op_call *call, int input)
{
    const shape *first = &call->inputs[0].shape;
    return call->op->takes_chances && call->op->reads_indices[input] && first->rank > 1 &&
           shape_equal(first, &call->inputs[input].shape) &&
           (call->inputs[input].type != ELEMENT_INDEX || call->program->rehearsal);
}

static void mark_chances(program *code, int index)
{
    const node *at = &code->graph->nodes[index];
    code->nodes[index].holds_chances = true;
    for (int i = 0; at->kind == NODE_OP && at->op->rearranges && i < at->input_count; i++)
        if (node_reads_values(at, i))
            mark_chances(code, at->inputs[i]);
}

static ckpt_status forward_op(program *code, int index, ckpt_error *err)
{
    const node *at = &code->graph->nodes[index];
    op_call call = call_of(code, index);
    for (int i = 0; i < at->input_count && !at->op->rearranges; i++) {
        bool indices = at->op->reads_indices[i];
        if (reads_chances(&call, i)) {
            mark_chances(code, at->inputs[i]);
            call.inputs[i].type = code->rehearsal ? ELEMENT_FLOAT : call.inputs[i].type;
        } else if (call.inputs[i].type && !at->op->reads_shape[i] &&
                   (indices || !at->op->any_type) &&
                   (call.inputs[i].type == ELEMENT_INDEX) != indices) {
            return ckpt_fail(err, CKPT_INVALID, "input %d must be %s; check the order of inputs",
                             i + 1, indices ? "labels from the data" : "values, not labels");
        }
    }
    TRY(at->op->forward(&call, err));
    if (!shape_is_usable(&call.result->value.shape))
        return ckpt_fail(err, CKPT_INVALID,
                         "gives shape %s, which is empty or too large; resize it",
                         shape_phrase(&call.result->value.shape).text);
    for (int i = 0; i < at->input_count; i++)
        if (at->op->reads_indices[i] && call.inputs[i].type == ELEMENT_INDEX && call.index_limit)
            TRY(limit_indices(code, at->inputs[i], &call, false, err));
    return CKPT_OK;
}

static ckpt_status forward_probes(program *code, int index, ckpt_error *err)
{
    for (int i = 0; i < SHARE_PROBES; i++) {
        program *probe = code->share.probes[i];
        const size_t first_kernel = probe->kernel_count;
        if (forward_op(probe, index, err) != CKPT_OK)
            return i == 0 ? err->status
                          : ckpt_fail(err, CKPT_UNSUPPORTED,
                                      "works only with a batch of some sizes, so %d ranks cannot "
                                      "share one; write -1 for the batch, or train in one process",
                                      code->share.ranks);
        share_measure(probe, index, first_kernel);
    }
    return share_classify(code, index, err);
}

static ckpt_status forward_node(program *code, int index, ckpt_error *err)
{
    if (code->share.probes[0] && !code->nodes[index].spread.known)
        TRY(forward_probes(code, index, err));
    const size_t first_kernel = code->kernel_count;
    TRY(forward_op(code, index, err));
    share_place_draws(code, index, first_kernel);
    share_pool_value(code, index);
    return CKPT_OK;
}

static ckpt_status expose_loss(program *code, int index, ckpt_error *err)
{
    tensor *value = &code->nodes[index].value;
    if (value->shape.rank != 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "layer %s gives shape %s, not one number; end the model with a loss",
                         code->graph->nodes[index].name, shape_phrase(&value->shape).text);
    *value = program_output(code, index);
    return CKPT_OK;
}

static ckpt_status forward_marked(program *code, ckpt_error *err)
{
    const graph *model = code->graph;
    for (int i = 0; i < model->count; i++) {
        const node *at = &model->nodes[i];
        if (!code->nodes[i].wanted || code->nodes[i].value.type || at->kind == NODE_ALIAS)
            continue;
        if (at->kind == NODE_OP && forward_node(code, i, err) != CKPT_OK)
            return fail_within(err, "layer %s", at->name);
    }
    for (int i = 0; i < model->loss_count; i++)
        if (code->nodes[model->losses[i]].wanted)
            TRY(expose_loss(code, model->losses[i], err));
    return CKPT_OK;
}

ckpt_status program_forward(program *code, ckpt_error *err)
{
    for (int i = 0; i < code->graph->count; i++)
        code->nodes[i].wanted = true;
    return forward_marked(code, err);
}

/* Emits only the ops that one node needs and that have no value yet. */
static ckpt_status forward_to(program *code, int target, ckpt_error *err)
{
    clear_marks(code);
    code->nodes[target].wanted = true;
    for (int i = target; i >= 0; i--) {
        const node *at = &code->graph->nodes[i];
        for (int n = 0; code->nodes[i].wanted && n < at->input_count; n++)
            if (at->inputs[n] != NO_NODE)
                code->nodes[at->inputs[n]].wanted = true;
    }
    return forward_marked(code, err);
}

/* Marks all that is computed from marked nodes, or only what has a gradient for them. */
static void spread_marks(program *code, bool gradients)
{
    for (int i = 0; i < code->graph->count; i++) {
        const node *at = &code->graph->nodes[i];
        if (at->kind != NODE_OP || (gradients && !at->op->backward))
            continue;
        for (int n = 0; n < at->input_count; n++)
            if (node_reads_values(at, n))
                code->nodes[i].wanted |= code->nodes[at->inputs[n]].wanted;
    }
}

static void mark_only(program *code, const int *nodes, size_t count)
{
    clear_marks(code);
    for (size_t i = 0; i < count; i++)
        code->nodes[nodes[i]].wanted = true;
}

void program_forget(program *code, const int *parameters, size_t count)
{
    mark_only(code, parameters, count);
    spread_marks(code, false);
    for (int i = 0; i < code->graph->count; i++)
        if (code->graph->nodes[i].kind == NODE_OP && code->nodes[i].wanted)
            code->nodes[i].value = (tensor){0};
}

tensor program_output(program *code, int index)
{
    const tensor *value = &code->nodes[graph_resolve(code->graph, index)].value;
    element type = value->type == ELEMENT_INDEX ? ELEMENT_INDEX : ELEMENT_FLOAT;
    tensor plain = program_convert(code, value, type, LAYOUT_ROW_MAJOR);
    program_expose(code, &plain);
    return plain;
}

/* A value with several readers gets the sum of their gradients. */
static ckpt_status backward_op(program *code, int index, ckpt_error *err)
{
    const node *at = &code->graph->nodes[index];
    op_call call = call_of(code, index);
    tensor gradients[MAX_NODE_INPUTS] = {0};
    const size_t first_kernel = code->kernel_count;
    share_pool_gradient(code, index);
    call.result->gradient = as_op_wants(code, at->op, &call.result->gradient);
    const lowered *whole = at->op->takes_part ? &code->nodes[at->inputs[0]] : NULL;
    if (whole && whole->owns_gradient)
        call.gradient_so_far = whole->gradient;
    at->op->backward(gradients, &call);
    share_place_draws(code, index, first_kernel);
    for (int i = 0; i < at->input_count; i++) {
        if (!call.needs_gradient[i])
            continue;
        if (!gradients[i].type)
            return ckpt_fail(err, CKPT_UNSUPPORTED,
                             "layer %s: input %d has no gradient; pass it through detach", at->name,
                             i + 1);
        tensor *total = &code->nodes[at->inputs[i]].gradient;
        const bool adds = total->type && !call.gradient_so_far.type;
        *total = adds ? program_pointwise(code, POINTWISE_ADD, total, &gradients[i]) : gradients[i];
        code->nodes[at->inputs[i]].owns_gradient = adds || whole;
    }
    return CKPT_OK;
}

static ckpt_status backward_node(program *code, int index, bool reached, ckpt_error *err)
{
    const node *at = &code->graph->nodes[index];
    tensor *gradient = &code->nodes[index].gradient;
    if (at->kind == NODE_OP)
        return gradient->type ? backward_op(code, index, err) : CKPT_OK;
    if (!reached)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s does not affect the loss; connect, freeze or remove its layer",
                         at->name);
    /* Zeros are a gradient too, with which an optimizer still decays the parameter. */
    *gradient = gradient->type ? program_convert(code, gradient, ELEMENT_FLOAT, LAYOUT_ROW_MAJOR)
                               : program_compute(code, (kernel){.kind = KERNEL_FILL}, at->shape);
    return CKPT_OK;
}

static ckpt_status backward_marked(program *code, int loss, const tensor *factor, ckpt_error *err)
{
    const graph *model = code->graph;
    spread_marks(code, true);
    if (!code->nodes[loss].wanted)
        return ckpt_fail(
            err, CKPT_INVALID,
            "the loss depends on no parameter that is trained; add or unfreeze a layer");
    for (int i = 0; i < model->count; i++)
        if (code->nodes[i].wanted)
            code->nodes[i].gradient = (tensor){0};
    code->nodes[loss].gradient =
        factor ? program_reshape(code, factor, (shape){0})
               : program_compute(code, (kernel){.kind = KERNEL_FILL, .shift = 1}, (shape){0});
    if (code->share.ranks > 1)
        code->nodes[loss].gradient =
            program_scaled(code, &code->nodes[loss].gradient, 1 / (float)code->share.ranks);
    bool *reached = calloc((size_t)model->count, sizeof *reached);
    if (!reached)
        return fail_memory(err);
    reached[loss] = true;
    graph_mark_reached(reached, model);
    ckpt_status status = CKPT_OK;
    for (int i = model->count - 1; i >= 0 && status == CKPT_OK; i--)
        if (code->nodes[i].wanted)
            status = backward_node(code, i, reached[i], err);
    free(reached);
    return status;
}

ckpt_status program_gradients(program *code, int loss, const int *parameters, size_t count,
                              const tensor *factor, ckpt_error *err)
{
    TRY(forward_to(code, loss, err));
    TRY(expose_loss(code, loss, err));
    mark_only(code, parameters, count);
    return backward_marked(code, loss, factor, err);
}

ckpt_status program_backward(program *code, ckpt_error *err)
{
    const graph *model = code->graph;
    for (int i = 0; i < model->count; i++)
        code->nodes[i].wanted = model->nodes[i].kind == NODE_PARAMETER && !model->nodes[i].frozen;
    return backward_marked(code, model->losses[0], NULL, err);
}
