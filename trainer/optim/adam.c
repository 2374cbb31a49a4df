/* torch.optim.Adam and AdamW, which differ only in how they decay weights. */
#include "optim/optimizer.h"

enum { BETAS = OPTIMIZER_LR + 1, DECAY, MAXIMIZE, EPS, DECOUPLED, AMSGRAD };

#define BELOW_ONE 0x1.fffffffffffffp-1
#define ADAM_SETTINGS(default_decay, decoupling, decoupled)                                        \
    (const setting[])                                                                              \
    {                                                                                              \
        [OPTIMIZER_LR] = {"lr", SETTING_FLOAT, {1e-3, 0}, 0, INFINITY},                            \
        [BETAS] = {"betas", SETTING_PAIR, {0.9, 0.999}, 0, BELOW_ONE},                             \
        [DECAY] = {"weight_decay", SETTING_FLOAT, {default_decay, 0}, 0, INFINITY},                \
        [MAXIMIZE] = {.key = "maximize", .kind = SETTING_BOOL},                                    \
        [EPS] = {"eps", SETTING_FLOAT, {1e-8, 0}, 0, INFINITY},                                    \
        [DECOUPLED] = {"decoupled_weight_decay", decoupling, {decoupled, 0}, 0, 1},                \
        [AMSGRAD] = {.key = "amsgrad", .kind = SETTING_BOOL}, OPTIMIZER_HINTS, {0},                \
    }

static void slots(const char *names[MAX_SLOTS], const settings *values)
{
    names[0] = "exp_avg";
    names[1] = "exp_avg_sq";
    names[2] = values->at[AMSGRAD].value != 0 ? "max_exp_avg_sq" : NULL;
}

static void coefficients(update_coefficients *out, const settings *values, int64_t update)
{
    double beta1 = values->at[BETAS].value, beta2 = values->at[BETAS].second;
    double lr = values->at[OPTIMIZER_LR].value, decay = values->at[DECAY].value;
    bool decoupled = values->at[DECOUPLED].value != 0;
    out->penalty = (float)(decoupled ? 0 : decay);
    out->rule.adam = (adam_coefficients){
        .shrink = (float)(decoupled ? 1 - lr * decay : 1),
        .one_minus_beta1 = (float)(1 - beta1),
        .beta2 = (float)beta2,
        .one_minus_beta2 = (float)(1 - beta2),
        .step_size = (float)(lr / (1 - pow(beta1, (double)update))),
        .correction = (float)sqrt(1 - pow(beta2, (double)update)),
        .eps = (float)values->at[EPS].value,
    };
}

const optimizer_type optimizer_adam = {
    "Adam", ADAM_SETTINGS(0, SETTING_BOOL, false), UPDATE_ADAM, slots, coefficients, NULL,
};

const optimizer_type optimizer_adamw = {
    "AdamW", ADAM_SETTINGS(1e-2, SETTING_FIXED, true), UPDATE_ADAM, slots, coefficients, NULL,
};
