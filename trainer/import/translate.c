/* Makes one graph from an archive: chooses the outputs, translates the steps that they need into a
 * draft, and keeps the part of it that is used. */
#include "import/importer.h"
#include "ops/table.h"

#include <stdlib.h>
#include <string.h>

ckpt_status import_share(graph *out, const importer *self, ckpt_error *err)
{
    for (const node *each = self->model->nodes; out->count < self->shared_count; each++)
        TRY(each->kind == NODE_INPUT   ? graph_add_input(out, each->name, err)
            : each->kind == NODE_ALIAS ? graph_add_alias(out, each->name, each->inputs[0], err)
                                       : graph_add_stored(out, each, err));
    return CKPT_OK;
}

/* ---- Outputs --------------------------------------------------------------------------------- */

static bool is_one_float(const ckpt_port *port)
{
    const ckpt_graph_value *value = port_tensor(port);
    bool fits = value && dtype_is_float(value->dtype);
    for (int i = 0; fits && i < value->rank; i++)
        fits = value->sizes[i].example == 1 && !value->sizes[i].expression;
    return fits;
}

static phrase list_outputs(const ckpt_exported *model)
{
    phrase names = {""};
    for (size_t i = 0; i < model->output_count; i++)
        if (is_one_float(&model->outputs[i]))
            phrase_list(&names, model->outputs[i].name);
    return names;
}

static bool may_be_loss(const flow *steps, const ckpt_port *port)
{
    const slot *made = is_one_float(port) ? flow_slot(steps, port->argument.value) : NULL;
    return made && !made->detached && steps->slots[made->base].differentiable;
}

/* Whether the first output is computed from all others that may be the loss. If so, the flow is
 * left as `need_outputs` wants it anyway. */
static bool leads_with_total(flow *steps)
{
    const ckpt_exported *model = steps->source->model;
    if (!may_be_loss(steps, model->outputs))
        return false;
    flow_need(steps, &model->outputs->argument);
    flow_find_live(steps);
    bool total = true;
    for (const ckpt_port *port = model->outputs; port < model->outputs + model->output_count;
         port++)
        total &= !may_be_loss(steps, port) || flow_slot(steps, port->argument.value)->needed;
    for (size_t i = 0; i < model->value_count; i++)
        steps->slots[i].readers = 0;
    return total;
}

/* The output called "loss"; else the only number that has a gradient, or a total before its terms.
 */
static ckpt_status choose_loss(importer *self, flow *steps, ckpt_error *err)
{
    const ckpt_exported *model = steps->source->model;
    size_t candidates = 0;
    self->loss_count = 1;
    for (const ckpt_port *port = model->outputs; port < model->outputs + model->output_count;
         port++) {
        bool named = is_one_float(port) && strcmp(port->name, "loss") == 0;
        if (!named && !may_be_loss(steps, port))
            continue;
        self->losses[0] = port->name;
        if (named)
            return CKPT_OK;
        candidates++;
    }
    if (candidates == 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: no output is one number that depends on its parameters; export a "
                         "module whose forward takes the targets too, and returns the loss",
                         steps->source->path);
    if (candidates > 1 && leads_with_total(steps))
        self->losses[0] = model->outputs->name;
    else if (candidates > 1)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: any of its outputs %s could be the loss; name it, as in \"model\": "
                         "{\"file\": ..., \"losses\": [\"%s\"]}",
                         steps->source->path, list_outputs(model).text, self->losses[0]);
    return CKPT_OK;
}

static const ckpt_port *find_loss(const ckpt_exported *model, const char *name)
{
    for (size_t i = 0; i < model->output_count; i++)
        if (is_one_float(&model->outputs[i]) && strcmp(model->outputs[i].name, name) == 0)
            return &model->outputs[i];
    return NULL;
}

static bool mentions(const cJSON *json, const char *name)
{
    bool found = cJSON_IsString(json) && strcmp(json->valuestring, name) == 0;
    for (const cJSON *item = json ? json->child : NULL; item && !found; item = item->next)
        found = mentions(item, name);
    return found;
}

/* Only outputs that the config asks for are computed, so the others may use any op. */
static bool is_shown(const translation *self, const ckpt_port *port)
{
    return port_tensor(port) && mentions(self->owner->validation, port->name);
}

