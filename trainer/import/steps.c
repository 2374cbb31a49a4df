/* Translates the steps in order. Our graph has no memory to change, so a write gives the tensor
 * that owns the memory a new node, and its views are translated again when they are next read. */
#include "aten/table.h"
#include "import/importer.h"

#include <stdlib.h>
#include <string.h>

static void record_shape(translation *self, int index, shape of)
{
    while (self->shape_count <= index) {
        shape *shapes = array_grow(self->shapes, (size_t)self->shape_count, sizeof *shapes);
        if (!shapes) {
            fail_memory(&self->failure);
            return;
        }
        self->shapes = shapes;
        shapes[self->shape_count++] = (shape){-1};
    }
    if (index != NO_NODE && index != self->stand_in)
        self->shapes[index] = of;
}

static bool describe(aten_tensor *out, aten_call *call, const ckpt_graph_value *value)
{
    *out = (aten_tensor){NO_NODE, .dtype = value->dtype};
    if (value->rank > MAX_RANK)
        aten_refuse(call, "a tensor has over %d dimensions", MAX_RANK);
    else if (!sizes_of(&out->shape, value->sizes, value->rank, &call->whole->flow.sizes))
        aten_refuse(call, "a shape depends on the values of a tensor");
    else if (value->dtype == CKPT_DTYPE_COUNT || !ckpt_dtype_is_real(value->dtype))
        aten_refuse(call, "a tensor is complex, sparse or quantized");
    bool empty = false;
    for (int i = 0; i < out->shape.rank; i++)
        empty |= out->shape.sizes[i] == 0;
    if (!empty && !shape_is_usable(&out->shape))
        aten_refuse(call, "a tensor is too large");
    if (call->failed)
        out->shape = (shape){0};
    return !call->failed;
}

/* A buffer that is going to change is read through a copy, which the backward pass can still use. A
 * counter that nothing else reads needs none. */
static int fetch_input(aten_call *call, const slot *input)
{
    translation *self = call->whole;
    const archive *source = self->flow.source;
    const ckpt_port *port = input->port;
    int fed = source->nodes[port - source->model->inputs];
    if (port->kind == CKPT_PORT_CONSTANT) {
        ckpt_error err;
        phrase name = phrase_of("#%d (%s)", self->draft.count, port->name);
        if (import_constant(&self->draft, name.text, port->tensor, &err) == CKPT_OK)
            return self->draft.count - 1;
        fail_within(&err, "%s: %s", source->path, port->name);
        self->failure = err;
    } else if (fed == NO_NODE && !self->unfed) {
        self->unfed = port;
    }
    if (fed == NO_NODE)
        return self->stand_in;
    bool counts = input->readers == 1 && !dtype_is_float(input->value->dtype);
    return port->kind == CKPT_PORT_BUFFER && input->is_written && !counts
               ? aten_emit(call, &op_snapshot, ATEN_INPUTS(fed), NULL)
               : fed;
}

static void translate_step(translation *self, const flow_step *step);

aten_tensor translation_read(aten_call *call, const ckpt_graph_value *value)
{
    translation *self = call->whole;
    slot *held = flow_slot(&self->flow, value);
    aten_tensor read;
    if (!describe(&read, call, value) || shape_count(&read.shape) == 0)
        return read;
    if (held->port && held->node == NO_NODE) {
        held->node = fetch_input(call, held);
        record_shape(self, held->node, read.shape);
    }
    if (held->view_depth > 0 && held->synced != self->flow.slots[held->base].writes)
        translate_step(self, held->maker);
    read.node = held->node == NO_NODE ? self->stand_in : held->node;
    if (held->is_statistic && !step_updates_statistics(call->step))
        read.node = aten_emit(call, &op_snapshot, ATEN_INPUTS(read.node), NULL);
    return read;
}

/* ---- Writes ---------------------------------------------------------------------------------- */

/* How far along its dimension a view starts in the tensor that it was taken of; -1 if unknown. */
static int64_t start_of(aten_call *maker, const slot *view, int dimension, int64_t size)
{
    const char *name = maker->step->name;
    if (word_among(name, WORDS("slice", "narrow", "select"))) {
        int64_t start = aten_int(maker, !strcmp(name, "select") ? "index" : "start", 0);
        return start >= 0 ? smaller(start, size) : start < -size ? 0 : start + size;
    }
    if (word_among(name, WORDS("split", "split_with_sizes", "chunk", "tensor_split", "unbind",
                               "unsafe_chunk", "unsafe_split"))) {
        int64_t start = 0;
        for (int i = 0; maker->step->node->results.items[i].value != view->value; i++)
            start += !strcmp(name, "unbind")
                         ? 1
                         : smaller(aten_result(maker, i).shape.sizes[dimension], INT32_MAX);
        return start;
    }
    return word_among(name, WORDS("as_strided", "hsplit", "vsplit", "dsplit")) ||
                   (!strcmp(name, "diagonal") && aten_int(maker, "offset", 0) != 0)
               ? -1
               : 0;
}

