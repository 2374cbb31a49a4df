/* Matches a data set's arrays with an exported model's inputs: their names, shapes and types. */
#include "base/hint.h"
#include "import/importer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char dynamic_advice[] =
    "export it with a dynamic batch: dynamic_shapes=[{0: torch.export.Dim.AUTO}] * len(batch)";

static int find_array(const graph *model, const char *name)
{
    int found = graph_find(model, name);
    return found != NO_NODE && model->nodes[found].kind == NODE_INPUT ? found : NO_NODE;
}

static const char *last_key(const ckpt_port *port)
{
    const char *slash = strrchr(port->name, '/');
    return slash ? slash + 1 : port->name;
}

/* A nested input such as batch/image also goes by batch_image, and by image if no other does. */
static int array_for(const ckpt_exported *exported, const ckpt_port *port, const graph *model)
{
    int found = find_array(model, port->name);
    if (found == NO_NODE)
        found = find_array(model, port->argument.value->name);
    if (found != NO_NODE || find_array(model, last_key(port)) == NO_NODE)
        return found;
    for (const ckpt_port *other = exported->inputs;
         other < exported->inputs + exported->input_count; other++)
        if (other != port && port_tensor(other) && !strcmp(last_key(other), last_key(port)))
            return NO_NODE;
    return find_array(model, last_key(port));
}

static ckpt_status check_renames(const ckpt_exported *exported, const graph *model,
                                 const section *renames, ckpt_error *err)
{
    for (const cJSON *item = renames->json ? renames->json->child : NULL; item; item = item->next) {
        name_hint hint = {.given = item->string};
        bool known = false;
        for (size_t i = 0; i < exported->input_count; i++) {
            if (!port_tensor(&exported->inputs[i]))
                continue;
            known |= strcmp(exported->inputs[i].name, item->string) == 0;
            name_hint_offer(&hint, exported->inputs[i].name);
        }
        if (!known)
            return section_fail(renames, item->string, err, "is not an input of the model; %s",
                                name_hint_advice(&hint));
        if (!cJSON_IsString(item) || find_array(model, item->valuestring) == NO_NODE)
            return section_fail(renames, item->string, err, "must name an array of the data");
    }
    return CKPT_OK;
}

ckpt_status archive_connect(archive *self, const graph *model, const section *renames,
                            ckpt_error *err)
{
    const ckpt_exported *exported = self->model;
    TRY(check_renames(exported, model, renames, err));
    self->nodes = calloc(exported->input_count + 1, sizeof *self->nodes);
    if (!self->nodes)
        return fail_memory(err);
    for (size_t i = 0; i < exported->input_count; i++) {
        const ckpt_port *port = &exported->inputs[i];
        const char *renamed = cJSON_GetStringValue(section_get(renames, port->name));
        int *fed = &self->nodes[i];
        *fed = NO_NODE;
        if (port_tensor(port))
            *fed = renamed ? find_array(model, renamed) : array_for(exported, port, model);
        if (port->kind != CKPT_PORT_PARAMETER && port->kind != CKPT_PORT_BUFFER)
            continue;
        *fed = graph_resolve(model, graph_find(model, port->name));
        if (*fed == NO_NODE ||
            (model->nodes[*fed].kind != NODE_PARAMETER && model->nodes[*fed].kind != NODE_BUFFER))
            return ckpt_fail(err, CKPT_MISMATCH,
                             "%s: uses %s, which is not among the model's weights; export it again",
                             self->path, port->name);
    }
    return CKPT_OK;
}

ckpt_status archive_fail_unfed(const archive *self, const graph *model, const ckpt_port *port,
                               ckpt_error *err)
{
    phrase arrays = {""};
    for (int i = 0; i < model->count && model->nodes[i].kind == NODE_INPUT; i++)
        phrase_list(&arrays, model->nodes[i].name);
    return ckpt_fail(err, CKPT_MISMATCH,
                     "%s: its input \"%s\" has no array of that name, as the data has only: %s; "
                     "rename one, or write \"model\": {\"file\": ..., \"inputs\": {\"%s\": ARRAY}}",
                     self->path, port->name, arrays.text, port->name);
}

