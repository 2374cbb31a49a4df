/* torch.optim.SGD. */
#include "optim/optimizer.h"

enum { MOMENTUM = OPTIMIZER_LR + 1, DECAY, MAXIMIZE, DAMPENING, NESTEROV };

static const setting table[] = {
    [OPTIMIZER_LR] = {"lr", SETTING_FLOAT, {1e-3, 0}, 0, INFINITY},
    [MOMENTUM] = {"momentum", SETTING_FLOAT, {0, 0}, 0, INFINITY},
    [DECAY] = {"weight_decay", SETTING_FLOAT, {0, 0}, 0, INFINITY},
    [MAXIMIZE] = {.key = "maximize", .kind = SETTING_BOOL},
    [DAMPENING] = {"dampening", SETTING_FLOAT, {0, 0}, 0, 1},
    [NESTEROV] = {.key = "nesterov", .kind = SETTING_BOOL},
    OPTIMIZER_HINTS,
    {0},
};

static void slots(const char *names[MAX_SLOTS], const settings *values)
{
    names[0] = values->at[MOMENTUM].value != 0 ? "momentum_buffer" : NULL;
}

/* The buffer starts as the first gradient, undampened. */
static void coefficients(update_coefficients *out, const settings *values, int64_t update)
{
    double momentum = values->at[MOMENTUM].value;
    bool nesterov = values->at[NESTEROV].value != 0;
    out->penalty = (float)values->at[DECAY].value;
    out->rule.sgd = (sgd_coefficients){
        .lr = (float)values->at[OPTIMIZER_LR].value,
        .keep = (float)(update == 1 ? 0 : momentum),
        .gain = (float)(update == 1 ? 1 : 1 - values->at[DAMPENING].value),
        .gradient_share = nesterov ? 1 : 0,
        .buffer_share = (float)(nesterov ? momentum : 1),
    };
}

static const char *objection(const settings *values)
{
    bool plain = values->at[MOMENTUM].value > 0 && values->at[DAMPENING].value == 0;
    return values->at[NESTEROV].value != 0 && !plain
               ? "nesterov needs a momentum and no dampening; set momentum, such as 0.9"
               : NULL;
}

const optimizer_type optimizer_sgd = {"SGD", table, UPDATE_SGD, slots, coefficients, objection};
