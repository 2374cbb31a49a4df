/* Reads an exported graph as a plain sequence of steps: which values share memory, which steps
 * change them, and which steps matter at all. */
#include "aten/table.h"
#include "import/importer.h"

#include <stdlib.h>
#include <string.h>

enum { DEEPEST_VIEW = 256 };

const ckpt_graph_argument *step_argument(const flow_step *step, const char *name)
{
    /* Some ops call their first argument `input`, and their in-place forms call it `self`. */
    const char *other = step->kind == STEP_WRITES && !strcmp(name, "input") ? "self" : name;
    const ckpt_graph_argument *all = step->node->arguments.items;
    for (size_t i = 0; i < step->node->arguments.count; i++)
        if (!strcmp(all[i].name, name) || !strcmp(all[i].name, other))
            return all[i].kind == CKPT_ARGUMENT_NONE ? NULL : &all[i];
    return NULL;
}

const ckpt_graph_value *step_first_tensor(const flow_step *step)
{
    const ckpt_graph_argument *all = &step->node->arguments;
    const ckpt_graph_value *first = all->count ? all->items[0].value : NULL;
    return first && first->is_tensor ? first : NULL;
}

const ckpt_graph_value *step_first_result(const flow_step *step)
{
    const ckpt_graph_argument *results = &step->node->results;
    const ckpt_graph_value *made = results->count ? results->items[0].value : NULL;
    return made && made->is_tensor ? made : NULL;
}

const ckpt_graph_value *step_target(const flow_step *step)
{
    const ckpt_graph_argument *out = step_argument(step, "out");
    return out && out->value && out->value->is_tensor ? out->value : step_first_tensor(step);
}

static bool is_set(const flow_step *step, const char *name)
{
    const ckpt_graph_argument *given = step_argument(step, name);
    return given && given->real != 0;
}

bool step_updates_statistics(const flow_step *step)
{
    return step_argument(step, "running_mean") && !strstr(step->name, "_functional") &&
           (is_set(step, "training") || is_set(step, "use_input_stats"));
}

slot *flow_slot(const flow *self, const ckpt_graph_value *value)
{
    return &self->slots[self->slots[value->id].same];
}

/* ---- Which steps share memory ---------------------------------------------------------------- */

/* Both have a size of 1 wherever their strides differ. With NULL, `b` is row-major. */
static bool lies_like(const flow *self, const ckpt_graph_value *a, const ckpt_graph_value *b)
{
    tensor ours = {0};
    shape strides, theirs = {0};
    if (!sizes_of(&ours.shape, a->sizes, a->rank, &self->sizes) ||
        !sizes_of(&strides, a->strides, a->rank, &self->sizes) ||
        (b && !sizes_of(&theirs, b->strides, b->rank, &self->sizes)) ||
        !shape_is_usable(&ours.shape))
        return false;
    for (int i = 0; i < a->rank; i++)
        if (ours.shape.sizes[i] != 1 &&
            strides.sizes[i] != (b ? theirs.sizes[i] : tensor_stride(&ours, i)))
            return false;
    return true;
}

/* Some ops copy only when they must, which the recorded strides reveal. */
static bool gives_view(const flow *self, const flow_step *step)
{
    const ckpt_graph_value *from = step_first_tensor(step), *to = step_first_result(step);
    if (!from || !to)
        return false;
    if (word_among(step->name, WORDS("reshape", "reshape_as", "flatten", "ravel")))
        return lies_like(self, from, NULL) || !lies_like(self, to, NULL);
    if (word_among(step->name, WORDS("contiguous", "to", "type_as")))
        return from->dtype == to->dtype && !is_set(step, "copy") && lies_like(self, from, to);
    if (strstr(step->name, "dropout") && step->kind != STEP_WRITES &&
        step->node->results.count == 1)
        return !is_set(step, "train") || !is_set(step, "p");
    const aten_op *entry = aten_find(step->name);
    /* A write through a view that has no translator must be refused, and not lost. */
    return entry
               ? entry->traits & ATEN_VIEW
               : word_among(step->name, WORDS("as_strided", "atleast_1d", "atleast_2d",
                                              "atleast_3d", "dsplit", "hsplit", "real", "vsplit"));
}

