/* `ckpt eval`: scores a checkpoint on its config's validation data, and can write predictions. */
#include "base/files.h"
#include "base/json.h"
#include "command/command.h"
#include "hooks/table.h"
#include "metrics/predictor.h"
#include "run/checkpoint.h"
#include "run/ranks.h"
#include "run/saved_config.h"
#include "team/exchange.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_LIMIT = 16 };

typedef struct {
    arguments given;
    const char *checkpoint, *weights;
    cJSON *saved_config;
    trainer run;
    predictor predictor;
    bool averaged;
    int64_t samples;
} evaluation;

static ckpt_status parse_temperature(float *out, const char *word, ckpt_error *err)
{
    char *end;
    *out = strtof(word, &end);
    if (end == word || *end || !(*out == 0 || (*out >= 1e-3F && isfinite(*out))))
        return ckpt_fail(err, CKPT_INVALID, "--temperature %s: must be 0, or from 0.001 up", word);
    return CKPT_OK;
}

static ckpt_status parse(evaluation *job, int argc, char **argv, ckpt_error *err)
{
    TRY(arguments_open(&job->given, &eval_command, argc, argv, err));
    if (job->given.call.help)
        return CKPT_OK;
    const word_list *operands = &job->given.call.operands;
    job->given.run.config = operands->count > 1 ? operands->items[0] : NULL;
    job->checkpoint = operands->items[operands->count - 1];
    job->weights = typed.eval.weights;
    if (job->weights && strcmp(job->weights, "weights") == 0) /* as in convert's --only weights */
        job->weights = "raw";
    if (job->weights && strcmp(job->weights, "raw") != 0 && strcmp(job->weights, "ema") != 0)
        return ckpt_fail(err, CKPT_INVALID, "--weights %s: must be raw or ema", job->weights);

    prediction_options *wanted = &job->predictor.options;
    *wanted = (prediction_options){.folder = typed.eval.predictions,
                                   .force = typed.eval.force,
                                   .limit = DEFAULT_LIMIT,
                                   .temperature = 1};
    TRY(check_path(&eval_command, "--predictions", wanted->folder, err));
    if (typed.eval.temperature)
        TRY(parse_temperature(&wanted->temperature, typed.eval.temperature, err));
    return parse_count(&wanted->limit, "--limit", typed.eval.limit, 0, err);
}

static ckpt_status open_run(evaluation *job, const observer *watcher, ckpt_error *err)
{
    run_options *options = &job->given.run;
    options->evaluate_only = true;
    options->observer = *watcher;
    if (options->config)
        return trainer_open(&job->run, options, err);
    if (team_leads(options->team) &&
        config_from_checkpoint(&job->saved_config, job->checkpoint, err) != CKPT_OK)
        return fail_advise(err, "the usage is ckpt eval [CONFIG] CHECKPOINT");
    TRY(team_share_json(&job->saved_config, options->team, err));
    for (size_t i = 0; i < options->override_count; i++)
        TRY(config_override(job->saved_config, options->overrides[i], err));
    options->config = "the saved config";
    options->config_json = job->saved_config;
    ckpt_status status = trainer_open(&job->run, options, err);
    if (status == CKPT_IO)
        fail_advise(err, "give CONFIG before the checkpoint, or run this from its folder");
    return status;
}

static ckpt_status score(evaluation *job, ckpt_error *err)
{
    trainer *run = &job->run;
    scorer *judge = validation_scorer(run);
    if (!judge)
        return section_fail(&run->config, "validation", err,
                            "is missing; name the data to score, as in --set validation.file=FILE");
    predictor *out = job->predictor.options.folder ? &job->predictor : NULL;
    if (out && !judge->metric_count && !judge->pictured_count)
        return section_fail(&run->config, "validation", err,
                            "has nothing to predict; add metrics, or list layers under \"images\"");
    job->averaged = job->weights ? strcmp(job->weights, "ema") == 0 : judge->averaged;
    job->samples = judge->source.data.samples;
    if (team_leads(run->options.team))
        TRY(checkpoint_load_weights(run, job->checkpoint, job->averaged, err));
    TRY(ranks_share_tensors(run, err));
    if (out)
        TRY(predictor_open(out, err));
    TRY(scorer_run(run->validation.values, judge, dataset_batches(&judge->source.data), out, err));
    return predictor_close(&job->predictor, err);
}

static void print_text(const evaluation *job)
{
    const trainer *run = &job->run;
    printf("%s", printable_path(run->resumed_from.text).text);
    if (run->step >= 0)
        printf(" at step %" PRId64, run->step);
    printf(": %s weights on %" PRId64 " samples\n", job->averaged ? "EMA" : "raw", job->samples);
    for (size_t i = 0; i < run->validation.count; i++)
        printf("%s %.4f\n", printable_path(run->validation.names[i]).text,
               run->validation.values[i]);
    if (job->predictor.options.folder)
        printf("wrote %" PRId64 " file%s in %s\n", job->predictor.file_count,
               job->predictor.file_count == 1 ? "" : "s",
               printable_path(job->predictor.options.folder).text);
}

static ckpt_status print_json(const evaluation *job, ckpt_error *err)
{
    const trainer *run = &job->run;
    cJSON *root = cJSON_CreateObject();
    bool whole =
        json_add_path(root, "checkpoint", run->resumed_from.text) &&
        cJSON_AddNumberToObject(root, "step", run->step >= 0 ? (double)run->step : NAN) &&
        cJSON_AddStringToObject(root, "weights", job->averaged ? "ema" : "raw") &&
        cJSON_AddNumberToObject(root, "samples", (double)job->samples) &&
        json_add(root, "validation", scores_to_json(cJSON_CreateObject(), &run->validation)) &&
        json_add_path(root, "predictions", job->predictor.options.folder);
    return report_json(json_if_whole(root, whole), err);
}

/* Only rank 0 acts on these, so another rank's must not be passed over. */
static ckpt_status check_same_job(const evaluation *job, team *ranks, ckpt_error *err)
{
    cJSON *own = cJSON_CreateObject();
    bool whole = json_add_path(own, "CHECKPOINT", job->checkpoint) &&
                 cJSON_AddStringToObject(own, "--weights", job->weights ? job->weights : "") &&
                 json_add_path(own, "--predictions", job->predictor.options.folder);
    ckpt_status status = team_compare(ranks, whole ? own : NULL, err);
    cJSON_Delete(own);
    return status;
}

static ckpt_status evaluate(evaluation *job, int argc, char **argv, const observer *watcher,
                            team *ranks, ckpt_error *err)
{
    TRY(parse(job, argc, argv, err));
    const bool speaks = team_leads(ranks);
    if (job->given.call.help) {
        if (speaks)
            options_print_help(&eval_command);
        return CKPT_OK;
    }
    TRY(check_same_job(job, ranks, err));
    /* Predictions are written in order, so rank 0 makes them all by itself. */
    job->given.run.team = job->predictor.options.folder ? NULL : ranks;
    if (speaks || job->given.run.team) {
        TRY(open_run(job, watcher, err));
        TRY(score(job, err));
    }
    if (!speaks)
        return CKPT_OK;
    if (typed.json)
        return print_json(job, err);
    print_text(job);
    return CKPT_OK;
}

ckpt_status run_eval(int argc, char **argv, const observer *watcher, team *ranks, ckpt_error *err)
{
    evaluation job = {0};
    ckpt_status status = evaluate(&job, argc, argv, watcher, ranks, err);
    ckpt_error later;
    predictor_close(&job.predictor, &later);
    trainer_close(&job.run);
    cJSON_Delete(job.saved_config);
    arguments_close(&job.given);
    return status;
}
