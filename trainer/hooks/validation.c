/* Scores the model on held-out data at regular steps and at the end. Stopping a run early adds no
 * validation, so its log and state stay those of an unbroken one. */
#include "hooks/table.h"
#include "metrics/scorer.h"
#include "run/checkpoint.h"

#include <inttypes.h>

#define DATA_KEY "data_checksum"

static ckpt_status create(void *self, trainer *run, const section *config, ckpt_error *err)
{
    return scorer_open(self, &run->validation, run, config, err);
}

static void destroy(void *self)
{
    scorer_close(self);
}

static ckpt_status rehearse(void *self, trainer *run, ckpt_error *err)
{
    (void)run;
    double ignored[MAX_SCORES];
    return scorer_run(ignored, self, 1, NULL, err);
}

static bool is_due(const void *state, const trainer *run, int64_t step)
{
    const scorer *self = state;
    return step % self->every == 0 || step == run->steps;
}

static ckpt_status after_step(void *state, trainer *run, ckpt_error *err)
{
    scorer *self = state;
    scores *results = &run->validation;
    if (!is_due(self, run, run->step))
        return CKPT_OK;
    TRY(scorer_run(results->values, self, dataset_batches(&self->source.data), NULL, err));
    results->step = run->step;
    if (!team_leads(run->options.team))
        return CKPT_OK;
    run->options.observer.validated(run->options.observer.context, results);
    cJSON *json = scores_to_json(cJSON_CreateObject(), results);
    ckpt_status status = log_event(&run->folder, run->step, "validation", json, err);
    cJSON_Delete(json);
    return status;
}

static const dataset *data_of(const void *self)
{
    return &((const scorer *)self)->source.data;
}

/* One number for all the arrays, so that the hook's state stays flat. */
static int64_t data_checksum(const scorer *self)
{
    const dataset *set = &self->source.data;
    uint32_t sum = 0;
    for (size_t i = 0; i < set->array_count; i++)
        sum += set->arrays[i].used ? set->arrays[i].checksum : 0;
    return sum;
}

static ckpt_status save(ckpt_value *map, ckpt_doc *doc, void *self, const trainer *run,
                        ckpt_error *err)
{
    (void)err;
    const scores *results = &run->validation;
    if (results->step == NO_STEP)
        return CKPT_OK;
    ckpt_value_set(doc, map, DATA_KEY, ckpt_int_new(doc, data_checksum(self)));
    ckpt_value_set(doc, map, "step", ckpt_int_new(doc, results->step));
    for (size_t i = 0; i < results->count; i++)
        ckpt_value_set(doc, map, results->names[i], ckpt_float_new(doc, results->values[i]));
    return CKPT_OK;
}

static ckpt_status load(void *self, trainer *run, const ckpt_value *map, ckpt_error *err)
{
    scores *results = &run->validation;
    int64_t before, now = data_checksum(self);
    if (ckpt_value_int(&before, ckpt_value_get(map, DATA_KEY)) && before != now) {
        results->step = NO_STEP;
        return config_record_change(run, VALIDATION_DATA_CHANGE,
                                    phrase_of("%08" PRIx64, before).text,
                                    phrase_of("%08" PRIx64, now).text, err);
    }
    bool whole = ckpt_value_int(&results->step, ckpt_value_get(map, "step"));
    for (size_t i = 0; i < results->count; i++)
        whole &= ckpt_value_float(&results->values[i], ckpt_value_get(map, results->names[i]));
    if (!whole)
        results->step = NO_STEP;
    return CKPT_OK;
}

const hook_type hook_validation = {
    .name = "validation",
    .need = SECTION_OPTIONAL,
    .size = sizeof(scorer),
    .create = create,
    .destroy = destroy,
    .rehearse = rehearse,
    .after_step = after_step,
    .pauses_at = is_due,
    .data = data_of,
    .version = 1,
    .save = save,
    .load = load,
};

scorer *validation_scorer(const trainer *run)
{
    for (size_t i = 0; i < run->hook_count; i++)
        if (run->hooks[i].type == &hook_validation)
            return run->hooks[i].self;
    return NULL;
}
