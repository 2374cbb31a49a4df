/* Optimizer steps as plain integers. torch 1.12.0 asserts that steps are not on a GPU, and a tag of
 * "cpu" does not keep them off it, since `map_location` overrides every tag. Every release of
 * torch.optim turns an integer into the tensor that it needs. */
#include "plan/steps.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/walk.h"
#include "plan/plan.h"
#include "scan/elements.h"
#include "scan/verify.h"
#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

static bool is_tensor_step(const ckpt_optimizer_entry *entry)
{
    return ckpt_value_is(entry->step, CKPT_TENSOR) &&
           entry->step->tensor->form != CKPT_TENSOR_NUMPY;
}

static const char *step_path(ckpt_plan *plan, const ckpt_role *role, size_t index)
{
    char key[400];
    ckpt_path_format(key, sizeof key,
                     &(ckpt_path){.key = role->optimizer->entries[index].key, .index = index});
    return ckpt_path_below(plan->doc, role->path, "state/%s/step", key);
}

/* Names that scripts add to a group for their own use. */
static bool is_annotation(const char *key, const ckpt_value *value)
{
    return value->kind == CKPT_STRING ||
           ckpt_name_has_any_word(key, CKPT_NAMES("lr", "decay", "name", "names", "mult", "scale"));
}

/* torch.optim turns an integer back into a tensor. Other optimizers may not, and only torch.optim's
 * Adam and AdamW have the assertion. */
static bool takes_integers(const ckpt_optimizer *optimizer)
{
    static const char *const settings[] = {"params",
                                           "betas",
                                           "eps",
                                           "amsgrad",
                                           "maximize",
                                           "foreach",
                                           "capturable",
                                           "differentiable",
                                           "fused",
                                           "momentum",
                                           "dampening",
                                           "nesterov",
                                           "initial_accumulator_value",
                                           "rho",
                                           "alpha",
                                           "centered",
                                           "lambd",
                                           "t0",
                                           "etas",
                                           "step_sizes",
                                           "d",
                                           "max_momentum",
                                           "base_momentum",
                                           NULL};
    const ckpt_value *group = ckpt_value_item(optimizer->groups, 0);
    for (size_t i = 0; i < optimizer->entry_count; i++) {
        const ckpt_tensor *moment =
            ckpt_value_tensor(ckpt_value_get(optimizer->entries[i].slots, "exp_avg"));
        if (moment && moment->form == CKPT_TENSOR_WRAPPER && !ckpt_value_get(group, "capturable"))
            return false;
    }
    if (ckpt_value_get(group, "amsgrad") && ckpt_value_get(group, "capturable"))
        return true;
    for (size_t i = 0; i < ckpt_value_count(group); i++) {
        const char *key = ckpt_value_string(ckpt_value_key(group, i));
        if (key && !ckpt_name_among(key, settings) &&
            !is_annotation(key, ckpt_value_item(group, i)))
            return false;
    }
    return true;
}

/* Releases up to 2.1 look at the first step only and treat the rest alike, so it is all or none. */
static ckpt_status check_convertible(bool *out, ckpt_plan *plan, const ckpt_role *role,
                                     ckpt_error *err)
{
    const ckpt_optimizer *optimizer = role->optimizer;
    const char *name = ckpt_optimizer_title(role);
    *out = false;
    if (!takes_integers(optimizer)) {
        ckpt_plan_remark(
            plan, false,
            "%s is left alone: it is not one of torch.optim's, and may need its steps as tensors",
            name);
        return CKPT_OK;
    }
    if (optimizer->device_step_groups > 0) {
        bool mixed = optimizer->device_step_groups < ckpt_value_count(optimizer->groups);
        ckpt_plan_remark(
            plan, mixed,
            mixed
                ? "%s is left alone: its capturable or fused groups need their steps on the "
                  "device, and PyTorch cannot load a mix of tensors and integers"
                : "%s is left alone: it is capturable or fused, so its steps belong on the device",
            name);
        return CKPT_OK;
    }
    for (size_t i = 0; i < optimizer->entry_count; i++) {
        const ckpt_optimizer_entry *entry = &optimizer->entries[i];
        int64_t step;
        if (!is_tensor_step(entry) ||
            (ckpt_value_int(&step, entry->step) && ckpt_map_slot(entry->slots, "step")))
            continue;
        if (ckpt_tensor_verify(entry->step->tensor, &plan->doc->reader, err) != CKPT_OK)
            return ckpt_name_damage(plan->doc, err);
        ckpt_plan_remark(plan, true, "%s is left alone: %s is not one whole number", name,
                         step_path(plan, role, i));
        return CKPT_OK;
    }
    *out = true;
    return CKPT_OK;
}