bool archive_has_fixed_batch(const archive *self)
{
    for (size_t i = 0; i < self->model->input_count; i++) {
        const ckpt_graph_value *value = port_tensor(&self->model->inputs[i]);
        if (value && self->nodes[i] != NO_NODE && value->rank > 0 && !value->sizes[0].expression)
            return true;
    }
    return false;
}

ckpt_status archive_check_divisible(const archive *self, ckpt_error *err)
{
    if (!archive_has_fixed_batch(self))
        return CKPT_OK;
    return ckpt_fail(err, CKPT_MISMATCH,
                     "%s: has a fixed batch size, so ranks cannot share a batch; run one process, "
                     "or %s",
                     self->path, dynamic_advice);
}

/* Gives whatever symbols are still open their values in the example, but for a batch of `rows`. */
static void solve_by_example(symbols *known, const archive *self, int64_t rows)
{
    for (size_t i = 0; i < self->model->input_count; i++) {
        const ckpt_graph_value *value = port_tensor(&self->model->inputs[i]);
        for (int d = 0; value && d < value->rank; d++)
            if (value->sizes[d].expression)
                size_solve(known, value->sizes[d].expression,
                           d == 0 && rows ? rows : value->sizes[d].example);
    }
}

symbols archive_example(const archive *self)
{
    symbols known = {0};
    solve_by_example(&known, self, 0);
    return known;
}

/* ---- Fitting a batch ------------------------------------------------------------------------- */

typedef struct {
    const archive *source;
    const ckpt_port *port;
    const dataset *data;
    const data_array *array;
    shape batch;
} feeding;

static bool feeding_at(feeding *out, const archive *self, size_t input, const graph *model,
                       const dataset *data, int64_t rows)
{
    const ckpt_port *port = &self->model->inputs[input];
    const data_array *array = port_tensor(port) && self->nodes[input] != NO_NODE
                                  ? dataset_find(data, model->nodes[self->nodes[input]].name)
                                  : NULL;
    if (!array || !array->used)
        return false;
    *out = (feeding){self, port, data, array, shape_of_batch(&array->sample, rows)};
    return true;
}

static ckpt_status fail_rows(const feeding *fed, int64_t fixed, ckpt_error *err)
{
    const dataset *data = fed->data;
    int64_t rows = fed->batch.sizes[0];
    phrase cause = phrase_of("but data.batch_size is %" PRId64 "; set that to %" PRId64,
                             data->batch_size, fixed);
    if (data->batch_size == fixed && rows == data->samples % fixed)
        cause = phrase_of("but the last of %" PRId64 " %s samples make one of %" PRId64 "; %s",
                          data->samples, data->original ? "validation" : "training", rows,
                          data->samples < fixed ? "use more samples" : "set data.drop_last");
    return ckpt_fail(err, CKPT_MISMATCH,
                     "%s: its input \"%s\" takes batches of exactly %" PRId64 ", %s, or %s",
                     fed->source->path, fed->port->name, fixed, cause.text, dynamic_advice);
}

static ckpt_status check_shape(const feeding *fed, const symbols *known, ckpt_error *err)
{
    const ckpt_graph_value *value = fed->port->argument.value;
    shape wanted;
    if (sizes_of(&wanted, value->sizes, value->rank, known) && shape_equal(&wanted, &fed->batch))
        return CKPT_OK;
    shape but_rows = fed->batch;
    but_rows.sizes[0] = wanted.sizes[0];
    if (shape_equal(&but_rows, &wanted) && !value->sizes[0].expression && wanted.sizes[0] > 0)
        return fail_rows(fed, wanted.sizes[0], err);
    return ckpt_fail(err, CKPT_MISMATCH,
                     "%s: its input \"%s\" has shape %s, but a batch of \"%s\" in %s has shape %s; "
                     "export it with a batch of this data, or change the data",
                     fed->source->path, fed->port->name, shape_phrase(&wanted).text,
                     fed->array->name, fed->array->path, shape_phrase(&fed->batch).text);
}

