/* Whether a framework can resume from the file, and taking a run's parts out of its layout. */
#include "rules/envelope.h"

#include <string.h>

#include "rules/plain.h"
#include "state/pairing.h"
#include "state/wrappers.h"
#include "util/text.h"

ckpt_value *ckpt_map_of(ckpt_doc *doc, const ckpt_pair *pairs)
{
    ckpt_value *map = ckpt_map_new(doc);
    for (; pairs->key; pairs++)
        if (pairs->value)
            ckpt_value_set(doc, map, pairs->key, pairs->value);
    return map;
}

ckpt_value *ckpt_scalar_tensor(ckpt_doc *doc, ckpt_value *integer)
{
    void *copy =
        integer ? ckpt_arena_copy(&doc->arena, &integer->integer, sizeof integer->integer) : NULL;
    return copy ? ckpt_tensor_new(doc, &(ckpt_array){.dtype = CKPT_INT64, .data = copy}) : NULL;
}

ckpt_value *ckpt_run_rates(ckpt_doc *doc, const ckpt_run_optimizer *optimizer, const char *setting)
{
    const ckpt_value *groups = ckpt_value_get(optimizer->state, "param_groups");
    ckpt_value *rates = ckpt_list_new(doc);
    for (size_t i = 0; i < ckpt_value_count(groups); i++) {
        ckpt_value *rate = ckpt_value_get(ckpt_value_item(groups, i), setting);
        ckpt_value_append(doc, rates,
                          rate ? rate : ckpt_value_get(ckpt_value_item(groups, i), "lr"));
    }
    return rates;
}

static void take_scheduler(ckpt_run_optimizer *out, ckpt_checker *c, const ckpt_role *optimizer)
{
    size_t count = ckpt_count_schedulers_of(c->roles, optimizer);
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_SCHEDULER) {
        if (ckpt_scheduler_owner(c->roles, role) == optimizer)
            out->scheduler = role;
    }
    count = out->scheduler ? count : 0;
    out->scheduler_steps =
        count == 1 ? CKPT_COUNTER(out->scheduler->value, "_global_step", "last_epoch") : -1;
    /* Lightning uses PyTorch's own SequentialLR and ChainedScheduler, whose state fits as it is. */
    if (count == 1 && c->runtime.framework == CKPT_LIGHTNING &&
        out->scheduler->value->kind == CKPT_MAP &&
        ckpt_value_get(out->scheduler->value, "_schedulers"))
        return;
    bool one_piece = count == 1 && !ckpt_value_get(out->scheduler->value, "_schedulers") &&
                     CKPT_COUNTER(out->scheduler->value, "begin") <= 0;
    if (one_piece && out->scheduler_steps >= 0)
        return;
    out->scheduler = NULL;
    if (count > 0)
        ckpt_plan_remark(c->plan, true,
                         "the schedule of %s has several pieces or no counter, and has no one form "
                         "in the other framework; it will start over",
                         out->name);
}

static ckpt_value *state_dict_of(ckpt_doc *doc, const ckpt_role *role)
{
    bool as_saved = role->value->kind == CKPT_MAP && !ckpt_is_average_container(role->value) &&
                    role->value != doc->root;
    return as_saved ? role->value : ckpt_plain_state_dict(doc, role->tensors);
}

/* An average needs every entry of the state dict. Buffers that it does not average are the model's.
 */
static void take_average(ckpt_run *run, ckpt_checker *c, const ckpt_role *weights)
{
    const ckpt_role *ema = ckpt_nth_role(c, CKPT_ROLE_EMA, 0);
    if (!ema || ema->value == weights->value)
        return;
    ckpt_table by_name = {.arena = &c->doc->arena};
    bool contained = ckpt_is_average_container(ema->value);
    for (size_t i = 0; i < ckpt_value_count(ema->tensors); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(ema->tensors, i));
        name = contained && ckpt_below_module(name) ? ckpt_below_module(name) : name;
        ckpt_table_put(&by_name, name, ckpt_value_item(ema->tensors, i));
    }
    ckpt_value *average = ckpt_plain_state_dict(c->doc, NULL);
    size_t found = 0;
    for (size_t i = 0; i < ckpt_value_count(run->weights); i++) {
        ckpt_value *key = ckpt_value_key(run->weights, i);
        ckpt_value *tensor = ckpt_value_string(key)
                                 ? ckpt_table_find(&by_name, key->text.data, key->text.size)
                                 : NULL;
        found += tensor != NULL;
        ckpt_map_add(c->doc, average, key, tensor ? tensor : ckpt_value_item(run->weights, i));
    }
    if (found < ckpt_value_count(ckpt_weights_parameters(c->doc, weights)) ||
        ckpt_nth_role(c, CKPT_ROLE_EMA, 1)) {
        ckpt_plan_remark(c->plan, true,
                         "the EMA at %s is not one average of every weight by name, so it stays "
                         "where it is, and the framework will not find it",
                         ema->path);
        return;
    }
    run->average = average;
    run->average_updates = ema->updates >= 0 ? ema->updates : run->updates;
    if (ema->updates < 0)
        ckpt_plan_remark(
            c->plan, false,
            "the EMA has no counter, so it is taken to have been updated at every step");
}

