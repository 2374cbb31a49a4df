/* The graph builder. */
#include "graph/graph.h"

#include "graph/op.h"
#include "maths/random.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* An entry of the tree of names. The node owns the text. */
typedef struct {
    const char *name;
    int index;
} named;

static int by_name(const void *left, const void *right)
{
    return strcmp(((const named *)left)->name, ((const named *)right)->name);
}

static named *find_entry(const graph *model, const char *name)
{
    named **found = (named **)tfind(&(named){name}, &model->names, by_name);
    return found ? *found : NULL;
}

int graph_find(const graph *model, const char *name)
{
    const named *entry = find_entry(model, name);
    return entry ? entry->index : NO_NODE;
}

void graph_release_name(graph *model, int index)
{
    named *entry = find_entry(model, model->nodes[index].name);
    tdelete(entry, &model->names, by_name);
    free(entry);
    model->nodes[index].name[0] = '\0';
}

int graph_resolve(const graph *model, int index)
{
    bool alias = index != NO_NODE && model->nodes[index].kind == NODE_ALIAS;
    return alias ? model->nodes[index].inputs[0] : index;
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
    named *entry = added.name ? malloc(sizeof *entry) : NULL;
    if (entry)
        *entry = (named){added.name, model->count};
    if (!entry || !tsearch(entry, &model->names, by_name)) {
        free(entry);
        free(added.name);
        return fail_memory(err);
    }
    added.start.values = NULL;
    nodes[model->count++] = added;
    return CKPT_OK;
}

ckpt_status graph_add_input(graph *model, const char *name, ckpt_error *err)
{
    return append(model, (node){.kind = NODE_INPUT}, name, err);
}

ckpt_status graph_add_stored(graph *model, const node *stored, ckpt_error *err)
{
    /* A module may have a tensor without elements, which its state dict must then have too. */
    if (stored->start.kind != INIT_STORED && !shape_is_usable(&stored->shape))
        return ckpt_fail(err, CKPT_INVALID, "%s of shape %s is empty or too large; resize it",
                         stored->name, shape_phrase(&stored->shape).text);
    if (stored->start.kind == INIT_VALUES &&
        stored->start.value_count != shape_count(&stored->shape))
        return ckpt_fail(err, CKPT_INVALID,
                         "%s has shape %s; list one first value for each element", stored->name,
                         shape_phrase(&stored->shape).text);
    TRY(append(model, *stored, stored->name, err));
    if (stored->start.kind != INIT_VALUES)
        return CKPT_OK;
    size_t size = (size_t)shape_count(&stored->shape) * sizeof(float);
    float *copy = malloc(size);
    if (!copy)
        return fail_memory(err);
    model->nodes[model->count - 1].start.values = memcpy(copy, stored->start.values, size);
    return CKPT_OK;
}

ckpt_status graph_add_alias(graph *model, const char *name, int original, ckpt_error *err)
{
    original = graph_resolve(model, original);
    node alias = {.kind = NODE_ALIAS, .shape = model->nodes[original].shape, .inputs = {original}};
    return append(model, alias, name, err);
}

bool node_reads_values(const node *call, int input)
{
    return call->inputs[input] != NO_NODE && !call->op->reads_shape[input];
}

void graph_mark_reached(bool *reached, const graph *model)
{
    for (int i = model->count - 1; i >= 0; i--) {
        const node *each = &model->nodes[i];
        bool passes = reached[i] && each->kind == NODE_OP && (each->op->backward || each->recorded);
        for (int n = 0; passes && n < each->input_count; n++)
            if (node_reads_values(each, n))
                reached[each->inputs[n]] = true;
    }
}

/* Labels may pass through views on their way from the data. */
static void mark_indices(graph *model, int index)
{
    node *at = &model->nodes[index];
    if (at->kind == NODE_INPUT)
        at->holds_indices = true;
    for (int i = 0; at->kind == NODE_OP && at->op->rearranges && i < at->input_count; i++)
        if (node_reads_values(at, i))
            mark_indices(model, at->inputs[i]);
}

ckpt_status graph_add_op(graph *model, const node *call, ckpt_error *err)
{
    node added = *call;
    added.kind = NODE_OP;
    for (int i = 0; i < call->input_count; i++) {
        added.inputs[i] = graph_resolve(model, call->inputs[i]);
        if (call->op->reads_indices[i] && added.inputs[i] != NO_NODE)
            mark_indices(model, added.inputs[i]);
    }
    return append(model, added, call->name, err);
}

/* Finds a stored tensor that a layer is to use in place of one of its own. */
static ckpt_status find_like(int *out, const graph *model, const char *name, const shape *wanted,
                             ckpt_error *err)
{
    *out = graph_resolve(model, graph_find(model, name));
    const node *found = *out == NO_NODE ? NULL : &model->nodes[*out];
    if (!found || (found->kind != NODE_PARAMETER && found->kind != NODE_BUFFER))
        return ckpt_fail(err, CKPT_INVALID, "no earlier layer has a tensor \"%s\"; check the name",
                         name);
    if (!shape_equal(&found->shape, wanted))
        return ckpt_fail(err, CKPT_INVALID, "%s has shape %s, but this layer needs %s; resize one",
                         name, shape_phrase(&found->shape).text, shape_phrase(wanted).text);
    return CKPT_OK;
}