/* In elements, from the start of its base; NaN if unknown. Up to 2.8, archives record 0 for all. */
static double offset_of(translation *self, const slot *view)
{
    double offset = 0;
    for (const slot *parent; view->view_depth > 0; view = parent) {
        aten_call maker = {self, view->maker};
        parent = flow_slot(&self->flow, step_first_tensor(view->maker));
        const ckpt_graph_value *from = parent->value;
        shape sizes, strides;
        if (!sizes_of(&sizes, from->sizes, from->rank, &self->flow.sizes) ||
            !sizes_of(&strides, from->strides, from->rank, &self->flow.sizes))
            return NAN;
        int64_t given =
            aten_is_tensor(&maker, "dim") || aten_number_count(&maker, "dim") != 1
                ? 0
                : (int64_t)fmax(fmin(aten_number_at(&maker, "dim", 0), MAX_RANK), -MAX_RANK);
        int dimension = (int)(given < 0 ? given + sizes.rank : given);
        dimension = dimension >= 0 && dimension < sizes.rank ? dimension : 0;
        int64_t start = start_of(&maker, view, dimension, sizes.sizes[dimension]);
        offset += start < 0 ? NAN : (double)start * (double)strides.sizes[dimension];
    }
    return offset;
}

static int overwrite(aten_call *call, const slot *base, int before, const slot *view, int part)
{
    const symbols *sizes = &call->whole->flow.sizes;
    shape whole, strides;
    double offset = offset_of(call->whole, view);
    if (!sizes_of(&whole, base->value->strides, base->value->rank, sizes) ||
        !sizes_of(&strides, view->value->strides, view->value->rank, sizes) || isnan(offset) ||
        view->value->dtype != base->value->dtype) {
        aten_refuse(call, "it writes through a view that cannot be followed");
        return NO_NODE;
    }
    return aten_emit(
        call, &op_overwrite, ATEN_INPUTS(before, part),
        ATEN_SETTINGS({"whole", .list = &whole}, {"part", .list = &strides}, {"offset", offset}));
}

static int replace(aten_call *call, int before, int fresh)
{
    call->recorded = true;
    int erased = aten_emit(call, &op_detach, ATEN_INPUTS(before), NULL);
    call->recorded = false;
    return aten_emit(call, &op_replace, ATEN_INPUTS(fresh, erased), NULL);
}

static void check_writable(aten_call *call, const slot *base)
{
    const ckpt_port *port = base->port;
    if (port && port->kind == CKPT_PORT_PARAMETER)
        aten_refuse(call, "it changes the parameter %s, which only an optimizer may", port->name);
    if (port && port->kind == CKPT_PORT_CONSTANT)
        aten_refuse(call,
                    "it changes %s, which no checkpoint would hold; make that a persistent "
                    "buffer",
                    port->name);
}

/* Out of autograd's sight, a write changes the values and leaves the gradient its old way. */
static void write_in_place(aten_call *call, int result)
{
    translation *self = call->whole;
    const slot *target = flow_slot(&self->flow, step_target(call->step));
    slot *base = &self->flow.slots[target->base];
    check_writable(call, base);
    aten_tensor before = translation_read(call, base->value);
    if (target != base)
        result = overwrite(call, base, before.node, target, result);
    else if (call->step->erases)
        result = replace(call, before.node, result);
    if ((call->step->no_grad || target->detached) && dtype_is_float(before.dtype))
        result = base->differentiable
                     ? aten_emit(call, &op_revalue, ATEN_INPUTS(before.node, result), NULL)
                     : aten_emit(call, &op_detach, ATEN_INPUTS(result), NULL);
    if (call->failed)
        return;
    base->node = result;
    base->writes++;
    record_shape(self, result, before.shape);
}

/* ---- Steps ----------------------------------------------------------------------------------- */

/* Whether a translator has anything to give. */
static bool has_elements(aten_call *call)
{
    const ckpt_graph_argument *results = &call->step->node->results;
    bool any = false, tensors = false;
    for (size_t i = 0; i < results->count; i++) {
        const ckpt_graph_value *value = results->items[i].value;
        aten_tensor made;
        if (!value || !value->is_tensor)
            continue;
        tensors = true;
        any |= describe(&made, call, value) && shape_count(&made.shape) != 0;
    }
    if (!tensors)
        aten_refuse(call, "it gives no tensor");
    return any && !call->failed;
}

/* Autograd follows even a flat function such as round(), though never into whole numbers. */
static bool is_recorded(const flow_step *step)
{
    const ckpt_graph_argument *results = &step->node->results;
    bool floats = strcmp(step->name, "detach") != 0;
    for (size_t i = 0; i < results->count; i++)
        floats &= results->items[i].value && dtype_is_float(results->items[i].value->dtype);
    return floats;
}

