/* A run as Lightning 2 resumes it. It takes its counters from `loops`, not from the top level. */
#include "rules/envelope.h"
#include "rules/plain.h"

/* Lightning refuses a counter that its tracker does not have. */
static ckpt_value *tracker(ckpt_doc *doc, int64_t count, int fields)
{
    ckpt_value *n = ckpt_int_new(doc, count);
    return CKPT_MAP_OF(doc, {"ready", n}, {"completed", n}, {"started", fields > 2 ? n : NULL},
                       {"processed", fields > 3 ? n : NULL});
}

static ckpt_value *progress(ckpt_doc *doc, int64_t total, int64_t current, int fields)
{
    return CKPT_MAP_OF(doc, {"total", tracker(doc, total, fields)},
                       {"current", tracker(doc, current, fields)});
}

static ckpt_value *loops(ckpt_doc *doc, const ckpt_run *run, int64_t global_step)
{
    ckpt_value *batches = progress(doc, run->batches, 0, 4);
    ckpt_value_set(doc, batches, "is_last_batch", ckpt_bool_new(doc, false));
    /* Several optimizers mean manual optimization, which counts its steps apart. */
    int64_t manual = run->optimizer_count > 1 ? global_step : 0, automatic = global_step - manual;
    ckpt_value *optimizer = CKPT_MAP_OF(doc, {"step", progress(doc, automatic, 0, 2)},
                                        {"zero_grad", progress(doc, automatic, 0, 3)});
    ckpt_value *fit = CKPT_MAP_OF(
        doc, {"state_dict", ckpt_map_new(doc)},
        {"epoch_loop.state_dict",
         CKPT_MAP_OF(doc, {"_batches_that_stepped", ckpt_int_new(doc, run->updates)})},
        {"epoch_loop.batch_progress", batches},
        {"epoch_loop.automatic_optimization.optim_progress",
         CKPT_MAP_OF(doc, {"optimizer", optimizer})},
        {"epoch_loop.manual_optimization.optim_step_progress", progress(doc, manual, 0, 2)},
        {"epoch_progress", progress(doc, run->epochs, run->epochs, 4)});
    return CKPT_MAP_OF(doc, {"fit_loop", fit});
}

/* Loading updates the scheduler's attributes, so its settings come from the code that builds it. */
static ckpt_value *scheduler_state(ckpt_doc *doc, const ckpt_run_optimizer *optimizer)
{
    if (!optimizer->scheduler)
        return NULL;
    ckpt_value *saved = optimizer->scheduler->value;
    if (saved->kind == CKPT_MAP &&
        (ckpt_value_get(saved, "last_epoch") || ckpt_value_get(saved, "_schedulers")))
        return saved;
    return CKPT_MAP_OF(doc, {"base_lrs", ckpt_run_rates(doc, optimizer, "initial_lr")},
                       {"last_epoch", ckpt_int_new(doc, optimizer->scheduler_steps)},
                       {"_step_count", ckpt_int_new(doc, optimizer->scheduler_steps + 1)},
                       {"_last_lr", ckpt_run_rates(doc, optimizer, "lr")});
}

ckpt_value *ckpt_lightning_envelope(ckpt_checker *c, const ckpt_run *run)
{
    ckpt_doc *doc = c->doc;
    ckpt_value *optimizers = ckpt_list_new(doc), *schedulers = ckpt_list_new(doc);
    for (size_t i = 0; i < run->optimizer_count; i++) {
        ckpt_value_append(doc, optimizers, run->optimizers[i].state);
        ckpt_value_append(doc, schedulers, scheduler_state(doc, &run->optimizers[i]));
    }
    int64_t global_step = run->updates * (int64_t)run->optimizer_count;
    ckpt_value *root =
        CKPT_MAP_OF(doc, {"epoch", ckpt_int_new(doc, run->epochs)},
                    {"global_step", ckpt_int_new(doc, global_step)},
                    {"pytorch-lightning_version", ckpt_string_new(doc, "2.0.0")},
                    {"state_dict", run->average ? run->average : run->weights},
                    {"loops", loops(doc, run, global_step)}, {"optimizer_states", optimizers},
                    {"lr_schedulers", schedulers}, {"MixedPrecision", run->scaler});
    if (!run->average)
        return root;
    ckpt_value *updates = ckpt_int_new(doc, run->average_updates),
               *counter = ckpt_scalar_tensor(doc, updates);
    ckpt_value *callback = CKPT_MAP_OF(doc, {"latest_update_step", ckpt_int_new(doc, global_step)});
    ckpt_value_set(doc, root, "current_model_state", run->weights);
    ckpt_value_set(doc, root, "averaging_state", CKPT_MAP_OF(doc, {"n_averaged", counter}));
    ckpt_value_set(
        doc, root, "callbacks",
        CKPT_MAP_OF(doc, {"WeightAveraging", callback}, {"EMAWeightAveraging", callback}));
    ckpt_plan_remark(c->plan, false,
                     "resume with a WeightAveraging callback: as in Lightning's own saves, "
                     "state_dict is the average, and without one training goes on from that");
    return root;
}