static ckpt_status add_owned(int *out, graph *model, const char *layer, const op_parameter *own,
                             const layer_options *options, ckpt_error *err)
{
    phrase name = phrase_of("%s.%s", options->shares ? options->shares : layer, own->name);
    if (options->shares)
        return find_like(out, model, name.text, &own->shape, err);
    node stored = {
        .kind = own->is_buffer ? NODE_BUFFER : NODE_PARAMETER,
        .name = name.text,
        .shape = own->shape,
        .start = own->start,
        .frozen = options->frozen,
        .saved_as = own->is_count ? CKPT_INT64 : CKPT_FLOAT32,
    };
    for (int i = 0; i < MAX_NODE_INPUTS && options->tensors[i].name; i++) {
        const struct tensor_option *option = &options->tensors[i];
        if (strcmp(option->name, own->name) != 0)
            continue;
        if (option->tied_to) {
            TRY(find_like(out, model, option->tied_to, &own->shape, err));
            model->nodes[*out].frozen |= options->frozen;
            return graph_add_alias(model, name.text, *out, err);
        }
        if (option->has_start)
            stored.start = option->start;
        stored.start.zeroed_row = own->start.zeroed_row;
    }
    *out = model->count;
    return graph_add_stored(model, &stored, err);
}

static ckpt_status check_options(const layer_options *options, const op_parameter *owned, int count,
                                 ckpt_error *err)
{
    for (int i = 0; i < MAX_NODE_INPUTS && options->tensors[i].name; i++) {
        phrase valid = {""};
        bool known = false;
        for (int n = 0; n < count; n++) {
            if (!owned[n].name)
                continue;
            known |= strcmp(owned[n].name, options->tensors[i].name) == 0;
            phrase_list(&valid, owned[n].name);
        }
        if (!known)
            return ckpt_fail(err, CKPT_INVALID, "the layer has no tensor \"%s\"; it has: %s",
                             options->tensors[i].name, *valid.text ? valid.text : "none");
    }
    return CKPT_OK;
}

ckpt_status graph_add_layer(graph *model, const node *layer, const layer_options *options,
                            ckpt_error *err)
{
    static const layer_options defaults = {0};
    options = options ? options : &defaults;
    const op *type = layer->op;
    int most = type->input_count + type->optional_inputs;
    if (layer->input_count < type->input_count || layer->input_count > most)
        return ckpt_fail(
            err, CKPT_INVALID, "%s takes %d%s input%s, not %d; list them in \"inputs\"", type->name,
            type->input_count, type->optional_inputs ? phrase_of(" to %d", most).text : "",
            most == 1 ? "" : "s", layer->input_count);
    node call = *layer;
    op_parameter owned[MAX_NODE_INPUTS] = {0};
    int count = type->parameters ? type->parameters(owned, &layer->settings) : 0;
    TRY(check_options(options, owned, count, err));
    while (count && call.input_count < most)
        call.inputs[call.input_count++] = NO_NODE;
    for (int i = 0; i < count; i++) {
        int *input = &call.inputs[call.input_count++];
        *input = NO_NODE;
        if (owned[i].name)
            TRY(add_owned(input, model, layer->name, &owned[i], options, err));
    }
    return graph_add_op(model, &call, err);
}

ckpt_status graph_add_loss(graph *model, int loss, ckpt_error *err)
{
    if (model->loss_count == MAX_LOSSES)
        return ckpt_fail(err, CKPT_INVALID, "has over %d losses; add some together", MAX_LOSSES);
    model->losses[model->loss_count++] = loss;
    return CKPT_OK;
}

void graph_free(graph *model)
{
    tdestroy(model->names, free);
    for (int i = 0; i < model->count; i++) {
        free(model->nodes[i].name);
        free((void *)model->nodes[i].start.values);
    }
    free(model->nodes);
}

static float initial_value(const initialiser *start, uint64_t key, uint64_t index)
{
    switch (start->kind) {
    case INIT_UNIFORM:
        return start->centre + (2 * random_uniform(key, index) - 1) * start->spread;
    case INIT_NORMAL:
        return start->centre + random_normal(key, index) * start->spread;
    case INIT_VALUES:
        return start->values[index];
    default:
        return start->centre;
    }
}

void node_initial_values(float *out, const node *stored, uint64_t key)
{
    int64_t count = shape_count(&stored->shape);
    for (int64_t i = 0; i < count; i++)
        out[i] = initial_value(&stored->start, key, (uint64_t)i);
    if (stored->start.zeroed_row) {
        int64_t width = count / stored->shape.sizes[0];
        memset(out + (stored->start.zeroed_row - 1) * width, 0, (size_t)width * sizeof *out);
    }
}

initialiser initialiser_for_fan_in(int64_t fan_in)
{
    return (initialiser){.kind = INIT_UNIFORM, .spread = (float)(1 / sqrt((double)fan_in))};
}
