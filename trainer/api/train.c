/* The public API: it collects a config and hooks, and hands them to a run. */
#include "base/hint.h"
#include "base/json.h"
#include "hooks/table.h"
#include "team/launcher.h"

#include <ckpt/train.h>
#include <stdlib.h>
#include <string.h>

/* A program's hook, as one of the run's. */
typedef struct {
    hook_type type;
    ckpt_hook given;
    ckpt_trainer *owner;
} guest;

struct ckpt_trainer {
    char *name; /* of the config */
    cJSON *config;
    guest guests[MAX_HOOKS];
    hook hooks[MAX_HOOKS];
    size_t hook_count;
    ckpt_train_options options;
    atomic_bool stopping;
    bool running, has_weights;
    trainer run;
};

ckpt_status ckpt_trainer_new(ckpt_trainer **out, const char *config, ckpt_error *err)
{
    ckpt_trainer *self = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(err);
    section loaded;
    ckpt_status status = config ? config_load(&loaded, config, NULL, 0, err) : CKPT_OK;
    self->config = config ? loaded.json : cJSON_CreateObject();
    self->name = strdup(config ? config : "config");
    if (status == CKPT_OK && (!self->config || !self->name))
        status = fail_memory(err);
    if (status != CKPT_OK)
        ckpt_trainer_close(self);
    *out = status == CKPT_OK ? self : NULL;
    return status;
}

void ckpt_trainer_close(ckpt_trainer *self)
{
    if (!self)
        return;
    trainer_close(&self->run);
    cJSON_Delete(self->config);
    free(self->name);
    free(self);
}

ckpt_status ckpt_trainer_set(ckpt_trainer *self, const char *key, const char *value,
                             ckpt_error *err)
{
    char *text;
    if (asprintf(&text, "%s=%s", key, value) < 0)
        return fail_memory(err);
    ckpt_status status = config_override(self->config, text, err);
    free(text);
    return status;
}

static bool describe_layer(cJSON *json, const ckpt_layer *layer)
{
    int count = 0;
    while (layer->inputs && layer->inputs[count])
        count++;
    return cJSON_AddStringToObject(json, "op", layer->op) &&
           (!layer->name || cJSON_AddStringToObject(json, "name", layer->name)) &&
           (!layer->inputs ||
            json_add(json, "inputs", cJSON_CreateStringArray(layer->inputs, count)));
}

ckpt_status ckpt_trainer_add_layer(ckpt_trainer *self, const ckpt_layer *layer, ckpt_error *err)
{
    section root = {.json = self->config, .file = self->name}, model, layers;
    TRY(section_object(&model, &root, "model", SECTION_IMPLIED, err));
    TRY(section_list(&layers, &model, "layers", SECTION_IMPLIED, err));
    cJSON *json;
    TRY(config_parse(&json, NULL, layer->settings ? layer->settings : "{}", err));
    ckpt_status status = CKPT_OK;
    if (!layer->op || !cJSON_IsObject(json))
        status = section_fail(&layers, phrase_of("%d", cJSON_GetArraySize(layers.json)).text, err,
                              "needs an op, and settings that are one JSON object");
    else if (!describe_layer(json, layer) || !cJSON_AddItemToArray(layers.json, json))
        status = fail_memory(err);
    if (status != CKPT_OK)
        cJSON_Delete(json);
    return status;
}

/* A callback that fails without filling its error still leaves a message. */
static ckpt_error *primed(ckpt_error *err)
{
    ckpt_fail(err, CKPT_INVALID, "it gave no reason");
    return err;
}

static ckpt_status guest_after_step(void *state, trainer *run, ckpt_error *err)
{
    (void)run;
    guest *self = state;
    if (self->given.after_step &&
        self->given.after_step(self->given.context, self->owner, primed(err)) != CKPT_OK)
        return fail_within(err, "hook %s", self->given.name);
    return CKPT_OK;
}

/* It may read the weights, or stop the run. */
static bool guest_pauses_at(const void *state, const trainer *run, int64_t step)
{
    (void)run, (void)step;
    return ((const guest *)state)->given.after_step != NULL;
}

/* The file is written while the hook goes on, so its state is built apart and then copied. */
static ckpt_status copy_state(ckpt_value *map, ckpt_doc *doc, const guest *self, ckpt_doc *apart,
                              ckpt_error *err)
{
    ckpt_value *state = ckpt_map_new(apart);
    TRY(self->given.save(self->given.context, state, apart, primed(err)));
    /* This fails if the hook tried to make a value that cannot be. */
    TRY(ckpt_state_build(apart, &(ckpt_state){.hooks = state}, err));
    ckpt_value_set(doc, map, "state", state);
    return CKPT_OK;
}

static ckpt_status guest_save(ckpt_value *map, ckpt_doc *doc, void *state, const trainer *run,
                              ckpt_error *err)
{
    (void)run;
    ckpt_doc *apart = ckpt_doc_new();
    ckpt_status status = apart ? copy_state(map, doc, state, apart, err) : fail_memory(err);
    ckpt_doc_close(apart);
    return status;
}

static ckpt_status guest_load(void *state, trainer *run, const ckpt_value *map, ckpt_error *err)
{
    (void)run;
    const guest *self = state;
    int64_t version = 0;
    ckpt_value_int(&version, ckpt_value_get(map, "version"));
    return self->given.load(self->given.context, ckpt_value_get(map, "state"), (int)version,
                            primed(err));
}

