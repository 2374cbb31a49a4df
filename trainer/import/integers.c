/* Whole numbers are computed as floats, which round them past 2^24. A rounded number that is only
 * converted or compared with a small one does no harm, but a hash would pick other rows. So this
 * bounds each integer tensor's size, and refuses the ops that need its last digits. */
#include "import/importer.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const flow *steps;
    double *sizes; /* for each base, the most that an element is known to reach; else 0 */
} bounds;

static bool is_whole(const ckpt_graph_value *value)
{
    return value && value->is_tensor && !dtype_is_float(value->dtype);
}

static double size_in(const bounds *known, const ckpt_graph_argument *given)
{
    if (!given)
        return 0;
    double size = given->kind == CKPT_ARGUMENT_INT ? fabs(given->real) : 0;
    if (is_whole(given->value))
        size = known->sizes[flow_slot(known->steps, given->value)->base];
    for (size_t i = 0; i < given->count; i++)
        if (given->items[i].value)
            size = fmax(size, size_in(known, &given->items[i]));
    return size;
}

static bool divides(const flow_step *step)
{
    return word_among(step->name, WORDS("remainder", "fmod", "floor_divide", "div", "divide"));
}

/* Sums over a dimension count as their largest term, so that the bound is one that data reaches. */
static double size_of_result(const bounds *known, const flow_step *step)
{
    const double a = size_in(known, step_argument(step, "self")),
                 b = size_in(known, step_argument(step, "other"));
    if (word_among(step->name, WORDS("mul", "multiply")))
        return a == 0 || b == 0 ? 0 : a * b;
    if (word_among(step->name, WORDS("add", "sub", "subtract", "rsub")))
        return a + b;
    if (word_among(step->name, WORDS("pow", "square")))
        return pow(a, *step->name == 's' ? 2 : size_in(known, step_argument(step, "exponent")));
    if (word_among(step->name, WORDS("remainder", "fmod")))
        return b;
    if (divides(step))
        return a / fmax(b, 1);
    if (!strcmp(step->name, "arange"))
        return size_in(known, step_argument(step, "end"));
    if (strstr(step->name, "clamp") && step_argument(step, "max"))
        return size_in(known, step_argument(step, "max"));
    if (strstr(step->name, "arg") || strstr(step->name, "_like") || strstr(step->name, "new_"))
        return 0;
    return size_in(known, &step->node->arguments);
}

static bool loses_digits(const bounds *known, const flow_step *step)
{
    const double a = size_in(known, step_argument(step, "self")),
                 b = size_in(known, step_argument(step, "other"));
    const bool cancels =
        word_among(step->name, WORDS("sub", "subtract", "rsub", "eq", "ne", "not_equal"));
    return (divides(step) && a > LARGEST_EXACT) || (cancels && fmin(a, b) > LARGEST_EXACT);
}

static const flow_step *find_inexact(const bounds *known)
{
    const flow *all = known->steps;
    for (const flow_step *step = all->steps; step < all->steps + all->step_count; step++) {
        const ckpt_graph_value *made = step_first_result(step);
        if (!is_whole(made) || step->kind == STEP_VIEWS)
            continue;
        if (loses_digits(known, step))
            return step;
        const slot *place = flow_slot(all, made);
        const double size = made->dtype == CKPT_BOOL8 ? 1 : size_of_result(known, step);
        known->sizes[place->base] = fmax(size, place->view_depth ? known->sizes[place->base] : 0);
    }
    return NULL;
}

/* Without data, its numbers may be of any size. */
static ckpt_status bound_inputs(const bounds *known, const graph *model, const dataset *data,
                                ckpt_error *err)
{
    const archive *source = known->steps->source;
    memset(known->sizes, 0, source->model->value_count * sizeof *known->sizes);
    for (size_t i = 0; i < source->model->input_count; i++) {
        const ckpt_port *port = &source->model->inputs[i];
        if (!is_whole(port->argument.value))
            continue;
        double *size = &known->sizes[port->argument.value->id];
        const data_array *array = data && port_tensor(port) && source->nodes[i] != NO_NODE
                                      ? dataset_find(data, model->nodes[source->nodes[i]].name)
                                      : NULL;
        if (port->tensor)
            TRY(stored_largest(size, port->tensor, err));
        else
            *size = !data ? INFINITY : array && array->used ? array_extent(array).largest : 0;
    }
    return CKPT_OK;
}

/* The data is searched only for a model in which its size matters. */
static ckpt_status check_bounds(const bounds *known, const graph *model, const dataset *data,
                                ckpt_error *err)
{
    TRY(bound_inputs(known, model, NULL, err));
    if (!find_inexact(known))
        return CKPT_OK;
    TRY(bound_inputs(known, model, data, err));
    const flow_step *step = find_inexact(known);
    if (!step)
        return CKPT_OK;
    return ckpt_fail(
        err, CKPT_UNSUPPORTED,
        "%s: %s %s would get integers of up to %.0f from this data, and those past "
        "2^24 would be rounded; compute its result beforehand, as an array of the data",
        known->steps->source->path, step->node->target, node_place(step->node).text,
        size_in(known, step_argument(step, "self")));
}

ckpt_status archive_check_integers(const archive *self, const graph *model, const dataset *data,
                                   const symbols *sizes, ckpt_error *err)
{
    flow steps;
    const bounds known = {&steps, calloc(self->model->value_count + 1, sizeof *known.sizes)};
    ckpt_status status = flow_open(&steps, self, model, sizes, err);
    if (status == CKPT_OK)
        status = known.sizes ? check_bounds(&known, model, data, err) : fail_memory(err);
    flow_free(&steps);
    free(known.sizes);
    return status;
}
