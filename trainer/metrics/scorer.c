/* Builds the programs that validate a model, and totals what they give. */
#include "base/hint.h"
#include "data/table.h"
#include "import/import.h"
#include "metrics/predictor.h"
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

static const setting table[] = {{"every", SETTING_INT, {1000, 0}, 1, LARGEST_COUNT}, {0}};

static const char *metric_name(size_t index)
{
    return all_metrics[index] ? all_metrics[index]->name : NULL;
}

static const char *weights_name(size_t index)
{
    return index == 0 ? "raw" : index == 1 ? "ema" : NULL;
}

static ckpt_status add_probe(probe **out, scorer *self, const graph *model, int index,
                             ckpt_error *err)
{
    if (model->nodes[index].kind == NODE_INPUT)
        TRY(dataset_use(&self->source.data, model->nodes[index].name, err));
    *out = &self->probes[self->probe_count++];
    (*out)->node = index;
    return CKPT_OK;
}

static ckpt_status read_metric(scorer *self, const graph *model, const section *in, ckpt_error *err)
{
    size_t index;
    TRY(section_choose(&index, in, "type", metric_name, err));
    for (size_t i = 0; i < self->metric_count; i++)
        if (self->metrics[i].type == all_metrics[index])
            return section_fail(in, NULL, err, "repeats a metric; remove it");
    probe **probes = self->metric_probes[self->metric_count];
    metric *added = &self->metrics[self->metric_count++];
    added->type = all_metrics[index];
    TRY(section_read(&added->settings, in, added->type->settings, KEYS("type", "inputs"), err));
    int nodes[MAX_NODE_INPUTS], count = 0;
    TRY(model_read_inputs(nodes, &count, model, in, err));
    if (count != added->type->input_count)
        return section_fail(in, "inputs", err, "must name %s", added->type->expects);
    for (int i = 0; i < count; i++)
        TRY(add_probe(&probes[i], self, model, nodes[i], err));
    return CKPT_OK;
}

static ckpt_status read_metrics(scorer *self, const graph *model, const section *config,
                                ckpt_error *err)
{
    section metrics, each;
    TRY(section_list(&metrics, config, "metrics", SECTION_IMPLIED, err));
    int index = 0;
    for (cJSON *item = metrics.json->child; item; item = item->next) {
        TRY(section_item(&each, &metrics, item, index++, err));
        TRY(read_metric(self, model, &each, err));
    }
    return CKPT_OK;
}

/* The names are checked while training too, so that a typo does not wait for the run's end. */
static ckpt_status read_pictured(scorer *self, const graph *model, const section *config,
                                 bool predicts, ckpt_error *err)
{
    section names;
    TRY(section_list(&names, config, "images", SECTION_OPTIONAL, err));
    for (const cJSON *item = names.json ? names.json->child : NULL; item; item = item->next) {
        if (!cJSON_IsString(item) || cJSON_GetArraySize(names.json) > MAX_PICTURED)
            return section_fail(&names, NULL, err, "must be at most %d names", MAX_PICTURED);
        int found = graph_find(model, item->valuestring);
        name_hint hint = {.given = item->valuestring};
        for (int i = 0; found == NO_NODE && i < model->count; i++)
            if (model->nodes[i].kind == NODE_OP || model->nodes[i].kind == NODE_INPUT)
                name_hint_offer(&hint, model->nodes[i].name);
        if (found == NO_NODE)
            return section_fail(&names, NULL, err, "\"%s\" is unknown; %s", item->valuestring,
                                name_hint_advice(&hint));
        if (predicts)
            TRY(add_probe(&self->pictured[self->pictured_count++], self, model, found, err));
    }
    return CKPT_OK;
}

static ckpt_status read_section(scorer *self, trainer *run, const section *config, ckpt_error *err)
{
    settings values;
    size_t choice = 0;
    TRY(section_read(&values, config, table, SOURCE_KEYS_AND("metrics", "weights", "images"), err));
    self->every = (int64_t)values.at[0].value;
    if (section_get(config, "weights"))
        TRY(section_choose(&choice, config, "weights", weights_name, err));
    self->averaged = choice == 1;
    if (self->averaged && !run->weights.averaged && !run->options.evaluate_only)
        return section_fail(config, "weights", err,
                            "is \"ema\" but there is none; add \"ema\": {}");
    TRY(dataset_configure_like(&self->source.data, &run->training.data, config, err));
    TRY(read_metrics(self, &run->graph, config, err));
    return read_pictured(self, &run->graph, config, run->options.evaluate_only, err);
}

static ckpt_status find_backdrop(scorer *self, const graph *model, ckpt_error *err)
{
    for (size_t i = 0; i < self->source.layout.column_count; i++) {
        const data_array *array = self->source.layout.columns[i].array;
        const shape *of = &array->sample;
        if (of->rank == 3 ? of->sizes[0] == 1 || of->sizes[0] == 3 : of->rank == 2 && array->image)
            return add_probe(&self->backdrop, self, model, graph_find(model, array->name), err);
    }
    return CKPT_OK;
}

