/* Builds a run from its config, and steps it. */
#include "run/trainer.h"

#include "base/json.h"
#include "import/import.h"
#include "machine/audition.h"
#include "model/model.h"
#include "run/checkpoint.h"
#include "run/hook.h"
#include "run/ranks.h"

#include <inttypes.h>
#include <string.h>

enum { STEPS, EPOCHS, ACCUMULATE, SEED };
static const setting root_table[] = {
    [STEPS] = {"steps", SETTING_INT, {0, 0}, 1, LARGEST_COUNT},
    [EPOCHS] = {"epochs", SETTING_INT, {0, 0}, 1, LARGEST_COUNT},
    [ACCUMULATE] = {"accumulate", SETTING_INT, {1, 0}, 1, 1 << 20},
    [SEED] = {"seed", SETTING_INT, {0, 0}, 0, LARGEST_COUNT},
    {0},
};
static const char *const root_keys[] = {"model",    "data", "optimizer", "optimizers",
                                        "schedule", "ema",  "scaler",    "precision"};

static ckpt_status read_root(settings *values, trainer *run, ckpt_error *err)
{
    const run_options *options = &run->options;
    if (options->config_json)
        TRY(config_copy(&run->config, options->config, options->config_json, err));
    else
        TRY(config_load(&run->config, options->config, options->overrides, options->override_count,
                        err));
    const char *keys[COUNT_OF(root_keys) + MAX_HOOKS + 1] = {0};
    memcpy((void *)keys, (const void *)root_keys, sizeof root_keys);
    hooks_list_keys(keys + COUNT_OF(root_keys), run);
    TRY(section_read(values, &run->config, root_table, keys, err));
    bool by_steps = values->at[STEPS].value != 0;
    if (by_steps == (values->at[EPOCHS].value != 0))
        return section_fail(&run->config, "steps", err,
                            by_steps
                                ? "is given beside epochs; remove one, as with --set steps=null"
                                : "is missing; add it, or epochs");
    run->seed = (uint64_t)values->at[SEED].value;
    run->stepper.accumulate = (int64_t)values->at[ACCUMULATE].value;
    return CKPT_OK;
}

/* The precision goes into the config, so that a change of it is recorded like any other. */
static ckpt_status open_machine(trainer *run, ckpt_error *err)
{
    const char *chosen = run->options.precision;
    if (chosen) {
        cJSON_DeleteItemFromObjectCaseSensitive(run->config.json, "precision");
        if (!cJSON_AddStringToObject(run->config.json, "precision", chosen))
            return fail_memory(err);
    }
    TRY(section_text(&chosen, &run->config, "precision", "fp32", err));
    TRY(machine_open(&run->machine, run->options.device, chosen, err));
    if (run->machine.precision == PRECISION_FP32)
        cJSON_DeleteItemFromObjectCaseSensitive(run->config.json, "precision");
    return CKPT_OK;
}

static void pass_note_on(void *run, const char *text)
{
    trainer_note(run, "%s", text);
}

static ckpt_status read_model(trainer *run, ckpt_error *err)
{
    section in;
    dataset *data = &run->training.data;
    TRY(section_object(&in, &run->config, "data", SECTION_REQUIRED, err));
    TRY(dataset_configure(data, &in, run->seed, err));
    for (size_t i = 0; i < data->array_count; i++)
        TRY(graph_add_input(&run->graph, data->arrays[i].name, err));
    if (!import_is_wanted(&run->config))
        return model_from_config(&run->graph, &run->config, err);
    const import_options options = {run->options.evaluate_only, pass_note_on, run};
    return import_model(&run->graph, &run->config, &options, err);
}

static void note_small_batch(const trainer *run)
{
    const batch_layout *plan = &run->training.layout;
    if (plan->ranks > 1 && batch_part(plan, plan->rows).count == plan->rows)
        trainer_note(run,
                     "warning: a batch of %" PRId64 " is too small for %d ranks to share, so each "
                     "works on all of it; use fewer ranks",
                     plan->rows, plan->ranks);
}

static ckpt_status build_training(trainer *run, const settings *root, ckpt_error *err)
{
    stepper *pace = &run->stepper;
    TRY(feed_open(&run->training, &run->graph, err));
    note_small_batch(run);
    pace->steps_per_epoch = (dataset_batches(&run->training.data) - 1) / pace->accumulate + 1;
    double steps = root->at[STEPS].value + root->at[EPOCHS].value * (double)pace->steps_per_epoch;
    run->steps = (int64_t)fmin(steps, LARGEST_COUNT);
    run_length length = {run->steps, pace->steps_per_epoch};
    TRY(weights_prepare_training(&run->weights, &run->config, &length, &run->machine, err));
    TRY(step_build(run, err));
    return feed_start(&run->training, err);
}

