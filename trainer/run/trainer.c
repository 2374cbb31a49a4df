/* Builds a run from its config, and steps it. */
#include "run/trainer.h"

#include "config/model.h"
#include "hooks/hook.h"
#include "run/checkpoint.h"

#include <string.h>

enum { STEPS, SEED };
static const setting root_table[] = {
    [STEPS] = {"steps", SETTING_INT, {SETTING_REQUIRED, 0}, 1, LARGEST_COUNT},
    [SEED] = {"seed", SETTING_INT, {0, 0}, 0, LARGEST_COUNT},
    {0},
};
static const char *const root_sections[] = {"model", "data", "optimizer", "schedule", "ema"};

static const setting ema_table[] = {{"decay", SETTING_FLOAT, {0.999, 0}, 0, 1}, {0}};

static ckpt_status read_root(trainer *run, ckpt_error *err)
{
    const char *keys[COUNT_OF(root_sections) + MAX_HOOKS + 1] = {0};
    memcpy(keys, root_sections, sizeof root_sections);
    hooks_list_keys(keys + COUNT_OF(root_sections));
    settings values;
    TRY(section_read(&values, &run->config, root_table, keys, err));
    run->steps = (int64_t)values.at[STEPS].value;
    run->seed = (uint64_t)values.at[SEED].value;
    return CKPT_OK;
}

static ckpt_status read_model(trainer *run, ckpt_error *err)
{
    section in;
    dataset *data = &run->training.data;
    TRY(section_object(&in, &run->config, "data", SECTION_REQUIRED, err));
    TRY(dataset_configure(data, &in, run->seed, err));
    for (size_t i = 0; i < data->array_count; i++)
        TRY(graph_add_input(&run->graph, data->arrays[i].name, err));
    return model_from_config(&run->graph, &run->config, err);
}

static ckpt_status read_optimization(trainer *run, ckpt_error *err)
{
    weights *all = &run->weights;
    TRY(optimizer_configure(&all->optimizer, &run->config, err));
    double lr = all->optimizer.values.at[OPTIMIZER_LR].value;
    TRY(schedule_configure(&run->schedule, &run->config, lr, run->steps, err));
    section ema;
    TRY(section_object(&ema, &run->config, "ema", SECTION_OPTIONAL, err));
    if (ema.json) {
        settings values;
        TRY(section_read(&values, &ema, ema_table, NULL, err));
        all->averaged = true;
        all->average_decay = values.at[0].value;
    }
    all->graph = &run->graph;
    return weights_place(all, &run->machine, err);
}

static ckpt_status build_training(trainer *run, ckpt_error *err)
{
    TRY(feed_open(&run->training, &run->graph, err));
    for (size_t i = 0; i < run->training.size_count; i++) {
        TRY(machine_add_program(&run->programs[i], &run->machine, &run->graph, err));
        program *code = run->programs[i];
        code->training = true;
        weights_bind(&run->weights, code);
        TRY(feed_bind(&run->training, code, run->training.rows[i], err));
        if (program_forward(code, err) != CKPT_OK || program_backward(code, err) != CKPT_OK)
            return fail_within(err, "%s", run->config.file);
        weights_emit_updates(&run->weights, code);
    }
    return feed_start(&run->training, err);
}

ckpt_status trainer_open(trainer *run, const run_options *options, ckpt_error *err)
{
    run->options = *options;
    run->folder.path = options->out;
    run->loss = NAN;
    run->saved_step = run->validation.step = NO_STEP;
    TRY(machine_open(&run->machine, options->device, options->precision, err));
    TRY(config_load(&run->config, options->config, options->overrides, options->override_count,
                    err));
    TRY(read_root(run, err));
    TRY(read_model(run, err));
    TRY(read_optimization(run, err));
    TRY(build_training(run, err));
    TRY(hooks_create(run, err));
    TRY(machine_start(&run->machine, err));
    weights_initialize(&run->weights, &run->machine, run->seed);
    return machine_upload(&run->machine, err);
}

static ckpt_status take_step(trainer *run, ckpt_error *err)
{
    double start = clock_seconds();
    int64_t rows;
    float loss;
    run->lr = schedule_rate(&run->schedule, run->step);
    TRY(weights_advance(&run->weights, &run->machine, run->lr, err));
    TRY(feed_fetch(&rows, &run->training, run->step, err));
    const program *code = run->programs[rows != run->training.rows[0]];
    TRY(feed_send(&run->training, &run->machine, code, err));
    TRY(machine_run(&run->machine, code, err));
    TRY(machine_read(&loss, &run->machine, code, &code->nodes[run->graph.loss].value, err));
    run->step++;
    run->loss = loss;
    run->step_ms = (clock_seconds() - start) * 1e3;
    return hooks_after_step(run, err);
}

ckpt_status trainer_train(trainer *run, ckpt_error *err)
{
    const run_options *options = &run->options;
    bool stops_early = options->stop_at != NO_STEP && options->stop_at < run->steps;
    int64_t last = stops_early ? options->stop_at : run->steps;
    while (run->step < last && !*options->interrupted)
        TRY(take_step(run, err));
    return checkpoint_save(run, err);
}

void trainer_close(trainer *run)
{
    hooks_destroy(run);
    folder_close(&run->folder);
    feed_close(&run->training);
    weights_free(&run->weights);
    machine_close(&run->machine);
    graph_free(&run->graph);
    cJSON_Delete(run->changes);
    cJSON_Delete(run->config.json);
}

void trainer_note(const trainer *run, const char *format, ...)
{
    char text[sizeof(ckpt_error)], safe[sizeof text];
    FORMAT_INTO(text, format);
    ckpt_text_escape(safe, sizeof safe, text, strlen(text));
    run->options.observer.noted(run->options.observer.context, safe);
}

void scores_to_json(cJSON *object, const scores *results)
{
    for (size_t i = 0; i < results->count; i++)
        cJSON_AddNumberToObject(object, results->names[i], results->values[i]);
}