static void call_translator(aten_call *call)
{
    const flow_step *step = call->step;
    call->entry = aten_find(step->name);
    selection_admit(call);
    if (!call->entry)
        aten_refuse(call, "%s", "");
    if (step_argument(step, "out") && step->kind != STEP_WRITES)
        aten_refuse(call, "out= is not supported");
    /* A function that keeps its input, or has no slope, is there only for its backward. */
    if (step->own_backward &&
        word_among(step->name, WORDS("view_as", "sign", "round", "floor", "ceil")))
        aten_refuse(call, "an export lacks the backward of its autograd.Function; use detach(), as "
                          "in x + (f(x) - x).detach()");
    const ckpt_graph_argument *statistics = step_argument(step, "running_mean");
    if (step_updates_statistics(step) && statistics->value && statistics->value->is_tensor)
        check_writable(call, flow_slot(&call->whole->flow, statistics->value));
    if (call->failed || !has_elements(call))
        return;
    call->recorded = is_recorded(step);
    call->entry->translate(call);
    call->recorded = false;
    for (int i = 0; i < aten_result_count(call); i++)
        if (aten_result_is_used(call, i) && call->given[i] == NO_NODE)
            aten_refuse(call, "its result %d is not supported", i);
}

static void take_results(aten_call *call)
{
    translation *self = call->whole;
    const flow_step *step = call->step;
    for (int i = 0; i < aten_result_count(call); i++) {
        const ckpt_graph_value *value = step->node->results.items[i].value;
        if (!value || !value->is_tensor)
            continue;
        slot *made = flow_slot(&self->flow, value);
        made->synced = self->flow.slots[made->base].writes;
        made->node = call->failed ? NO_NODE : call->given[i];
        if (made->node == NO_NODE)
            continue;
        record_shape(self, made->node, aten_result(call, i).shape);
        if (step->no_grad && dtype_is_float(value->dtype))
            made->node = aten_emit(call, &op_detach, ATEN_INPUTS(made->node), NULL);
        record_shape(self, made->node, aten_result(call, i).shape);
    }
}

static void translate_step(translation *self, const flow_step *step)
{
    size_t count = step->node->results.count + 1;
    aten_call call = {self, step, .given = malloc(count * sizeof *call.given)};
    if (!call.given) {
        fail_memory(&self->failure);
        return;
    }
    for (size_t i = 0; i < count; i++)
        call.given[i] = NO_NODE;
    call_translator(&call);
    if (step->kind != STEP_WRITES)
        take_results(&call);
    else if (!call.failed && call.given[0] != NO_NODE)
        write_in_place(&call, call.given[0]);
    free(call.given);
}

/* Assertions on the values of tensors are passed over. Those on sizes can be judged here. */
static void check_assertion(translation *self, const flow_step *step)
{
    const ckpt_graph_argument *claim = step_argument(step, "self");
    const ckpt_graph_argument *message = step_argument(step, "assert_msg");
    double holds;
    if (claim && claim->value &&
        size_evaluate(&holds, claim->value->expression, self->flow.fed_sizes) && holds == 0)
        refusal_add(
            self, step->node,
            phrase_of("the data's sizes fail it: %s", message && message->text ? message->text : "")
                .text);
}

void translation_run(translation *self)
{
    for (size_t i = 0; i < self->flow.step_count && self->failure.status == CKPT_OK; i++) {
        const flow_step *step = &self->flow.steps[i];
        if (step->live)
            translate_step(self, step);
        else if (step->kind == STEP_ASSERTS)
            check_assertion(self, step);
    }
}

static int store(aten_call *call, int loss, int buffer_node, const ckpt_graph_value *value)
{
    int fresh = translation_read(call, value).node;
    if (fresh == NO_NODE || buffer_node == NO_NODE)
        return loss;
    int stored = aten_emit(call, &op_store, ATEN_INPUTS(buffer_node, fresh), NULL);
    return aten_emit(call, &op_after, ATEN_INPUTS(loss, stored), NULL);
}

/* A graph that was made functional has the new values among its outputs. */
int translation_store(aten_call *call, int loss)
{
    const flow *steps = &call->whole->flow;
    const archive *source = steps->source;
    const ckpt_exported *model = source->model;
    for (size_t i = 0; i < model->input_count; i++) {
        const ckpt_graph_value *value = model->inputs[i].argument.value;
        if (model->inputs[i].kind == CKPT_PORT_BUFFER && steps->slots[value->id].writes > 0)
            loss = store(call, loss, source->nodes[i], value);
    }
    const graph *draft = &call->whole->draft;
    for (const ckpt_port *port = model->outputs; port < model->outputs + model->output_count;
         port++) {
        if (port->kind != CKPT_PORT_BUFFER && port->kind != CKPT_PORT_PARAMETER)
            continue;
        int changed = graph_resolve(draft, graph_find(draft, port->name));
        if (changed != NO_NODE && draft->nodes[changed].kind == NODE_BUFFER &&
            port->argument.value->is_tensor)
            loss = store(call, loss, changed, port->argument.value);
        else
            aten_refuse(call, "it changes %s, which is not a persistent buffer", port->name);
    }
    /* A norm updates its statistics even if the loss does not depend on it. */
    for (const flow_step *step = steps->steps; step < steps->steps + steps->step_count; step++) {
        const ckpt_graph_value *value = step_first_result(step);
        if (step_updates_statistics(step) && value && flow_slot(steps, value)->readers == 0)
            loss =
                aten_emit(call, &op_after, ATEN_INPUTS(loss, flow_slot(steps, value)->node), NULL);
    }
    return loss;
}
