/* StepLR, MultiStepLR and ExponentialLR of torch.optim.lr_scheduler, which multiply the rate by
 * `gamma` from time to time. */
#include "optim/schedule.h"

enum { GAMMA, STEP_SIZE };

static const setting step_table[] = {
    [GAMMA] = {"gamma", SETTING_FLOAT, {0.1, 0}, 0, INFINITY},
    [STEP_SIZE] = {"step_size", SETTING_INT, {SETTING_REQUIRED, 0}, 1, LARGEST_COUNT},
    {0},
};
static const setting multi_step_table[] = {{"gamma", SETTING_FLOAT, {0.1, 0}, 0, INFINITY}, {0}};
static const setting exponential_table[] = {
    {"gamma", SETTING_FLOAT, {SETTING_REQUIRED, 0}, 0, INFINITY},
    {0},
};

static double decayed(const schedule *plan, double base, int64_t times)
{
    return base * pow(plan->values.at[GAMMA].value, (double)times);
}

static double step_rate(const schedule *plan, double base, int64_t position)
{
    return decayed(plan, base, position / (int64_t)plan->values.at[STEP_SIZE].value);
}

static double multi_step_rate(const schedule *plan, double base, int64_t position)
{
    int64_t passed = 0;
    for (const cJSON *milestone = plan->numbers->child; milestone; milestone = milestone->next)
        passed += milestone->valuedouble <= (double)position;
    return decayed(plan, base, passed);
}

static ckpt_status read_milestones(schedule *plan, const section *in, size_t groups,
                                   ckpt_error *err)
{
    (void)groups;
    section list;
    TRY(section_list(&list, in, "milestones", SECTION_REQUIRED, err));
    for (const cJSON *item = list.json->child; item; item = item->next) {
        double milestone = cJSON_GetNumberValue(item);
        if (!(milestone >= 0) || milestone != floor(milestone))
            return section_fail(&list, NULL, err, "must list whole numbers from 0 up");
    }
    plan->numbers = list.json;
    return CKPT_OK;
}

const schedule_type schedule_step = {"StepLR", step_table, KEYS(SCHEDULE_KEYS),
                                     .telling_key = "step_size", .rate = step_rate};

const schedule_type schedule_multi_step = {
    .name = "MultiStepLR",
    .settings = multi_step_table,
    .other_keys = KEYS(SCHEDULE_KEYS, "milestones"),
    .telling_key = "milestones",
    .rate = multi_step_rate,
    .read = read_milestones,
};

const schedule_type schedule_exponential = {"ExponentialLR", exponential_table, KEYS(SCHEDULE_KEYS),
                                            .telling_key = "gamma", .rate = decayed};