static ckpt_status need_outputs(translation *self, ckpt_error *err)
{
    const ckpt_exported *model = self->flow.source->model;
    for (int i = 0; i < self->owner->loss_count; i++) {
        const ckpt_port *loss = find_loss(model, self->owner->losses[i]);
        if (!loss)
            return ckpt_fail(err, CKPT_INVALID,
                             "%s: has no output \"%s\" of one number; model.losses may name: %s",
                             self->flow.source->path, self->owner->losses[i],
                             list_outputs(model).text);
        flow_need(&self->flow, &loss->argument);
    }
    for (const ckpt_port *port = model->outputs; port < model->outputs + model->output_count;
         port++)
        if (port->kind != CKPT_PORT_USER || is_shown(self, port))
            flow_need(&self->flow, &port->argument);
    flow_find_live(&self->flow);
    return CKPT_OK;
}

static ckpt_status name_output(translation *self, const char *name, int value, ckpt_error *err)
{
    const node same = {
        .name = (char *)name, .op = &op_identity, .inputs = {value}, .input_count = 1};
    if (graph_add_op(&self->draft, &same, err) != CKPT_OK)
        return fail_within(err, "%s: its outputs", self->flow.source->path);
    return CKPT_OK;
}

static ckpt_status add_outputs(translation *self, ckpt_error *err)
{
    static const ckpt_graph_node end = {.target = "return", .module = "", .source = ""};
    const ckpt_exported *model = self->flow.source->model;
    aten_call call = {self, &(flow_step){.node = &end}};
    int losses[MAX_LOSSES], count = self->owner->loss_count;
    for (int i = 0; i < count; i++) {
        const ckpt_port *port = find_loss(model, self->owner->losses[i]);
        aten_tensor loss = translation_read(&call, port->argument.value);
        losses[i] = loss.shape.rank == 0 ? loss.node
                                         : aten_emit(&call, &op_reshape, ATEN_INPUTS(loss.node),
                                                     ATEN_SETTINGS({"shape", .list = &(shape){0}}));
        if (i == 0)
            losses[i] = translation_store(&call, losses[i]);
    }
    for (int i = 0; i < count && !call.failed; i++) {
        TRY(name_output(self, self->owner->losses[i], losses[i], err));
        TRY(graph_add_loss(&self->draft, self->draft.count - 1, err));
    }
    for (const ckpt_port *port = model->outputs; port < model->outputs + model->output_count;
         port++) {
        bool wanted = is_shown(self, port) && graph_find(&self->draft, port->name) == NO_NODE;
        const ckpt_graph_value *shown = port->argument.value;
        if (wanted && !sizes_of(&(shape){0}, shown->sizes, shown->rank, self->flow.fed_sizes))
            aten_refuse(&call, "the shape of %s depends on the values of a tensor", port->name);
        int value = wanted ? translation_read(&call, port->argument.value).node : NO_NODE;
        if (value != NO_NODE)
            TRY(name_output(self, port->name, value, err));
    }
    return CKPT_OK;
}

/* ---- From the draft to the graph ------------------------------------------------------------- */

/* Only outputs have names of their own. `places` gets each node's new number, or NO_NODE. */
static ckpt_status copy_used(graph *out, int *places, const translation *self, ckpt_error *err)
{
    const graph *draft = &self->draft;
    const int shared = self->owner->shared_count;
    for (int i = 0; i < draft->count; i++)
        places[i] = i < shared || *draft->nodes[i].name != '#' ? i : NO_NODE;
    for (int i = draft->count - 1; i >= shared; i--)
        for (int n = 0; places[i] != NO_NODE && n < draft->nodes[i].input_count; n++)
            if (draft->nodes[i].inputs[n] != NO_NODE)
                places[draft->nodes[i].inputs[n]] = draft->nodes[i].inputs[n];
    for (int i = 0; i < draft->loss_count; i++)
        if (places[draft->losses[i]] == NO_NODE)
            return ckpt_fail(err, CKPT_INVALID, "a loss's name starts with #; rename it");
    for (int i = shared; i < draft->count; i++) {
        if (places[i] == NO_NODE)
            continue;
        node kept = draft->nodes[i];
        for (int n = 0; n < kept.input_count; n++)
            kept.inputs[n] = kept.inputs[n] == NO_NODE ? NO_NODE : places[kept.inputs[n]];
        places[i] = out->count;
        TRY(kept.kind == NODE_OP ? graph_add_op(out, &kept, err)
                                 : graph_add_stored(out, &kept, err));
    }
    for (int i = 0; i < draft->loss_count; i++)
        TRY(graph_add_loss(out, places[draft->losses[i]], err));
    return CKPT_OK;
}

