/* Scores the model on held-out data at regular steps and at the end. Stopping a run early adds no
 * validation, so its log and state stay those of an unbroken one. */
#include "config/model.h"
#include "hooks/hook.h"
#include "metrics/metric.h"

#include <stdlib.h>

typedef struct {
    const metric_type *type;
    int nodes[MAX_NODE_INPUTS];
    void *copies[METRIC_INPUTS];
    tally total;
} metric;

typedef struct {
    int64_t every;
    feed source;
    metric metrics[MAX_SCORES - 1]; /* the loss is the first score */
    size_t metric_count;
} validator;

static const setting table[] = {{"every", SETTING_INT, {1000, 0}, 1, LARGEST_COUNT}, {0}};

static const char *metric_name(size_t index)
{
    return all_metrics[index] ? all_metrics[index]->name : NULL;
}

static void inputs_of(tensor inputs[METRIC_INPUTS], const metric *each, const program *code)
{
    for (int i = 0; i < METRIC_INPUTS; i++)
        inputs[i] = code->nodes[each->nodes[i]].value;
}

static ckpt_status add_metric(validator *self, trainer *run, const section *in, ckpt_error *err)
{
    size_t index;
    TRY(section_read(NULL, in, NULL, KEYS("type", "inputs"), err));
    TRY(section_choose(&index, in, "type", metric_name, err));
    for (size_t i = 0; i < self->metric_count; i++)
        if (self->metrics[i].type == all_metrics[index] || i + 1 == COUNT_OF(self->metrics))
            return section_fail(in, NULL, err, "repeats a metric or is one too many; remove it");
    metric *added = &self->metrics[self->metric_count++];
    added->type = all_metrics[index];
    run->validation.names[run->validation.count++] = added->type->name;

    int count = 0;
    TRY(model_read_inputs(added->nodes, &count, &run->graph, in, err));
    /* Largest batch last, so that `inputs` ends up with the sizes that the copies need. */
    tensor inputs[METRIC_INPUTS] = {0};
    for (size_t v = self->source.variant_count; v-- > 0;) {
        program *code = self->source.variants[v].program;
        inputs_of(inputs, added, code);
        if (count != METRIC_INPUTS || !added->type->accepts(inputs))
            return section_fail(in, "inputs", err, "must name %s", added->type->expects);
        for (int i = 0; i < METRIC_INPUTS; i++)
            program_expose(code, &inputs[i]);
    }
    for (int i = 0; i < METRIC_INPUTS; i++) {
        added->copies[i] = malloc(tensor_size(&inputs[i]));
        if (!added->copies[i])
            return fail_memory(err);
    }
    return CKPT_OK;
}

static ckpt_status create(void *state, trainer *run, const section *config, ckpt_error *err)
{
    validator *self = state;
    settings values;
    section metrics, each;
    TRY(section_read(&values, config, table, KEYS("files", "metrics"), err));
    TRY(section_list(&metrics, config, "metrics", SECTION_IMPLIED, err));
    self->every = (int64_t)values.at[0].value;
    TRY(dataset_configure_like(&self->source.data, &run->training.data, config, err));
    phrase place = phrase_of("%s: validation", config->file);
    TRY(feed_open(&self->source, &run->machine, &run->weights, place.text, err));
    run->validation.names[run->validation.count++] = "loss";
    int index = 0;
    for (cJSON *item = metrics.json->child; item; item = item->next) {
        TRY(section_item(&each, &metrics, item, index++, err));
        TRY(add_metric(self, run, &each, err));
    }
    return CKPT_OK;
}

static void destroy(void *state)
{
    validator *self = state;
    for (size_t m = 0; m < self->metric_count; m++)
        for (int i = 0; i < METRIC_INPUTS; i++)
            free(self->metrics[m].copies[i]);
    feed_close(&self->source);
}

static ckpt_status measure(metric *each, machine *on, const program *code, ckpt_error *err)
{
    tensor inputs[METRIC_INPUTS];
    inputs_of(inputs, each, code);
    for (int i = 0; i < METRIC_INPUTS; i++)
        TRY(machine_read(each->copies[i], on, code, &inputs[i], err));
    each->type->add(&each->total, inputs, each->copies);
    return CKPT_OK;
}

static ckpt_status evaluate(double values[MAX_SCORES], validator *self, machine *on,
                            int64_t batches, ckpt_error *err)
{
    tally loss = {0};
    for (size_t m = 0; m < self->metric_count; m++)
        self->metrics[m].total = (tally){0};
    for (int64_t number = 0; number < batches; number++) {
        batch_result batch;
        TRY(feed_run(&batch, &self->source, on, number, err));
        loss.sum += (double)batch.loss * (double)batch.rows;
        loss.count += (double)batch.rows;
        for (size_t m = 0; m < self->metric_count; m++)
            TRY(measure(&self->metrics[m], on, batch.program, err));
    }
    values[0] = loss.sum / loss.count;
    for (size_t m = 0; m < self->metric_count; m++)
        values[m + 1] = self->metrics[m].type->result(&self->metrics[m].total);
    return CKPT_OK;
}

static ckpt_status rehearse(void *self, trainer *run, ckpt_error *err)
{
    double ignored[MAX_SCORES];
    return evaluate(ignored, self, &run->machine, 1, err);
}

static ckpt_status after_step(void *state, trainer *run, ckpt_error *err)
{
    validator *self = state;
    scores *results = &run->validation;
    if (run->step % self->every != 0 && run->step != run->steps)
        return CKPT_OK;
    TRY(evaluate(results->values, self, &run->machine, dataset_batches(&self->source.data), err));
    results->step = run->step;
    run->options.observer.validated(run->options.observer.context, results);
    cJSON *json = cJSON_CreateObject();
    scores_to_json(json, results);
    ckpt_status status = log_event(&run->folder, run->step, "validation", json, err);
    cJSON_Delete(json);
    return status;
}

static void save(ckpt_value *map, ckpt_doc *doc, const void *self, const trainer *run)
{
    (void)self;
    const scores *results = &run->validation;
    if (results->step == NO_STEP)
        return;
    ckpt_value_set(doc, map, "step", ckpt_int_new(doc, results->step));
    for (size_t i = 0; i < results->count; i++)
        ckpt_value_set(doc, map, results->names[i], ckpt_float_new(doc, results->values[i]));
}

static void load(void *self, trainer *run, const ckpt_value *map)
{
    (void)self;
    scores *results = &run->validation;
    bool whole = ckpt_value_int(&results->step, ckpt_value_get(map, "step"));
    for (size_t i = 0; i < results->count; i++)
        whole &= ckpt_value_float(&results->values[i], ckpt_value_get(map, results->names[i]));
    if (!whole)
        results->step = NO_STEP;
}

const hook_type hook_validation = {
    .name = "validation",
    .need = SECTION_OPTIONAL,
    .size = sizeof(validator),
    .create = create,
    .destroy = destroy,
    .rehearse = rehearse,
    .after_step = after_step,
    .version = 1,
    .save = save,
    .load = load,
};