static void take_counters(ckpt_run *run, ckpt_checker *c)
{
    const ckpt_value *fit = ckpt_value_at(c->doc->root, "loops/fit_loop"),
                     *batches = ckpt_value_get(fit, "epoch_loop.batch_progress");
    const ckpt_value *epochs = ckpt_value_get(ckpt_value_get(fit, "epoch_progress"), "total");
    const ckpt_optimizer *first = ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0)->optimizer;
    run->batches = batches ? CKPT_COUNTER(ckpt_value_get(batches, "total"), "processed")
                           : ckpt_roles_steps(c->roles);
    run->updates = first->max_step >= 0 ? first->max_step : run->batches;
    run->epochs = c->roles->epoch;
    if (epochs) /* a save after the last batch comes before Lightning counts the epoch as done */
        run->epochs = CKPT_COUNTER(
            epochs, ckpt_flag_is_set(batches, "is_last_batch") ? "started" : "processed");
    else if (ckpt_layout_is(c, &ckpt_layout_timm))
        run->epochs++;
    else if (ckpt_layout_is(c, &ckpt_layout_pytorch) && run->epochs >= 0)
        ckpt_plan_remark(c->plan, false,
                         "its epoch, %jd, is taken as the number completed; if the script counted "
                         "from 0, set it one higher with `ckpt edit` first",
                         (intmax_t)run->epochs);
    if (run->epochs < 0 || run->batches < 0)
        ckpt_plan_remark(c->plan, false, "it does not count its %s, so they start from 0",
                         run->epochs < 0 ? "epochs" : "steps");
    run->epochs = run->epochs < 0 ? 0 : run->epochs;
    run->batches = run->batches < 0 ? 0 : run->batches;
    run->updates = run->updates < 0 ? 0 : run->updates;
}

static ckpt_status take_run(ckpt_run *run, ckpt_checker *c)
{
    const ckpt_role *weights = ckpt_nth_role(c, CKPT_ROLE_WEIGHTS, 0),
                    *scaler = ckpt_nth_role(c, CKPT_ROLE_SCALER, 0);
    *run = (ckpt_run){.weights = state_dict_of(c->doc, weights),
                      .optimizer_count = ckpt_roles_count(c->roles, CKPT_ROLE_OPTIMIZER)};
    run->scaler = scaler && ckpt_value_get(scaler->value, "scale") ? scaler->value : NULL;
    if (!(run->optimizers =
              ckpt_arena_alloc(&c->doc->arena, run->optimizer_count, sizeof *run->optimizers)))
        return ckpt_doc_exhausted(c->doc, c->err);
    for (size_t i = 0; i < run->optimizer_count; i++) {
        const ckpt_role *role = ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, i);
        ckpt_value *state = ckpt_plain_optimizer(c->doc, role);
        run->optimizers[i] = (ckpt_run_optimizer){
            .name = role->name,
            .state = CKPT_MAP_OF(c->doc, {"state", ckpt_value_get(state, "state")},
                                 {"param_groups", ckpt_value_get(state, "param_groups")})};
        take_scheduler(&run->optimizers[i], c, role);
    }
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_SCHEDULER) {
        if (!ckpt_scheduler_owner(c->roles, role))
            ckpt_plan_remark(c->plan, true,
                             "nothing says which optimizer the scheduler at %s belongs to, so it "
                             "is not moved, and its schedule will start over",
                             role->path);
    }
    take_counters(run, c);
    take_average(run, c, weights);
    return ckpt_doc_check_whole(c->doc, c->err);
}

static bool was_moved(const ckpt_checker *c, const ckpt_run *run, const char *key)
{
    for (const ckpt_role *role = c->roles->roles; role < c->roles->roles + c->roles->count;
         role++) {
        bool moved = role->kind <= CKPT_ROLE_SCALER &&
                     (role->kind != CKPT_ROLE_EMA || run->average) &&
                     (role->kind != CKPT_ROLE_SCHEDULER || ckpt_scheduler_owner(c->roles, role));
        if (moved && (!*role->path ||
                      (ckpt_name_starts(role->path, key) && strchr("/", role->path[strlen(key)]))))
            return true;
    }
    return false;
}

