/* x[mask], whose length depends on the data, as in `cross_entropy(logits[mask], y[mask])`.
 *
 * Here it keeps all its rows, and those that the mask leaves out become copies of one that it
 * keeps, so that they hold no NaN or bad label. Ops that treat each row alone may follow, and then
 * a sum, a mean or a loss, which passes over the copies. The size's symbol tells which tensors are
 * such. */
#include "aten/emit.h"
#include "import/importer.h"

#include <string.h>

static const ckpt_graph_value *mask_of(const flow_step *step)
{
    const ckpt_graph_argument *given =
        step_argument(step, !strcmp(step->name, "masked_select") ? "mask" : "indices");
    if (given && given->kind == CKPT_ARGUMENT_LIST)
        given = given->count == 1 ? given->items : NULL;
    const ckpt_graph_value *mask = given ? given->value : NULL;
    const bool selects = word_among(step->name, WORDS("index", "index_put", "masked_select")) &&
                         mask && mask->is_tensor && mask->dtype == CKPT_BOOL8;
    return selects ? mask : NULL;
}

static bool depends_on_data(const flow *self, const ckpt_graph_size *size)
{
    return !size_of(&(int64_t){0}, size, self->fed_sizes);
}

/* The symbol that a tensor's first size is, if a mask decides that; else -1. */
static int selection_of(const flow *self, const ckpt_graph_value *value)
{
    if (!value || !value->is_tensor || value->rank == 0 || !depends_on_data(self, value->sizes))
        return -1;
    return size_symbol(value->sizes->expression, &self->sizes);
}

void selection_declare(flow *self, const flow_step *step)
{
    const ckpt_graph_value *mask = mask_of(step), *made = step_first_result(step);
    shape places;
    if (!mask || !made || made->rank == 0 || !depends_on_data(self, made->sizes))
        return;
    if (!strcmp(step->name, "masked_select"))
        mask = step_first_tensor(step);
    if (mask && sizes_of(&places, mask->sizes, mask->rank, self->fed_sizes) &&
        shape_is_usable(&places) && (double)shape_count(&places) <= LARGEST_EXACT)
        size_solve(&self->sizes, made->sizes->expression, shape_count(&places));
}

/* Whether two nodes are one formula, as when `y != 0` is written twice. */
static bool are_alike(const graph *draft, int a, int b, int *effort)
{
    if (a == b || a == NO_NODE || b == NO_NODE)
        return a == b;
    const node *x = &draft->nodes[a], *y = &draft->nodes[b];
    bool alike = --*effort > 0 && x->kind == NODE_OP && y->kind == NODE_OP && x->op == y->op &&
                 !x->op->is_random && x->input_count == y->input_count;
    for (int i = 0; alike && x->op->settings && x->op->settings[i].key; i++) {
        const setting_value *p = &x->settings.at[i], *q = &y->settings.at[i];
        alike = p->value == q->value && p->second == q->second &&
                memcmp(p->items, q->items, sizeof p->items) == 0;
    }
    for (int i = 0; alike && i < x->input_count; i++)
        alike = are_alike(draft, x->inputs[i], y->inputs[i], effort);
    return alike;
}

static void join_masks(aten_tensor *kept, aten_call *call, aten_tensor other)
{
    if (kept->shape.rank && !are_alike(aten_graph(call), kept->node, other.node, &(int){256}))
        aten_refuse(call, "it joins selections by different masks; use torch.where");
    if (!kept->shape.rank)
        *kept = other;
}

static void select_rows(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self"), result = aten_result(call, 0);
    const shape rows = {1, {result.shape.sizes[0]}};
    aten_tensor kept = aten_has(call, "mask") ? emit_expand(call, aten_input(call, "mask"), x.shape)
                                              : aten_input_at(call, "indices", 0);
    kept = emit_reshape(call, emit_values(call, kept), rows);
    const int symbol = selection_of(&call->whole->flow, step_first_result(call->step));
    join_masks(&call->whole->masks[symbol], call, kept);
    aten_tensor first = emit_op(call, &op_argmax, (shape){1, {1}}, ATEN_INPUTS(kept.node),
                                ATEN_SETTINGS({"dim", 0}, {"keepdim", true}));
    first.dtype = CKPT_INT64;
    const aten_tensor places = emit_where(call, kept, emit_count_along(call, rows, 0), first);
    aten_return(call,
                emit_take(call, emit_reshape(call, emit_values(call, x), result.shape), 0, places));
}

/* x[mask] = values, where those were selected by the same mask. */
static void put_rows(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self"), values = aten_input(call, "values");
    aten_tensor mask = emit_values(call, aten_input_at(call, "indices", 0)), kept = call->kept;
    join_masks(&kept, call, emit_reshape(call, mask, kept.shape));
    if (aten_flag(call, "accumulate", false))
        aten_refuse(call, "accumulate is not supported");
    while (mask.shape.rank < x.shape.rank && !aten_failed(call))
        mask = emit_unsqueeze(call, mask, mask.shape.rank);
    aten_return(call, emit_where(call, mask, emit_reshape(call, values, x.shape), x));
}

/* Given that its result has the same rows. Views and reductions then leave those alone. */
static bool treats_rows_alone(aten_call *call)
{
    if (call->entry->traits & ATEN_ALONG_DIM)
        return aten_dimension_of(call, aten_result(call, 0), "dim", 0) != 0;
    return call->entry->traits & ATEN_BY_ROW;
}

/* Gives whether any tensor among them is a selection. */
static bool join_tensors(aten_tensor *kept, aten_call *call, const ckpt_graph_argument *given)
{
    const flow *steps = &call->whole->flow;
    const ckpt_graph_value *value = given->value;
    bool any = false;
    for (int i = 0; value && value->is_tensor && i < value->rank; i++) {
        if (!depends_on_data(steps, &value->sizes[i]))
            continue;
        const int symbol = i == 0 ? selection_of(steps, value) : -1;
        if (symbol < 0)
            aten_refuse(call, "a shape depends on the values of a tensor; use torch.where");
        else
            join_masks(kept, call, call->whole->masks[symbol]);
        any = true;
    }
    for (size_t i = 0; i < given->count; i++)
        any |= join_tensors(kept, call, &given->items[i]);
    return any;
}

void selection_admit(aten_call *call)
{
    static const aten_op selecting = {"index", select_rows},
                         putting = {"index_put", put_rows, NULL, ATEN_TOTALS};
    const flow_step *step = call->step;
    aten_tensor kept = aten_none;
    const bool takes = join_tensors(&kept, call, &step->node->arguments);
    if (!takes && mask_of(step) && selection_of(&call->whole->flow, step_first_result(step)) >= 0) {
        call->entry = &selecting;
        return;
    }
    const bool gives = join_tensors(&kept, call, &step->node->results);
    if (!call->entry || (!takes && !gives))
        return;
    if (!gives && mask_of(step) && !strcmp(step->name, putting.name))
        call->entry = &putting;
    if (!takes || !(gives ? treats_rows_alone(call) : call->entry->traits & ATEN_TOTALS))
        aten_refuse(call, "it cannot follow a selection by a mask; use torch.where");
    if (!gives)
        call->kept = kept;
}