static void warn_of_slowdown(const trainer *run)
{
    const machine *on = &run->machine;
    const char *slowdown = on->backend->slowdown ? on->backend->slowdown(on->device) : NULL;
    if (slowdown)
        trainer_note(run, "warning: %s", slowdown);
}

static ckpt_status open_parts(trainer *run, const run_options *options, ckpt_error *err)
{
    settings root;
    run->options = *options;
    if (!team_leads(options->team))
        run->options.observer = silent_observer;
    run->machine.team = run->training.team = options->team;
    run->folder.path = options->out;
    run->loss = run->lr = NAN;
    run->saved_step = run->validation.step = NO_STEP;
    TRY(read_root(&root, run, err));
    TRY(open_machine(run, err));
    TRY(read_model(run, err));
    TRY(weights_open(&run->weights, &run->graph, &run->config, &run->machine, err));
    if (!options->evaluate_only)
        TRY(build_training(run, &root, err));
    TRY(hooks_create(run, err));
    TRY(machine_audition(&run->machine, err));
    TRY(ranks_check_alike(run, err));
    TRY(machine_start(&run->machine, err));
    warn_of_slowdown(run);
    if (!options->evaluate_only)
        import_tell_dropped(&run->graph, &run->training.data);
    /* A checkpoint would only overwrite them. */
    if (!options->resume)
        TRY(weights_initialize(&run->weights, &run->machine, run->seed, err));
    return CKPT_OK;
}

ckpt_status trainer_open(trainer *run, const run_options *options, ckpt_error *err)
{
    return team_agree(options->team, open_parts(run, options, err), err);
}

bool trainer_has_finished(const trainer *run)
{
    return run->step >= run->steps || run->converged;
}

/* Whether the run goes on once it has completed so many steps. */
static bool goes_on(const trainer *run, int64_t step, bool interrupted)
{
    const int64_t stop_at = run->options.stop_at;
    return step < run->steps && !run->converged && !interrupted &&
           (stop_at == NO_STEP || step < stop_at);
}

bool trainer_has_steps_after(const trainer *run, int64_t step)
{
    return goes_on(run, step, false);
}

/* A signal may reach one rank alone, or reach them in different steps. */
static ckpt_status poll_interruption(trainer *run, ckpt_error *err)
{
    const stepper *pace = &run->stepper;
    if (pace->under_way && pace->launches[run->step % LAUNCHES].status != CKPT_OK)
        return CKPT_OK; /* that step has ended the team, and has yet to report why */
    run->interrupted = *run->options.interrupted;
    return team_vote(&run->interrupted, run->options.team, CKPT_OK, err);
}

static ckpt_status take_steps(trainer *run, ckpt_error *err)
{
    for (;;) {
        TRY(poll_interruption(run, err));
        const bool interrupted = run->interrupted;
        const int64_t next = run->step + 1;
        if (!run->stepper.under_way && !goes_on(run, run->step, interrupted))
            return checkpoint_save_now(run, err);
        TRY(step_take(run, goes_on(run, next, interrupted) && !hooks_pause_at(run, next), err));
        TRY(hooks_after_step(run, err));
    }
}

ckpt_status trainer_train(trainer *run, ckpt_error *err)
{
    ckpt_status status = take_steps(run, err);
    /* Bad data costs no finished step, and a save from before any failure is seen through. */
    ckpt_error also;
    if ((run->stepper.starved && checkpoint_save_now(run, &also) != CKPT_OK) ||
        checkpoint_wait(run, &also) != CKPT_OK)
        trainer_note(run, "%s", also.message);
    return team_agree(run->options.team, status, err);
}

void trainer_close(trainer *run)
{
    hooks_destroy(run);
    snapshot_close(&run->snapshot);
    folder_close(&run->folder);
    feed_close(&run->training);
    step_free(&run->stepper);
    weights_free(&run->weights);
    machine_close(&run->machine);
    import_close(run->graph.imported);
    graph_free(&run->graph);
    cJSON_Delete(run->changes);
    cJSON_Delete(run->config.json);
}

static void ignore_note(void *context, const char *text)
{
    (void)context, (void)text;
}

static void ignore_step(void *context, const trainer *run)
{
    (void)context, (void)run;
}

static void ignore_scores(void *context, const scores *results)
{
    (void)context, (void)results;
}

const observer silent_observer = {NULL, ignore_note, ignore_step, ignore_scores};

void trainer_note(const trainer *run, const char *format, ...)
{
    char text[sizeof(ckpt_error)], safe[sizeof text];
    FORMAT_INTO(text, format);
    ckpt_text_escape(safe, sizeof safe, text, strlen(text));
    run->options.observer.noted(run->options.observer.context, safe);
}

cJSON *scores_to_json(cJSON *object, const scores *results)
{
    bool whole = true;
    for (size_t i = 0; whole && i < results->count; i++)
        whole = cJSON_AddNumberToObject(object, results->names[i], results->values[i]) != NULL;
    return json_if_whole(object, whole);
}
