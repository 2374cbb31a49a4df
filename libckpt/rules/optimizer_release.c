/* What each release of torch.optim does with steps and flags that another release saved. */
#include <string.h>

#include "plan/steps.h"
#include "rules/checker.h"
#include "util/text.h"

static bool is_algorithm(const ckpt_optimizer *optimizer, const char *name)
{
    return optimizer->algorithm && strcmp(optimizer->algorithm, name) == 0;
}

static bool is_adam(const ckpt_optimizer *optimizer)
{
    return ckpt_value_get(ckpt_value_item(optimizer->groups, 0), "amsgrad") &&
           optimizer->algorithm && strstr(optimizer->algorithm, "Adam");
}

/* Why the runtime cannot use a group's flag, or NULL. */
static const char *flag_problem(int *severity, const ckpt_runtime *runtime,
                                const ckpt_optimizer *optimizer, bool fused)
{
    *severity = CKPT_ERROR;
    if (ckpt_runtime_lacks(runtime, fused ? CKPT_FUSED : CKPT_TENSOR_STEPS)) {
        *severity = CKPT_WARNING;
        return "this release ignores it, and then has its steps in the wrong place";
    }
    if (runtime->cpu_only && !fused)
        return "on a CPU, the first step fails";
    if (runtime->cpu_only) {
        *severity = runtime->torch && is_adam(optimizer) ? CKPT_ERROR : CKPT_WARNING;
        return ckpt_runtime_has(runtime, CKPT_FUSED_ON_CPU)
                   ? NULL
                   : "on a CPU, the first step fails before torch 2.4";
    }
    bool left_on_host =
        (optimizer->number_steps && ckpt_runtime_lacks(runtime, CKPT_MOVES_NUMBER_STEPS)) ||
        (optimizer->host_steps && !runtime->framework &&
         ckpt_runtime_lacks(runtime, CKPT_MOVES_TENSOR_STEPS));
    return left_on_host ? "its steps are on the host, where this release leaves them, so the first "
                          "step fails"
                        : NULL;
}

static ckpt_status detect_flags(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        for (size_t i = 0; i < 2 * ckpt_value_count(role->optimizer->groups) && c->runtime.given;
             i++) {
            ckpt_value *group = ckpt_value_item(role->optimizer->groups, i / 2);
            bool fused = i % 2;
            const char *flag = fused ? "fused" : "capturable";
            int severity;
            const char *problem = ckpt_flag_is_set(group, flag) && group->kind == CKPT_MAP
                                      ? flag_problem(&severity, &c->runtime, role->optimizer, fused)
                                      : NULL;
            if (!problem || !ckpt_found(c, CKPT_ISSUE(severity, CKPT_FIX_EXACT, true),
                                        ckpt_at(group, flag), "the group is %s; %s", flag, problem))
                continue;
            ckpt_plan_put(c->plan, group, flag,
                          fused ? ckpt_none_new(c->doc) : ckpt_bool_new(c->doc, false));
            ckpt_plan_tell(c->plan, ckpt_at(group, flag), "True", fused ? "None" : "False", false);
        }
    }
    return CKPT_OK;
}

static const ckpt_value *first_with_step(const ckpt_optimizer *optimizer)
{
    CKPT_EACH_ENTRY (entry, optimizer) {
        if (entry->step)
            return entry->slots;
    }
    return optimizer->groups;
}

static bool is_capturable(const ckpt_checker *c, const ckpt_optimizer *optimizer)
{
    const ckpt_value *group = ckpt_value_item(optimizer->groups, 0);
    return ckpt_flag_is_set(group, "capturable") ||
           (ckpt_flag_is_set(group, "fused") && !ckpt_runtime_lacks(&c->runtime, CKPT_FUSED));
}