static ckpt_status convert(ckpt_plan *plan, const ckpt_role *role, ckpt_error *err)
{
    for (size_t i = 0; i < role->optimizer->entry_count; i++) {
        const ckpt_optimizer_entry *entry = &role->optimizer->entries[i];
        int64_t step;
        char before[200], after[40];
        if (!is_tensor_step(entry))
            continue;
        if (!ckpt_value_int(&step, entry->step))
            return CKPT_FAIL(
                err, CKPT_IO, plan->doc->info.path,
                "a step could be read once but not twice; check the disk and try again");
        ckpt_plan_set(plan, ckpt_map_slot(entry->slots, "step"), ckpt_int_new(plan->doc, step));
        snprintf(before, sizeof before, "%s tensor on %s",
                 ckpt_dtype_name(entry->step->tensor->dtype),
                 ckpt_tensor_device(entry->step->tensor));
        snprintf(after, sizeof after, "integer %" PRId64, step);
        ckpt_plan_tell_path(plan, step_path(plan, role, i), before, after, false);
    }
    return CKPT_OK;
}

ckpt_status ckpt_plan_integer_steps(ckpt_plan *plan, const ckpt_role *role, ckpt_error *err)
{
    bool convertible = false;
    if (role->optimizer->host_steps + role->optimizer->device_steps > 0)
        CKPT_TRY(check_convertible(&convertible, plan, role, err));
    return convertible ? convert(plan, role, err) : CKPT_OK;
}

/* Without its groups, there is no telling whether such state is capturable. */
static ckpt_walk_step remark_on_stray_state(void *context, ckpt_value *value, const ckpt_path *path)
{
    if (ckpt_is_optimizer(value))
        return CKPT_WALK_PAST;
    if (!ckpt_value_tensor(ckpt_value_get(value, "step")) || !ckpt_value_get(value, "exp_avg"))
        return CKPT_WALK_INTO;
    char name[400];
    ckpt_path_format(name, sizeof name, path);
    ckpt_plan_remark(
        context, true,
        "%s is left alone: it looks like optimizer state, but has no param_groups beside it", name);
    return CKPT_WALK_STOP;
}

ckpt_status ckpt_plan_steps_to_cpu(ckpt_plan *plan, ckpt_error *err)
{
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_plan_roles(&roles, plan, err));
    size_t optimizers = 0, earlier_changes = plan->change_count;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        optimizers += role->kind == CKPT_ROLE_OPTIMIZER;
        if (role->kind == CKPT_ROLE_OPTIMIZER)
            CKPT_TRY(ckpt_plan_integer_steps(plan, role, err));
    }
    size_t remarks = plan->remark_count;
    CKPT_TRY(
        ckpt_walk(plan->doc, plan->doc->root, CKPT_WALK_ONCE, remark_on_stray_state, plan, err));
    if (optimizers == 0 && plan->remark_count == remarks)
        ckpt_plan_remark(plan, false, "found no optimizer state");
    bool old_lightning = ckpt_roles_follow(roles, &ckpt_layout_lightning) && roles->version &&
                         ckpt_name_starts(roles->version, "1.");
    if (old_lightning && plan->change_count > earlier_changes)
        ckpt_plan_remark(plan, false,
                         "Lightning 1 moves steps to the GPU after loading, whatever the file "
                         "holds; if torch 1.12.0 still asserts, upgrade it to 1.12.1");
    return ckpt_doc_check_whole(plan->doc, err);
}