static ckpt_status build_program(scorer *self, trainer *run, size_t size, ckpt_error *err)
{
    const graph *model;
    TRY(feed_model(&model, &self->source, self->source.rows[size], err));
    TRY(machine_add_program(&self->programs[size], self->machine, model, err));
    program *code = self->programs[size];
    /* To evaluate a file's EMA, it is loaded in place of the weights. */
    weights_bind(&run->weights, code, self->averaged && !run->options.evaluate_only);
    TRY(feed_bind(&self->source, code, self->source.rows[size], err));
    if (program_forward(code, err) != CKPT_OK)
        return fail_within(err, "%s: validation", run->config.file);
    for (probe *each = self->probes; each < self->probes + self->probe_count; each++) {
        const graph *last = size ? self->programs[size - 1]->graph : &run->graph;
        const char *name = last->nodes[each->node].name;
        each->nodes[size] = model == last ? each->node : graph_find(model, name);
        if (each->nodes[size] == NO_NODE)
            return ckpt_fail(err, CKPT_MISMATCH,
                             "%s: model.eval_file has no output \"%s\"; export it like model.file",
                             run->config.file, name);
        each->outputs[size] = program_output(code, each->nodes[size]);
    }
    return CKPT_OK;
}

/* Gives the probes, and the metrics that read them, the shapes of one batch size. */
static void switch_size(scorer *self, size_t size)
{
    for (size_t i = 0; i < self->probe_count; i++) {
        probe *each = &self->probes[i];
        each->node = each->nodes[size];
        each->current.shape = each->outputs[size].shape;
        each->current.indices = each->outputs[size].type == ELEMENT_INDEX;
    }
    for (size_t m = 0; m < self->metric_count; m++)
        for (int i = 0; i < self->metrics[m].type->input_count; i++) {
            self->metrics[m].inputs[i] = self->metric_probes[m][i]->current;
            self->metrics[m].nodes[i] = self->metric_probes[m][i]->node;
        }
}

static ckpt_status check_shapes(scorer *self, size_t size, const section *config, ckpt_error *err)
{
    switch_size(self, size);
    for (size_t m = 0; m < self->metric_count; m++) {
        const metric *each = &self->metrics[m];
        phrase shapes = {""};
        for (int i = 0; i < each->type->input_count; i++)
            phrase_list(&shapes, shape_phrase(&each->inputs[i].shape).text);
        if (!each->type->accepts(each->inputs))
            return section_fail(config, phrase_of("metrics.%zu.inputs", m).text, err,
                                "must name %s; their shapes are %s", each->type->expects,
                                shapes.text);
    }
    for (size_t i = 0; i < self->pictured_count; i++)
        if (!operand_is_image(&self->pictured[i]->current, self->programs[size]->share.rows))
            return section_fail(config, phrase_of("images.%zu", i).text, err,
                                "has shape %s; name a layer of [batch, 1 or 3, height, width]",
                                shape_phrase(&self->pictured[i]->current.shape).text);
    return CKPT_OK;
}

static void add_score(scores *results, const char *name, bool lower_is_better)
{
    results->names[results->count] = name;
    results->lower_is_better[results->count++] = lower_is_better;
}

/* The first loss is "loss". Of several, each also appears under its own name, while room lasts. */
static void name_scores(scores *results, scorer *self, const graph *model)
{
    size_t room = MAX_SCORES - 1 - self->metric_count, losses = (size_t)model->loss_count;
    self->loss_count = losses == 1 ? 0 : losses < room ? losses : room;
    results->count = 0;
    add_score(results, "loss", true);
    for (size_t m = 0; m < self->metric_count; m++)
        add_score(results, self->metrics[m].type->name, self->metrics[m].type->lower_is_better);
    for (size_t i = 0; i < self->loss_count; i++) {
        self->loss_names[i] = phrase_of("loss/%s", model->nodes[model->losses[i]].name);
        add_score(results, self->loss_names[i].text, true);
    }
}

ckpt_status scorer_open(scorer *self, scores *results, trainer *run, const section *config,
                        ckpt_error *err)
{
    self->machine = &run->machine;
    self->seed = run->seed;
    self->source.team = run->options.team;
    TRY(read_section(self, run, config, err));
    TRY(feed_open(&self->source, &run->graph, err));
    if (run->options.evaluate_only)
        TRY(find_backdrop(self, &run->graph, err));
    for (size_t size = 0; size < self->source.size_count; size++) {
        TRY(build_program(self, run, size, err));
        TRY(check_shapes(self, size, config, err));
    }
    for (size_t i = 0; i < self->probe_count; i++) {
        /* The last batch is the larger if the ranks share only the others. */
        const size_t first = tensor_size(&self->probes[i].outputs[0]);
        const size_t last = tensor_size(&self->probes[i].outputs[1]);
        self->probes[i].current.values = malloc(first > last ? first : last);
        if (!self->probes[i].current.values)
            return fail_memory(err);
    }
    name_scores(results, self, &run->graph);
    import_tell_dropped(&run->graph, &self->source.data);
    return feed_start(&self->source, err);
}