static bool wants_integers_for_device(ckpt_checker *c, const ckpt_optimizer *optimizer)
{
    const ckpt_runtime *runtime = &c->runtime;
    bool asserts = ckpt_runtime_has(runtime, CKPT_ASSERTS_HOST_STEPS);
    ckpt_place place = ckpt_at(first_with_step(optimizer), "step");
    if (runtime->cpu_only || (runtime->torch && !asserts))
        return false;
    if (asserts && runtime->framework == CKPT_LIGHTNING)
        return ckpt_found(
            c, CKPT_ISSUE(CKPT_ERROR), place,
            "the file is sound, and the loader is at fault: Lightning moves steps to the GPU after "
            "loading, and torch 1.12.0 then asserts; upgrade torch to 1.12.1");
    if (optimizer->device_steps > 0)
        return ckpt_found(c, CKPT_ISSUE(asserts ? CKPT_ERROR : CKPT_WARNING, CKPT_FIX_EXACT), place,
                          "the steps are on a GPU though the optimizer is not capturable, which "
                          "torch 1.12.0 asserts against");
    /* Groups gained `capturable` in 1.12 and `differentiable` in the release after. */
    const ckpt_value *group = ckpt_value_item(optimizer->groups, 0);
    bool from_1_12 =
        ckpt_value_get(group, "capturable") && !ckpt_value_get(group, "differentiable");
    bool maps_to_gpu = runtime->framework == CKPT_MMENGINE ||
                       ckpt_layout_is(c, &ckpt_layout_mmengine) ||
                       ckpt_layout_is(c, &ckpt_layout_mmcv);
    int severity = !asserts ? (maps_to_gpu && from_1_12 ? CKPT_NOTE : CKPT_IRRELEVANT)
                   : runtime->framework == CKPT_MMENGINE ? CKPT_ERROR
                                                         : CKPT_WARNING;
    return optimizer->host_steps > 0 &&
           ckpt_found(
               c, CKPT_ISSUE(severity, CKPT_FIX_EXACT, asserts), place,
               "the file is sound, and the loader is at fault: a GPU as map_location, which "
               "MMEngine and MMCV pass, moves these steps there, and torch 1.12.0 then asserts");
}

static ckpt_status detect_step_device(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        if (is_adam(role->optimizer) && !is_capturable(c, role->optimizer) &&
            wants_integers_for_device(c, role->optimizer))
            CKPT_TRY(ckpt_plan_integer_steps(c->plan, role, c->err));
    }
    return CKPT_OK;
}

static bool wants_integers_for_type(ckpt_checker *c, const ckpt_optimizer *optimizer)
{
    const ckpt_value *slots = first_with_step(optimizer);
    const ckpt_tensor *first = ckpt_value_tensor(ckpt_value_get(slots, "step"));
    ckpt_place place = ckpt_at(slots, "step");
    if (optimizer->entry_count == 0 || optimizer->host_steps + optimizer->device_steps == 0)
        return false;
    if (optimizer->number_steps > 0 && first &&
        !ckpt_runtime_lacks(&c->runtime, CKPT_TENSOR_STEPS)) {
        bool stops = ckpt_runtime_has(&c->runtime, CKPT_JUDGES_STEPS_BY_FIRST) ||
                     (is_algorithm(optimizer, "Adagrad") &&
                      ckpt_runtime_has(&c->runtime, CKPT_ADAGRAD_JUDGES_BY_FIRST));
        return ckpt_found(c, CKPT_ISSUE(ckpt_if_it_stops(c->runtime.torch, stops), CKPT_FIX_EXACT),
                          place,
                          "this step is a tensor and later ones are numbers; torch 1.12 to 2.1 go "
                          "by the first, and fail on the rest");
    }
    if (!ckpt_runtime_lacks(&c->runtime, CKPT_TENSOR_STEPS))
        return false;
    if (first && first->rank > 0 && ckpt_value_get(slots, "exp_avg"))
        return ckpt_found(
            c, CKPT_ISSUE(CKPT_ERROR, CKPT_FIX_EXACT), place,
            "the steps are tensors with a dimension, on which torch before 1.12 raises TypeError");
    return ckpt_found(c, CKPT_ISSUE(CKPT_WARNING, CKPT_FIX_EXACT, true), place,
                      "the steps are tensors, which torch before 1.12 casts to the weights' type: "
                      "the run drifts, and half precision corrupts the count");
}

static ckpt_status detect_step_type(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        if (wants_integers_for_type(c, role->optimizer))
            CKPT_TRY(ckpt_plan_integer_steps(c->plan, role, c->err));
    }
    return CKPT_OK;
}

