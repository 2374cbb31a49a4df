/* What a run saves besides tensors: its position, optimizer settings, schedule and EMA counter.
 * For a foreign checkpoint, each says what it could not take from the file. */
#include "run/checkpoint.h"

#include <inttypes.h>
#include <string.h>

static bool has_role(const loading *from, ckpt_role_kind kind)
{
    return from->found & (1u << kind);
}

static ckpt_value *list_of(ckpt_doc *doc, ckpt_value *item)
{
    ckpt_value *list = ckpt_list_new(doc);
    ckpt_value_append(doc, list, item);
    return list;
}

static void save_progress(ckpt_state *state, ckpt_doc *doc, trainer *run)
{
    const dataset *data = &run->training.data;
    state->step = run->step;
    state->epoch = run->step / dataset_batches(data);
    state->progress = ckpt_map_new(doc);
    ckpt_value_set(doc, state->progress, "batch",
                   ckpt_int_new(doc, run->step % dataset_batches(data)));
    ckpt_value_set(doc, state->progress, "data_checksums", dataset_fingerprint(doc, data));
    state->rng = ckpt_map_new(doc);
    ckpt_value_set(doc, state->rng, "seed", ckpt_int_new(doc, (int64_t)run->seed));
}

static ckpt_status load_progress(trainer *run, const loading *from, ckpt_error *err)
{
    const dataset *data = &run->training.data;
    const ckpt_value *checksums = ckpt_value_get(from->state->progress, "data_checksums");
    if (!from->foreign)
        TRY(dataset_check_fingerprint(data, checksums, err));
    if (from->state->step < 0 || (double)from->state->step > LARGEST_COUNT)
        return ckpt_fail(err, CKPT_MISMATCH, "has no usable step; resume another checkpoint");
    run->step = from->state->step;
    return CKPT_OK;
}

const component component_progress = {save_progress, load_progress};

/* As in PyTorch, a group holds the rate of the step to come. */
static void save_optimizer(ckpt_state *state, ckpt_doc *doc, trainer *run)
{
    const optimizer *used = &run->weights.optimizer;
    ckpt_value *group = settings_to_map(doc, used->type->settings, &used->values);
    ckpt_value_set(doc, group, "lr", ckpt_float_new(doc, schedule_rate(&run->schedule, run->step)));
    if (run->schedule.type)
        ckpt_value_set(doc, group, "initial_lr", ckpt_float_new(doc, run->schedule.base));
    state->optimizers->groups[0] = group;
    for (size_t i = 0; i < run->weights.count; i++)
        state->optimizers->parameters[i].step = run->weights.parameters[i].updates;
}

static const setting *find_setting(const setting *table, const char *key)
{
    while (table->key && strcmp(table->key, key) != 0)
        table++;
    return table->key ? table : NULL;
}

static ckpt_status refuse_unimplemented(const optimizer *used, const ckpt_value *group,
                                        ckpt_error *err)
{
    for (const setting *entry = used->type->settings; entry->key; entry++) {
        bool flag;
        if (entry->kind == SETTING_FIXED &&
            ckpt_value_bool(&flag, ckpt_value_get(group, entry->key)) &&
            flag != (entry->fallback.value != 0))
            return ckpt_fail(
                err, CKPT_UNSUPPORTED,
                "its optimizer has %s=%s, which this trainer's %s cannot honour; check "
                "optimizer.type, or resume it in PyTorch",
                entry->key, flag ? "True" : "False", used->type->name);
    }
    return CKPT_OK;
}