extent array_extent(const data_array *array)
{
    extent found = {array->values ? 0 : UINT16_MAX, array->values != NULL};
    int64_t width = shape_count(&array->stored);
    for (int64_t sample = 0; array->values && sample < array->count; sample++) {
        const void *row = array_row(array, sample);
        for (int64_t i = 0; i < width; i++) {
            float value = array->type == CELL_BYTE    ? (float)((const uint8_t *)row)[i]
                          : array->type == CELL_SHORT ? (float)((const uint16_t *)row)[i]
                          : array->type == CELL_INT   ? (float)((const int32_t *)row)[i]
                                                      : ((const float *)row)[i];
            found.only_flags &= value == 0 || value == 1;
            found.largest = fmax(found.largest, fabsf(value));
        }
    }
    return found;
}

/* Any number becomes a float as PyTorch would cast it. The other way, something would be lost. */
static ckpt_status check_type(const feeding *fed, ckpt_error *err)
{
    ckpt_dtype wanted = fed->port->argument.value->dtype;
    const data_array *array = fed->array;
    bool scaled = false;
    for (int64_t i = 0; i < array->scaling_count; i++)
        scaled |= array->scaling[i].scale != 1 || array->scaling[i].shift != 0;
    const char *flaw = dtype_is_float(wanted) || wanted == CKPT_DTYPE_COUNT ? NULL
                       : scaled                                             ? "is scaled to floats"
                       : wanted == CKPT_BOOL8
                           ? (array_extent(array).only_flags ? NULL : "is not all 0 and 1")
                       : array->saved_as_floats ? "holds floats"
                                                : NULL;
    if (!flaw)
        return CKPT_OK;
    return ckpt_fail(err, CKPT_MISMATCH,
                     "%s: its input \"%s\" is %s, but \"%s\" in %s %s; save the array as %s, or "
                     "export the model with a batch of this data",
                     fed->source->path, fed->port->name, ckpt_dtype_name(wanted), array->name,
                     array->path, flaw, ckpt_dtype_name(wanted));
}

/* Tracing assumes that a size is at least 2, and yet PyTorch lets 1 pass. */
ckpt_status archive_check_ranges(const archive *self, const symbols *known, ckpt_error *err)
{
    const ckpt_exported *model = self->model;
    for (const ckpt_size_range *range = model->ranges; range < model->ranges + model->range_count;
         range++) {
        for (const struct symbol *each = known->at; each < known->at + known->count; each++) {
            if (strcmp(each->name, range->expression) != 0 ||
                (each->value <= range->max && (each->value >= range->min || range->min <= 2)))
                continue;
            bool above = each->value > range->max;
            return ckpt_fail(err, CKPT_MISMATCH,
                             "%s: one of its dynamic sizes must be at %s %" PRId64
                             ", but is %" PRId64 " in a batch of this data; change the batch, or "
                             "export it with a wider torch.export.Dim",
                             self->path, above ? "most" : "least", above ? range->max : range->min,
                             each->value);
        }
    }
    return CKPT_OK;
}

ckpt_status archive_fit(symbols *out, const archive *self, const graph *model, const dataset *data,
                        int64_t rows, ckpt_error *err)
{
    feeding fed;
    *out = (symbols){0};
    for (size_t i = 0; i < self->model->input_count; i++) {
        const ckpt_graph_value *value = self->model->inputs[i].argument.value;
        if (!feeding_at(&fed, self, i, model, data, rows) || value->rank != fed.batch.rank)
            continue;
        for (int d = 0; d < value->rank; d++)
            if (value->sizes[d].expression)
                size_solve(out, value->sizes[d].expression, fed.batch.sizes[d]);
    }
    solve_by_example(out, self, rows);
    for (size_t i = 0; i < self->model->input_count; i++) {
        if (!feeding_at(&fed, self, i, model, data, rows))
            continue;
        TRY(check_shape(&fed, out, err));
        TRY(check_type(&fed, err));
    }
    return CKPT_OK;
}