/* The first release whose optimizer of this kind reads the setting. */
static int first_release_reading(const ckpt_optimizer *optimizer, bool maximize)
{
    static const struct {
        const char *algorithm;
        int maximize, decoupled_decay;
    } releases[] = {
        {"SGD", CKPT_TORCH(1, 11), 0},
        {"Adamax", CKPT_TORCH(1, 12), 0},
        {"Adagrad", CKPT_TORCH(1, 12), 0},
        {"Adadelta", CKPT_TORCH(1, 12), 0},
        {"RMSprop", CKPT_TORCH(1, 13), 0},
        {"ASGD", CKPT_TORCH(1, 13), 0},
        {"Rprop", CKPT_TORCH(1, 13), 0},
        {"NAdam", CKPT_TORCH(2, 4), CKPT_TORCH(2, 1)},
        {"Adam-like", CKPT_TORCH(2, 4), CKPT_TORCH(2, 3)}, /* RAdam */
    };
    for (size_t i = 0; i < CKPT_COUNT_OF(releases); i++)
        if (is_algorithm(optimizer, releases[i].algorithm))
            return maximize ? releases[i].maximize : releases[i].decoupled_decay;
    return is_adam(optimizer) && maximize ? CKPT_TORCH(1, 11) : 0;
}

static void check_settings(ckpt_checker *c, const ckpt_optimizer *optimizer,
                           const ckpt_value *group)
{
    static const char *const settings[] = {"decoupled_weight_decay", "maximize"};
    double decay = 0;
    ckpt_value_float(&decay, ckpt_value_get(group, "weight_decay"));
    for (int maximize = decay == 0; maximize < 2; maximize++)
        if (ckpt_flag_is_set(group, settings[maximize]) &&
            c->runtime.torch < first_release_reading(optimizer, maximize))
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(group, settings[maximize]),
                       "this release silently ignores the setting, and so trains differently");
    if (decay != 0 && is_algorithm(optimizer, "AdamW") &&
        ckpt_runtime_lacks(&c->runtime, CKPT_DECOUPLED_DECAY))
        ckpt_found(c, CKPT_ISSUE(CKPT_NOTE), ckpt_at(group, settings[0]),
                   "before torch 2.7 the class decides how weights decay, so load this into AdamW "
                   "and not Adam");
}

static ckpt_status detect_ignored(ckpt_checker *c)
{
    static const struct {
        const char *algorithm;
        int release;
    } arrivals[] = {
        {"NAdam", CKPT_TORCH(1, 10)}, {"Adafactor", CKPT_TORCH(2, 5)}, {"Muon", CKPT_TORCH(2, 9)}};
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        for (size_t i = 0; i < ckpt_value_count(role->optimizer->groups) && c->runtime.torch; i++)
            check_settings(c, role->optimizer, ckpt_value_item(role->optimizer->groups, i));
        for (size_t i = 0; i < CKPT_COUNT_OF(arrivals) && c->runtime.torch; i++)
            if (is_algorithm(role->optimizer, arrivals[i].algorithm) &&
                c->runtime.torch < arrivals[i].release)
                ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(role->value, NULL),
                           "this release's torch.optim has no %s", arrivals[i].algorithm);
    }
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_capturable = {
    {"capturable", "A capturable or fused group cannot run in this release or on this machine",
     "Clearing the flag picks the ordinary code for the same update.",
     CKPT_SYMPTOMS("If capturable=True", "`fused=True` requires",
                   "Could not run 'aten::_fused_adam")},
    detect_flags,
    CKPT_WILL_NOT_RESUME,
    .mends = true,
    .portability = true,
};

const ckpt_rule ckpt_rule_step_device = {
    {"step-device",
     "Adam's steps are on a GPU, or the loader will put them there, and torch 1.12.0 asserts",
     "`ckpt migrate --steps-to-cpu` stores them as integers. Each new save needs it again, until "
     "torch is 1.12.1 or later.",
     CKPT_SYMPTOMS("state_steps should not be CUDA tensors", "If capturable=False")},
    detect_step_device,
    CKPT_WILL_NOT_RESUME,
    .mends = true,
    .portability = true,
    .command = CKPT_NAMES("migrate", "--steps-to-cpu"),
    .command_serves_all = true,
};

const ckpt_rule ckpt_rule_step_type = {
    {"step-type", "Steps are tensors where this release needs numbers, or a mix of the two",
     "Every release takes plain integers.",
     CKPT_SYMPTOMS("must contain a list of singleton tensors", "must be Number, not Tensor")},
    detect_step_type,
    CKPT_WILL_NOT_RESUME,
    .mends = true,
    .portability = true,
};

const ckpt_rule ckpt_rule_ignored_setting = {
    {"ignored-setting", "This release predates a setting or an optimizer that the run uses",
     "No edit can stand in for it. Use a newer release.", CKPT_NO_SYMPTOMS},
    detect_ignored,
    .on_error = CKPT_WILL_NOT_RESUME,
};