static bool gives_tensor(const ckpt_graph_node *at)
{
    for (size_t i = 0; i < at->results.count; i++)
        if (at->results.items[i].value && at->results.items[i].value->is_tensor)
            return true;
    return false;
}

/* Sizes have their expressions in the archive, so the nodes that compute them are not needed. */
static bool only_observes(const flow_step *step)
{
    const ckpt_graph_node *at = step->node;
    if (gives_tensor(at))
        return false;
    return (at->results.count > 0 && at->results.items[0].value) || strstr(at->target, "assert") ||
           strstr(at->target, "sym_constrain") || !strcmp(step->name, "_print") ||
           !strncmp(at->target, "profiler.", strlen("profiler."));
}

static flow_step classify(const flow *self, const ckpt_graph_node *at, bool no_grad)
{
    flow_step step = {.node = at, .overload = "", .no_grad = no_grad};
    const char *name = at->target + (strncmp(at->target, "aten.", 5) ? strlen(at->target) : 5);
    size_t length = strcspn(name, ".");
    if (length < sizeof step.name) {
        memcpy(step.name, name, length);
        step.overload = name + length + (name[length] != '\0');
    }
    if (word_among(step.name, WORDS("__iand__", "__ior__", "__ixor__"))) {
        memmove(step.name + 2, step.name + 3, length - 2);
        step.kind = STEP_WRITES;
    } else if (*step.name && length > 1 && name[length - 1] == '_' && name[length - 2] != '_' &&
               step_first_tensor(&step)) {
        step.name[length - 1] = '\0';
        step.kind = STEP_WRITES;
    } else if (step_argument(&step, "out") && step_target(&step) && at->results.count == 1) {
        step.kind = STEP_WRITES;
    }
    if (!strcmp(step.name, "_assert_scalar"))
        step.kind = STEP_ASSERTS;
    else if (only_observes(&step))
        step.kind = STEP_IDLES;
    else if (!step_argument(&step, "out") && gives_view(self, &step))
        step.kind = STEP_VIEWS;
    return step;
}

/* ---- Listing the steps ----------------------------------------------------------------------- */

static ckpt_status fail_order(const flow *self, const ckpt_graph_value *value, ckpt_error *err)
{
    return ckpt_fail(err, CKPT_DAMAGED,
                     "%s: its graph does not make \"%s\" once, before using it; export it again",
                     self->source->path, value->name);
}

/* Gives the first tensor that is used before it is made, and finds whether any has a gradient. */
static const ckpt_graph_value *check_uses(bool *differentiable, const flow *self,
                                          const ckpt_graph_argument *given)
{
    if (given->value && given->value->is_tensor) {
        if (!self->slots[given->value->id].value)
            return given->value;
        *differentiable |= self->slots[flow_slot(self, given->value)->base].differentiable &&
                           !flow_slot(self, given->value)->detached;
    }
    const ckpt_graph_value *early = NULL;
    for (size_t i = 0; !early && i < given->count; i++)
        early = check_uses(differentiable, self, &given->items[i]);
    return early;
}

static ckpt_status define(slot **out, flow *self, const ckpt_graph_value *value, ckpt_error *err)
{
    *out = &self->slots[value->id];
    if ((*out)->value)
        return fail_order(self, value, err);
    **out = (slot){.value = value, .same = value->id, .base = value->id, .node = NO_NODE};
    return CKPT_OK;
}

static ckpt_status define_as(flow *self, const ckpt_graph_value *value,
                             const ckpt_graph_value *original, ckpt_error *err)
{
    slot *made;
    if (!value || !value->is_tensor)
        return CKPT_OK;
    if (!original || !self->slots[original->id].value)
        return fail_order(self, value, err);
    TRY(define(&made, self, value, err));
    made->same = self->slots[original->id].same;
    return CKPT_OK;
}

/* As new_zeros() and ones_like() do. */
static bool reads_only_shape(const flow_step *step)
{
    return !strncmp(step->name, "new_", strlen("new_")) || strstr(step->name, "_like");
}