void scorer_close(scorer *self)
{
    for (size_t i = 0; i < self->probe_count; i++)
        free(self->probes[i].current.values);
    feed_close(&self->source);
}

static void indices_to_floats(const operand *read, const lowered *known)
{
    for (int64_t i = 0, count = shape_count(&read->shape); i < count; i++) {
        int32_t index;
        memcpy(&index, &read->values[i], sizeof index);
        read->values[i] = known->ignores_index && index == known->ignored_index ? -1 : (float)index;
    }
}

ckpt_status scorer_run_with(scorer *self, const program *code, const tensor *input,
                            const void *values, ckpt_error *err)
{
    size_t size = code != self->programs[0];
    TRY(feed_send(&self->source, self->machine, code, err));
    if (input)
        TRY(machine_write(self->machine, code, input, values, err));
    TRY(machine_run(self->machine, code, err));
    switch_size(self, size);
    for (size_t i = 0; i < self->probe_count; i++) {
        const probe *each = &self->probes[i];
        TRY(machine_read(each->current.values, self->machine, code, &each->outputs[size], err));
        if (each->current.indices)
            indices_to_floats(&each->current, &code->nodes[each->node]);
    }
    return CKPT_OK;
}

/* A batch whose labels are all ignored has no loss, though its mean is NaN. */
static bool is_all_ignored(const scorer *self, const program *code)
{
    const int64_t rows = code->share.rows;
    const batch_layout *plan = &self->source.layout;
    for (size_t i = 0; i < plan->column_count; i++) {
        const batch_column *column = &plan->columns[i];
        const lowered *known = &code->nodes[graph_find(code->graph, column->array->name)];
        const int32_t *labels = (const void *)(self->source.block + column->offset);
        bool ignored = column->type == ELEMENT_INDEX && known->ignores_index;
        for (int64_t n = 0; ignored && n < rows * shape_count(&column->array->sample); n++)
            ignored = labels[n] == known->ignored_index;
        if (ignored)
            return true;
    }
    return false;
}

static ckpt_status score_batch(tally losses[MAX_LOSSES], scorer *self, int64_t batch,
                               predictor *out, ckpt_error *err)
{
    int64_t rows;
    TRY(feed_fetch(&rows, &self->source, batch, err));
    const program *code = self->programs[rows != self->source.rows[0]];
    /* The same noise in every validation, and other noise than any step's. */
    TRY(machine_seed(self->machine, self->seed, ~(uint64_t)batch, err));
    TRY(scorer_run_with(self, code, NULL, NULL, err));
    bool counts = !is_all_ignored(self, code);
    TRY(team_vote(&counts, self->source.team, CKPT_OK, err));
    if (code->share.rows == rows && !team_leads(self->source.team))
        return CKPT_OK; /* every rank has all of a small batch, and one counts it */
    const double own_rows = (double)code->share.rows;
    for (int i = 0; i < code->graph->loss_count; i++) {
        float loss;
        const tensor *value = &code->nodes[code->graph->losses[i]].value;
        TRY(machine_read(&loss, self->machine, code, value, err));
        if (counts || !isnan(loss)) {
            losses[i].sum += (double)loss * own_rows;
            losses[i].count += own_rows;
        }
    }
    if (out)
        TRY(predictor_show(out, self, code, batch, err));
    for (size_t m = 0; m < self->metric_count; m++) {
        metric *each = &self->metrics[m];
        each->type->add(&each->total, each->inputs, &each->settings);
    }
    return CKPT_OK;
}

static ckpt_status add_up_ranks(tally *total, const scorer *self, ckpt_error *err)
{
    double parts[] = {total->sum, total->count};
    TRY(team_sum(parts, COUNT_OF(parts), self->source.team, err));
    *total = (tally){parts[0], parts[1]};
    return CKPT_OK;
}

ckpt_status scorer_run(double values[MAX_SCORES], scorer *self, int64_t batches, predictor *out,
                       ckpt_error *err)
{
    tally losses[MAX_LOSSES] = {{0}};
    for (size_t m = 0; m < self->metric_count; m++)
        self->metrics[m].total = (tally){0};
    for (int64_t batch = 0; batch < batches; batch++)
        TRY(score_batch(losses, self, batch, out, err));
    for (int i = 0; i < self->programs[0]->graph->loss_count; i++)
        TRY(add_up_ranks(&losses[i], self, err));
    for (size_t m = 0; m < self->metric_count; m++)
        TRY(add_up_ranks(&self->metrics[m].total, self, err));
    *values++ = tally_mean(&losses[0], 0);
    for (size_t m = 0; m < self->metric_count; m++)
        *values++ = self->metrics[m].type->result(&self->metrics[m].total);
    for (size_t i = 0; i < self->loss_count; i++)
        *values++ = tally_mean(&losses[i], 0);
    return CKPT_OK;
}