/* The old framework's own keys would make the file look like its. The user's keys stay. */
static void carry_over(ckpt_checker *c, const ckpt_run *run, ckpt_value *root)
{
    static const char *const frameworks_keys[] = {"pytorch-lightning_version",
                                                  "loops",
                                                  "callbacks",
                                                  "lr_schedulers",
                                                  "averaging_state",
                                                  "hparams_name",
                                                  "meta",
                                                  "message_hub",
                                                  "param_schedulers",
                                                  "schema",
                                                  "epoch",
                                                  "global_step",
                                                  NULL};
    const ckpt_value *old = c->doc->root;
    for (size_t i = 0; i < ckpt_value_count(old); i++) {
        const char *key = ckpt_value_string(ckpt_value_key(old, i));
        if (key && was_moved(c, run, key))
            continue;
        if (!key || !(ckpt_name_among(key, frameworks_keys) || ckpt_value_get(root, key)))
            ckpt_map_add(c->doc, root, ckpt_value_key(old, i), ckpt_value_item(old, i));
        else if (ckpt_value_count(ckpt_value_item(old, i)) > 0)
            ckpt_plan_tell(c->plan, ckpt_at(old, key), "the old framework's bookkeeping",
                           "dropped, but for its counters", true);
    }
}

/* The first thing that the framework needs and the file lacks, or NULL. */
static const char *missing_key(const ckpt_checker *c)
{
    static const char *const lightning[] = {"pytorch-lightning_version", "state_dict",
                                            "optimizer_states", "lr_schedulers", NULL};
    static const char *const mmengine[] = {"meta/epoch", "meta/iter", "message_hub", "state_dict",
                                           NULL};
    const char *const *key = c->runtime.framework == CKPT_LIGHTNING ? lightning : mmengine;
    while (*key && ckpt_value_at(c->doc->root, *key))
        key++;
    return *key;
}

static ckpt_status detect(ckpt_checker *c)
{
    bool lightning = c->runtime.framework == CKPT_LIGHTNING;
    const char *framework = lightning ? "Lightning" : "MMEngine",
               *missing = c->runtime.framework ? missing_key(c) : NULL;
    bool has_optimizer = ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0);
    if (c->runtime.framework && !has_optimizer)
        ckpt_found(c, CKPT_ISSUE(missing ? CKPT_ERROR : CKPT_WARNING), CKPT_IN_FILE,
                   "it has no optimizer state, so %s can load its weights but not resume its run",
                   framework);
    if (!missing || !has_optimizer)
        return CKPT_OK;
    if (ckpt_roles_count(c->roles, CKPT_ROLE_WEIGHTS) != 1) {
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                   "%s needs %s and one state dict, and only the model's code can say how these "
                   "%zu would make one",
                   framework, missing, ckpt_roles_count(c->roles, CKPT_ROLE_WEIGHTS));
        return CKPT_OK;
    }
    if (!ckpt_found(c, CKPT_ISSUE(CKPT_ERROR, CKPT_FIX_LOSSY), CKPT_IN_FILE,
                    "it is laid out as %s saves, and %s fails on the missing key %s",
                    c->roles->framework, framework, missing))
        return CKPT_OK;
    ckpt_run run;
    CKPT_TRY(take_run(&run, c));
    ckpt_value *root =
        lightning ? ckpt_lightning_envelope(c, &run) : ckpt_mmengine_envelope(c, &run);
    carry_over(c, &run, root);
    ckpt_plan_set(c->plan, &c->doc->root, root);
    ckpt_plan_tell(c->plan, CKPT_IN_FILE, c->roles->framework, framework, true);
    if (!lightning)
        ckpt_plan_remark(c->plan, false,
                         "the weights keep their names, and MMEngine only logs names that its "
                         "model lacks; `ckpt edit` renames them");
    c->changed_framework = true;
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_framework = {
    {"framework", "The framework cannot resume from this layout",
     "A migration moves weights, optimizers, schedules, EMA and counters. It never invents "
     "training state.",
     CKPT_SYMPTOMS("KeyError: 'pytorch-lightning_version'", "KeyError: 'meta'",
                   "KeyError: 'message_hub'", "checkpoint contains only the model")},
    detect,
    CKPT_WILL_NOT_RESUME,
    .mends = true,
    .portability = true,
};