ckpt_status ckpt_trainer_add_hook(ckpt_trainer *self, const ckpt_hook *given, ckpt_error *err)
{
    if (!given->name || !*given->name)
        return ckpt_fail(err, CKPT_INVALID, "a hook has no name; give it one");
    if (self->hook_count == MAX_HOOKS)
        return ckpt_fail(err, CKPT_LIMIT, "hook %s: is one too many; merge some", given->name);
    guest *added = &self->guests[self->hook_count];
    *added = (guest){.given = *given, .owner = self};
    added->type = (hook_type){
        .name = given->name,
        .after_step = guest_after_step,
        .pauses_at = guest_pauses_at,
        .version = given->version,
        .save = given->save ? guest_save : NULL,
        .load = given->load ? guest_load : NULL,
    };
    self->hooks[self->hook_count++] = (hook){.type = &added->type, .self = added};
    return CKPT_OK;
}

static void noted(void *context, const char *text)
{
    const ckpt_train_options *options = context;
    if (options->note)
        options->note(options->context, text);
}

static ckpt_status open_and_train(ckpt_trainer *self, ckpt_error *err)
{
    const ckpt_train_options *given = &self->options;
    team *ranks;
    TRY(team_join(&ranks, err));
    const run_options options = {
        .config = self->name,
        .config_json = self->config,
        .out = given->out,
        .device = given->device ? given->device : "cpu",
        .resume = given->resume || given->resume_path,
        .resume_path = given->resume_path,
        .init = given->init,
        .stop_at = given->stop_at > 0 ? given->stop_at : NO_STEP,
        .hook_types = all_hooks,
        .hooks = self->hooks,
        .hook_count = self->hook_count,
        .interrupted = &self->stopping,
        .observer = {&self->options, noted, silent_observer.stepped, silent_observer.validated},
        .team = ranks,
    };
    TRY(trainer_open(&self->run, &options, err));
    TRY(trainer_begin(&self->run, err));
    self->has_weights = true;
    return trainer_train(&self->run, err);
}

ckpt_status ckpt_trainer_run(ckpt_trainer *self, const ckpt_train_options *options, ckpt_error *err)
{
    if (self->running || !options->out || !*options->out)
        return ckpt_fail(err, CKPT_INVALID,
                         self->running ? "a hook cannot start its own trainer again"
                                       : "the run has no folder; set `out`");
    trainer_close(&self->run);
    memset(&self->run, 0, sizeof self->run);
    self->options = *options;
    self->has_weights = false;
    self->running = true;
    ckpt_status status = open_and_train(self, err);
    self->running = false;
    self->stopping = false;
    folder_close(&self->run.folder); /* so that another run may have it */
    self->run.folder = (folder){0};
    return status;
}

void ckpt_trainer_stop(ckpt_trainer *self)
{
    self->stopping = true;
}

int ckpt_trainer_rank(int *count)
{
    const placement place = launcher_find();
    if (count)
        *count = place.count;
    return place.rank;
}

int64_t ckpt_trainer_step(const ckpt_trainer *self)
{
    return self->run.step;
}

double ckpt_trainer_reading(const ckpt_trainer *self, const char *name)
{
    const trainer *run = &self->run;
    for (size_t i = 0; i < run->readings.count; i++)
        if (strcmp(run->readings.at[i].name, name) == 0)
            return run->readings.at[i].value;
    if (run->samples && strcmp(name, "loss") == 0)
        return run->loss;
    if (run->samples && strcmp(name, "lr") == 0)
        return run->lr;
    return run->samples && strcmp(name, "step_ms") == 0 ? run->step_ms : NAN;
}

double ckpt_trainer_score(const ckpt_trainer *self, const char *name, int64_t *step)
{
    const scores *results = &self->run.validation;
    if (step)
        *step = results->count ? results->step : NO_STEP;
    for (size_t i = 0; results->step != NO_STEP && i < results->count; i++)
        if (strcmp(results->names[i], name) == 0)
            return results->values[i];
    return NAN;
}

ckpt_status ckpt_trainer_read(float *out, size_t count, ckpt_trainer *self, const char *name,
                              bool ema, ckpt_error *err)
{
    const weights *all = &self->run.weights;
    if (!self->has_weights || (ema && !all->averaged))
        return ckpt_fail(err, CKPT_INVALID, "%s: %s", name,
                         self->has_weights ? "the run has no EMA; set \"ema\" in its config"
                                           : "there are no weights yet; start a run");
    const weight *found = weights_find(all, name);
    if (!found) {
        name_hint hint = {.given = name};
        for (size_t i = 0; i < all->count; i++)
            name_hint_offer(&hint, all->entries[i].name);
        return ckpt_fail(err, CKPT_INVALID, "%s: is not in the model; %s", name,
                         name_hint_advice(&hint));
    }
    if ((uint64_t)shape_count(&found->value.shape) != count)
        return ckpt_fail(err, CKPT_MISMATCH, "%s: has shape %s, not %zu elements; ask for all",
                         name, shape_phrase(&found->value.shape).text, count);
    const tensor *chosen = ema && found->average.type ? &found->average : &found->value;
    return machine_read(out, &self->run.machine, NULL, chosen, err);
}
