/* torch.optim.RMSprop. */
#include "optim/optimizer.h"

enum { MOMENTUM = OPTIMIZER_LR + 1, DECAY, MAXIMIZE, ALPHA, EPS, CENTERED };

static const setting table[] = {
    [OPTIMIZER_LR] = {"lr", SETTING_FLOAT, {1e-2, 0}, 0, INFINITY},
    [MOMENTUM] = {"momentum", SETTING_FLOAT, {0, 0}, 0, INFINITY},
    [DECAY] = {"weight_decay", SETTING_FLOAT, {0, 0}, 0, INFINITY},
    [MAXIMIZE] = {.key = "maximize", .kind = SETTING_BOOL},
    [ALPHA] = {"alpha", SETTING_FLOAT, {0.99, 0}, 0, 1},
    [EPS] = {"eps", SETTING_FLOAT, {1e-8, 0}, 0, INFINITY},
    [CENTERED] = {.key = "centered", .kind = SETTING_BOOL},
    OPTIMIZER_HINTS,
    {0},
};

static void slots(const char *names[MAX_SLOTS], const settings *values)
{
    names[0] = "square_avg";
    names[1] = values->at[MOMENTUM].value != 0 ? "momentum_buffer" : NULL;
    names[2] = values->at[CENTERED].value != 0 ? "grad_avg" : NULL;
}

static void coefficients(update_coefficients *out, const settings *values, int64_t update)
{
    (void)update;
    out->penalty = (float)values->at[DECAY].value;
    out->rule.rmsprop = (rmsprop_coefficients){
        .lr = (float)values->at[OPTIMIZER_LR].value,
        .alpha = (float)values->at[ALPHA].value,
        .one_minus_alpha = (float)(1 - values->at[ALPHA].value),
        .eps = (float)values->at[EPS].value,
        .momentum = (float)values->at[MOMENTUM].value,
    };
}

const optimizer_type optimizer_rmsprop = {
    "RMSprop", table, UPDATE_RMSPROP, slots, coefficients, NULL,
};
