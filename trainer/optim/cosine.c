/* torch.optim.lr_scheduler.CosineAnnealingLR, advanced once a step. */
#include "optim/optimizer.h"

enum { T_MAX, ETA_MIN };

static const setting table[] = {
    [T_MAX] = {"T_max", SETTING_INT, {SETTING_REQUIRED, 0}, 1, LARGEST_COUNT},
    [ETA_MIN] = {"eta_min", SETTING_FLOAT, {0, 0}, 0, INFINITY},
    {0},
};

static double rate(const settings *values, double base, int64_t step)
{
    double lowest = values->at[ETA_MIN].value;
    return lowest + (base - lowest) * (1 + cos(M_PI * (double)step / values->at[T_MAX].value)) / 2;
}

const schedule_type schedule_cosine = {"CosineAnnealingLR", table, "T_max", rate};
