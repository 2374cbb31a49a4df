/* torch.optim.lr_scheduler.CosineAnnealingLR. */
#include "optim/schedule.h"

enum { T_MAX, ETA_MIN };

static const setting table[] = {
    [T_MAX] = {"T_max", SETTING_INT, {SETTING_REQUIRED, 0}, 1, LARGEST_COUNT},
    [ETA_MIN] = {"eta_min", SETTING_FLOAT, {0, 0}, 0, INFINITY},
    {0},
};

static double rate(const schedule *plan, double base, int64_t position)
{
    double lowest = plan->values.at[ETA_MIN].value, length = plan->values.at[T_MAX].value;
    return lowest + (base - lowest) * (1 + cos(M_PI * (double)position / length)) / 2;
}

const schedule_type schedule_cosine = {
    "CosineAnnealingLR",    table,        KEYS(SCHEDULE_KEYS),
    .telling_key = "T_max", .rate = rate, .length_key = "T_max",
};
