/* A run as MMEngine's Runner resumes it. */
#include "rules/envelope.h"
#include "rules/plain.h"
#include "state/wrappers.h"

/* Loading updates the scheduler's attributes, so its settings come from the config. */
static ckpt_value *scheduler_states(ckpt_doc *doc, const ckpt_run_optimizer *optimizer)
{
    ckpt_value *list = ckpt_list_new(doc), *steps = ckpt_int_new(doc, optimizer->scheduler_steps);
    if (optimizer->scheduler)
        ckpt_value_append(doc, list,
                          CKPT_MAP_OF(doc, {"last_step", steps}, {"_global_step", steps},
                                      {"_last_value", ckpt_run_rates(doc, optimizer, "lr")}));
    return list;
}

/* EMAHook's own state dict: its counter, then the weights being trained. */
static ckpt_value *swapped_average(ckpt_doc *doc, const ckpt_run *run)
{
    ckpt_value *map = ckpt_plain_state_dict(doc, NULL);
    ckpt_value_set(doc, map, "steps",
                   ckpt_scalar_tensor(doc, ckpt_int_new(doc, run->average_updates)));
    for (size_t i = 0; i < ckpt_value_count(run->weights); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(run->weights, i)),
                   *wrapped =
                       name ? ckpt_arena_print(&doc->arena, CKPT_MODULE_PREFIX "%s", name) : NULL;
        if (wrapped)
            ckpt_map_add(doc, map, ckpt_string_new(doc, wrapped), ckpt_value_item(run->weights, i));
    }
    return map;
}

ckpt_value *ckpt_mmengine_envelope(ckpt_checker *c, const ckpt_run *run)
{
    ckpt_doc *doc = c->doc;
    bool several = run->optimizer_count > 1;
    ckpt_value *optimizers = several ? ckpt_map_new(doc) : run->optimizers->state;
    ckpt_value *schedulers = several ? ckpt_map_new(doc) : scheduler_states(doc, run->optimizers);
    for (const ckpt_run_optimizer *optimizer = run->optimizers;
         optimizer < run->optimizers + run->optimizer_count; optimizer++) {
        if (run->scaler)
            ckpt_value_set(doc, optimizer->state, "loss_scaler", run->scaler);
        if (!several)
            continue;
        ckpt_value_set(doc, optimizers, optimizer->name, optimizer->state);
        ckpt_value_set(doc, schedulers, optimizer->name, scheduler_states(doc, optimizer));
    }
    if (several)
        ckpt_plan_remark(
            c->plan, false,
            "the optimizers keep their names, such as '%s'; those in the config must be the same",
            run->optimizers->name);
    if (run->average)
        ckpt_plan_remark(c->plan, false,
                         "resume with EMAHook: as in MMEngine's own saves, state_dict is the "
                         "average, and without the hook training goes on from that");
    return CKPT_MAP_OF(doc,
                       {"meta", CKPT_MAP_OF(doc, {"epoch", ckpt_int_new(doc, run->epochs)},
                                            {"iter", ckpt_int_new(doc, run->batches)})},
                       {"state_dict", run->average ? run->average : run->weights},
                       {"message_hub", CKPT_MAP_OF(doc, {"log_scalars", ckpt_map_new(doc)},
                                                   {"runtime_info", ckpt_map_new(doc)},
                                                   {"resumed_keys", ckpt_map_new(doc)})},
                       {"optimizer", optimizers}, {"param_schedulers", schedulers},
                       {"ema_state_dict", run->average ? swapped_average(doc, run) : NULL});
}