/* bernoulli_() is left out, since its result must stay recognisable as dropout's mask. */
static bool erases(const flow *self, const flow_step *step)
{
    if (step->kind != STEP_WRITES || step->no_grad ||
        !word_among(step->name, WORDS("zero", "fill", "copy", "uniform", "normal", "exponential")))
        return false;
    const slot *target = flow_slot(self, step_target(step));
    return target->differentiable && !target->detached && dtype_is_float(target->value->dtype);
}

static ckpt_status define_results(flow *self, const flow_step *step, bool differentiable,
                                  ckpt_error *err)
{
    const ckpt_graph_argument *results = &step->node->results;
    const ckpt_graph_value *first = step_target(step);
    if (step->kind == STEP_WRITES)
        self->slots[flow_slot(self, first)->base].differentiable |= differentiable;
    for (size_t i = 0; i < results->count; i++) {
        const ckpt_graph_value *value = results->items[i].value;
        slot *made;
        if (!value || !value->is_tensor)
            continue;
        if (step->kind == STEP_WRITES) {
            TRY(define_as(self, value, first, err));
            continue;
        }
        TRY(define(&made, self, value, err));
        made->maker = step;
        made->differentiable = differentiable && dtype_is_float(value->dtype);
        if (step->kind != STEP_VIEWS)
            continue;
        const slot *parent = flow_slot(self, first);
        made->base = parent->base;
        made->detached = parent->detached || step->no_grad || !strcmp(step->name, "detach");
        made->view_depth = parent->view_depth + 1;
        if (made->view_depth > DEEPEST_VIEW)
            return ckpt_fail(err, CKPT_LIMIT,
                             "%s: has over %d views of views in a row; add a clone() among them",
                             self->source->path, DEEPEST_VIEW);
    }
    return CKPT_OK;
}

static ckpt_status add_graph(flow *self, const ckpt_graph *part, bool no_grad, ckpt_error *err);

/* The position of the graph among the arguments of a no_grad or autocast region, or else 0. The
 * run's precision takes the place of autocast's. */
static size_t region_body(const ckpt_graph_node *at)
{
    size_t position = !strcmp(at->target, "higher_order.wrap_with_set_grad_enabled") ? 1
                      : !strcmp(at->target, "higher_order.wrap_with_autocast")       ? 4
                                                                                     : 0;
    const ckpt_graph *body =
        position < at->arguments.count ? at->arguments.items[position].graph : NULL;
    return body && body->inputs.count == at->arguments.count - position - 1 ? position : 0;
}

static ckpt_status add_region(flow *self, const ckpt_graph_node *at, bool no_grad, ckpt_error *err)
{
    size_t position = region_body(at);
    const ckpt_graph_argument *given = at->arguments.items;
    const ckpt_graph *body = given[position].graph;
    for (size_t i = 0; i < body->inputs.count; i++)
        TRY(define_as(self, body->inputs.items[i].value, given[position + 1 + i].value, err));
    TRY(add_graph(self, body, position == 1 ? !given[0].integer : no_grad, err));
    for (size_t i = 0; i < at->results.count && i < body->outputs.count; i++)
        TRY(define_as(self, at->results.items[i].value, body->outputs.items[i].value, err));
    return CKPT_OK;
}

static ckpt_status add_graph(flow *self, const ckpt_graph *part, bool no_grad, ckpt_error *err)
{
    for (const ckpt_graph_node *at = part->nodes; at < part->nodes + part->node_count; at++) {
        bool differentiable = false;
        const ckpt_graph_value *early = check_uses(&differentiable, self, &at->arguments);
        if (early)
            return fail_order(self, early, err);
        if (region_body(at)) {
            TRY(add_region(self, at, no_grad, err));
            continue;
        }
        flow_step *step = &self->steps[self->step_count++];
        *step = classify(self, at, no_grad);
        selection_declare(self, step);
        step->own_backward = at->in_function && differentiable && !no_grad;
        step->erases = erases(self, step);
        TRY(define_results(self, step, differentiable && !no_grad && !reads_only_shape(step), err));
    }
    return CKPT_OK;
}

static size_t count_steps(const ckpt_graph *part)
{
    size_t count = part->node_count;
    for (const ckpt_graph_node *at = part->nodes; at < part->nodes + part->node_count; at++)
        if (region_body(at))
            count += count_steps(at->arguments.items[region_body(at)].graph);
    return count;
}