/* The config rules, so that it alone says what a run does. Every difference is told. */
static void note_difference(trainer *run, const loading *from, const char *key,
                            const ckpt_value *theirs)
{
    const optimizer *used = &run->weights.optimizer;
    const setting *entry = find_setting(used->type->settings, key);
    if (!entry) {
        if (strcmp(key, "params") != 0 && strcmp(key, "param_names") != 0 &&
            strcmp(key, "initial_lr") != 0)
            trainer_note(run, "the checkpoint's optimizer setting %s is not used", key);
        return;
    }
    ptrdiff_t index = entry - used->type->settings;
    setting_value ours = used->values.at[index];
    if (index == OPTIMIZER_LR) {
        /* PyTorch's schedules are recurrences, which drift a little from the closed forms. */
        double rate;
        ours.value = schedule_rate(&run->schedule, run->step);
        if (ckpt_value_float(&rate, theirs) && fabs(rate - ours.value) <= 1e-9 * ours.value)
            return;
    }
    const ckpt_value *value = setting_to_value(from->doc, entry, ours);
    if (value && !values_match(theirs, value))
        trainer_note(run,
                     "the checkpoint has %s=%s, but the run goes on with the config's %s "
                     "(--set optimizer.%s=... changes that)",
                     key, value_phrase(theirs).text, value_phrase(value).text, key);
}

static ckpt_status load_optimizer(trainer *run, const loading *from, ckpt_error *err)
{
    const ckpt_optimizer_state *saved = from->state->optimizers;
    const ckpt_value *group = saved->groups[0];
    TRY(refuse_unimplemented(&run->weights.optimizer, group, err));
    for (size_t i = 0; i < run->weights.count; i++)
        run->weights.parameters[i].updates = saved->parameters[i].step;
    /* In our own file the group follows the config, unless someone has edited it. */
    bool explained = cJSON_GetArraySize(run->changes) > 0;
    for (size_t i = 0; !explained && i < ckpt_value_count(group); i++) {
        const char *key = ckpt_value_text(ckpt_value_key(group, i), NULL);
        if (key)
            note_difference(run, from, key, ckpt_value_item(group, i));
    }
    return CKPT_OK;
}

const component component_optimizer = {save_optimizer, load_optimizer};

/* The state_dict of PyTorch's scheduler. Ours needs only the step. */
static void save_schedule(ckpt_state *state, ckpt_doc *doc, trainer *run)
{
    const schedule *plan = &run->schedule;
    if (!plan->type)
        return;
    ckpt_value *map = settings_to_map(doc, plan->type->settings, &plan->values);
    ckpt_value *rate = ckpt_float_new(doc, schedule_rate(plan, run->step));
    ckpt_value_set(doc, map, "base_lrs", list_of(doc, ckpt_float_new(doc, plan->base)));
    ckpt_value_set(doc, map, "last_epoch", ckpt_int_new(doc, run->step));
    ckpt_value_set(doc, map, "_step_count", ckpt_int_new(doc, run->step + 1));
    ckpt_value_set(doc, map, "_last_lr", list_of(doc, rate));
    state->schedulers = ckpt_map_new(doc);
    ckpt_value_set(doc, state->schedulers, OPTIMIZER_NAME, map);
}

static ckpt_status load_schedule(trainer *run, const loading *from, ckpt_error *err)
{
    (void)err;
    if (from->foreign && run->schedule.type && !has_role(from, CKPT_ROLE_SCHEDULER))
        trainer_note(run,
                     "the checkpoint has no scheduler; the config's goes on from step %" PRId64,
                     run->step);
    return CKPT_OK;
}

const component component_schedule = {save_schedule, load_schedule};

static void save_average(ckpt_state *state, ckpt_doc *doc, trainer *run)
{
    (void)doc;
    state->ema_updates = run->weights.average_updates;
}

static ckpt_status load_average(trainer *run, const loading *from, ckpt_error *err)
{
    (void)err;
    int64_t updates = from->state->ema_updates;
    run->weights.average_updates = updates >= 0 ? updates : run->step;
    if (run->weights.averaged && !has_role(from, CKPT_ROLE_EMA)) {
        trainer_note(run, "the checkpoint has no EMA; it starts from the weights");
        weights_restart_average(&run->weights, &run->machine);
    }
    return CKPT_OK;
}

const component component_average = {save_average, load_average};