/* The archive knows what JSON models leave to a trial: whether a loss's targets are chances. */
static void type_inputs(graph *out, const archive *source)
{
    for (size_t i = 0; i < source->model->input_count; i++) {
        const ckpt_graph_value *value = port_tensor(&source->model->inputs[i]);
        if (value && source->nodes[i] != NO_NODE && dtype_is_float(value->dtype))
            out->nodes[source->nodes[i]].holds_indices = false;
    }
}

/* Lowers the graph once, and holds each shape against the one that PyTorch recorded. */
static ckpt_status check_shapes(program *code, const int *places, const translation *self,
                                ckpt_error *err)
{
    const graph *model = code->graph;
    for (int i = 0; i < model->count; i++) {
        const node *each = &model->nodes[i];
        bool fed = each->kind == NODE_INPUT && i < self->shape_count && self->shapes[i].rank >= 0;
        if (fed || (each->kind != NODE_INPUT && each->kind != NODE_OP))
            code->nodes[i].value =
                program_tensor(code, each->holds_indices ? ELEMENT_INDEX : ELEMENT_FLOAT,
                               fed ? self->shapes[i] : each->shape);
    }
    TRY(program_forward(code, err));
    for (int i = 0; i < self->shape_count; i++) {
        const shape *got = places[i] == NO_NODE ? NULL : &code->nodes[places[i]].value.shape;
        if (got && self->shapes[i].rank >= 0 && !shape_equal(got, &self->shapes[i]))
            return ckpt_fail(
                err, CKPT_UNSUPPORTED,
                "%s has shape %s, where PyTorch recorded %s; export it again, or write "
                "that part with other ops",
                self->draft.nodes[i].name, shape_phrase(got).text,
                shape_phrase(&self->shapes[i]).text);
    }
    return code->exhausted ? fail_memory(err) : CKPT_OK;
}

static ckpt_status finish(graph *out, const translation *self, ckpt_error *err)
{
    int *places = calloc((size_t)self->draft.count, sizeof *places);
    ckpt_status status = places ? copy_used(out, places, self, err) : fail_memory(err);
    type_inputs(out, self->flow.source);
    program *code = status == CKPT_OK ? program_new(out) : NULL;
    if (status == CKPT_OK)
        status = code ? check_shapes(code, places, self, err) : fail_memory(err);
    if (code)
        program_free(code);
    free(places);
    return status == CKPT_OK ? status : fail_within(err, "%s", self->flow.source->path);
}

static ckpt_status write_draft(translation *self, ckpt_error *err)
{
    TRY(import_share(&self->draft, self->owner, err));
    self->stand_in = self->draft.count;
    TRY(graph_add_input(&self->draft, "#unknown", err));
    TRY(need_outputs(self, err));
    translation_run(self);
    if (self->failure.status == CKPT_OK)
        TRY(add_outputs(self, err));
    if (self->failure.status != CKPT_OK) {
        *err = self->failure;
        return err->status;
    }
    TRY(refusals_report(self, err));
    return self->unfed ? archive_fail_unfed(self->flow.source, &self->draft, self->unfed, err)
                       : CKPT_OK;
}

ckpt_status import_translate(graph *out, importer *self, const archive *source,
                             const symbols *sizes, bool warns, ckpt_error *err)
{
    translation work = {.owner = self, .refusals = calloc(MAX_REFUSALS, sizeof *work.refusals)};
    ckpt_status status =
        work.refusals ? flow_open(&work.flow, source, self->model, sizes, err) : fail_memory(err);
    if (status == CKPT_OK && self->loss_count == 0)
        status = choose_loss(self, &work.flow, err);
    if (status == CKPT_OK)
        status = write_draft(&work, err);
    if (status == CKPT_OK)
        status = finish(out, &work, err);
    if (status == CKPT_OK && warns)
        warn_of_export(&work);
    flow_free(&work.flow);
    graph_free(&work.draft);
    free(work.shapes);
    free(work.refusals);
    return status;
}