/* A tied tensor is an input under each of its names. `first` has room for each shared node. */
static ckpt_status define_inputs(flow *self, const graph *model, const ckpt_graph_value **first,
                                 ckpt_error *err)
{
    const archive *source = self->source;
    for (size_t i = 0; i < source->model->input_count; i++) {
        const ckpt_port *port = &source->model->inputs[i];
        const ckpt_graph_value *value = port->argument.value;
        int fed = port->kind == CKPT_PORT_USER ? NO_NODE : source->nodes[i];
        slot *made;
        if (!value || !value->is_tensor)
            continue;
        if (fed != NO_NODE && first[fed]) {
            TRY(define_as(self, value, first[fed], err));
            continue;
        }
        TRY(define(&made, self, value, err));
        made->port = port;
        made->differentiable = fed != NO_NODE && model->nodes[fed].kind == NODE_PARAMETER;
        if (fed != NO_NODE)
            first[fed] = value;
    }
    return CKPT_OK;
}

ckpt_status flow_open(flow *out, const archive *source, const graph *model, const symbols *sizes,
                      ckpt_error *err)
{
    const ckpt_exported *exported = source->model;
    *out = (flow){source, sizes,
                  *sizes, calloc(count_steps(&exported->graph) + 1, sizeof *out->steps),
                  0,      calloc(exported->value_count + 1, sizeof *out->slots)};
    const ckpt_graph_value **first =
        (const ckpt_graph_value **)calloc((size_t)model->count + 1, sizeof(ckpt_graph_value *));
    ckpt_status status = out->steps && out->slots && first ? define_inputs(out, model, first, err)
                                                           : fail_memory(err);
    free((void *)first);
    TRY(status);
    TRY(add_graph(out, &exported->graph, false, err));
    for (size_t i = 0; i < exported->output_count; i++) {
        const ckpt_graph_value *early = check_uses(&(bool){0}, out, &exported->outputs[i].argument);
        if (early)
            return fail_order(out, early, err);
    }
    return CKPT_OK;
}

void flow_free(flow *self)
{
    free(self->steps);
    free(self->slots);
}

/* ---- Which steps matter ---------------------------------------------------------------------- */

void flow_need(flow *self, const ckpt_graph_argument *wanted)
{
    if (wanted->value && wanted->value->is_tensor) {
        slot *used = flow_slot(self, wanted->value);
        used->needed = self->slots[used->base].is_read = true;
        used->readers++;
    }
    for (size_t i = 0; i < wanted->count; i++)
        flow_need(self, &wanted->items[i]);
}

/* What we know nothing about could change any of its arguments. */
static bool matters(const flow *self, const flow_step *step)
{
    const ckpt_graph_argument *results = &step->node->results;
    if (step->kind == STEP_IDLES || step->kind == STEP_ASSERTS)
        return false;
    if (step->kind == STEP_WRITES) {
        const slot *base = &self->slots[flow_slot(self, step_target(step))->base];
        return base->is_read || (base->port && base->port->kind != CKPT_PORT_USER);
    }
    for (size_t i = 0; i < results->count; i++) {
        const ckpt_graph_value *value = results->items[i].value;
        if (value && value->is_tensor && flow_slot(self, value)->needed)
            return true;
    }
    return !*step->name || !gives_tensor(step->node) || step_argument(step, "out") ||
           step_updates_statistics(step);
}

void flow_find_live(flow *self)
{
    for (size_t i = self->step_count; i-- > 0;) {
        flow_step *step = &self->steps[i];
        step->live = matters(self, step);
        if (step->live)
            flow_need(self, &step->node->arguments);
        for (const char *const *name = WORDS("running_mean", "running_var"); *name; name++) {
            const ckpt_graph_argument *kept = step_argument(step, *name);
            if (kept && kept->value && kept->value->is_tensor && step_updates_statistics(step))
                flow_slot(self, kept->value)->is_statistic = true;
        }
        if (step->live && step->kind == STEP_WRITES)
            self->slots[flow_slot(self, step_target(step))->base].is_written = true;
    }
}
