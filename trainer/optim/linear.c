/* LinearLR and ConstantLR of torch.optim.lr_scheduler, which scale the rate for a while. */
#include "optim/schedule.h"

enum { START_FACTOR, END_FACTOR, RAMP_LENGTH };
static const setting linear_table[] = {
    [START_FACTOR] = {"start_factor", SETTING_FLOAT, {1.0 / 3, 0}, 0, 1},
    [END_FACTOR] = {"end_factor", SETTING_FLOAT, {1, 0}, 0, 1},
    [RAMP_LENGTH] = {"total_iters", SETTING_INT, {5, 0}, 1, LARGEST_COUNT},
    {0},
};

static double linear_rate(const schedule *plan, double base, int64_t position)
{
    const setting_value *at = plan->values.at;
    double done = fmin((double)position / at[RAMP_LENGTH].value, 1);
    return base * (at[START_FACTOR].value + (at[END_FACTOR].value - at[START_FACTOR].value) * done);
}

const schedule_type schedule_linear = {"LinearLR", linear_table, KEYS(SCHEDULE_KEYS),
                                       .telling_key = "start_factor", .rate = linear_rate};

enum { FACTOR, HOLD_LENGTH };
static const setting constant_table[] = {
    [FACTOR] = {"factor", SETTING_FLOAT, {1.0 / 3, 0}, 0, 1},
    [HOLD_LENGTH] = {"total_iters", SETTING_INT, {5, 0}, 0, LARGEST_COUNT},
    {0},
};

static double constant_rate(const schedule *plan, double base, int64_t position)
{
    const setting_value *at = plan->values.at;
    return (double)position < at[HOLD_LENGTH].value ? base * at[FACTOR].value : base;
}

const schedule_type schedule_constant = {"ConstantLR", constant_table, KEYS(SCHEDULE_KEYS),
                                         .telling_key = "total_iters", .rate = constant_rate};
