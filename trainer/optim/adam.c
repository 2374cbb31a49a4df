/* torch.optim.Adam and AdamW, which differ only in how they decay weights. */
#include "optim/optimizer.h"

enum { LR = OPTIMIZER_LR, BETAS, EPS, WEIGHT_DECAY, DECOUPLED };

#define BELOW_ONE 0x1.fffffffffffffp-1
#define ADAM_SETTINGS(default_decay, decoupled)                                                    \
    (const setting[])                                                                              \
    {                                                                                              \
        [LR] = {"lr", SETTING_FLOAT, {1e-3, 0}, 0, INFINITY},                                      \
        [BETAS] = {"betas", SETTING_PAIR, {0.9, 0.999}, 0, BELOW_ONE},                             \
        [EPS] = {"eps", SETTING_FLOAT, {1e-8, 0}, 0, INFINITY},                                    \
        [WEIGHT_DECAY] = {"weight_decay", SETTING_FLOAT, {default_decay, 0}, 0, INFINITY},         \
        [DECOUPLED] = {"decoupled_weight_decay", SETTING_FIXED, {decoupled, 0}, 0, 1},             \
        {.key = "amsgrad", .kind = SETTING_FIXED}, {.key = "maximize", .kind = SETTING_FIXED},     \
        {.key = "foreach", .kind = SETTING_HINT}, {.key = "fused", .kind = SETTING_HINT},          \
        {.key = "capturable", .kind = SETTING_HINT},                                               \
        {.key = "differentiable", .kind = SETTING_HINT}, {0},                                      \
    }

/* Like PyTorch, works in double and rounds each coefficient once. */
static void coefficients(update_coefficients *out, const settings *values, double lr,
                         int64_t update)
{
    double beta1 = values->at[BETAS].value, beta2 = values->at[BETAS].second;
    double decay = values->at[WEIGHT_DECAY].value;
    bool decoupled = values->at[DECOUPLED].value != 0;
    out->rule.adam = (adam_coefficients){
        .shrink = (float)(decoupled ? 1 - lr * decay : 1),
        .penalty = (float)(decoupled ? 0 : decay),
        .one_minus_beta1 = (float)(1 - beta1),
        .beta2 = (float)beta2,
        .one_minus_beta2 = (float)(1 - beta2),
        .step_size = (float)(lr / (1 - pow(beta1, (double)update))),
        .correction = (float)sqrt(1 - pow(beta2, (double)update)),
        .eps = (float)values->at[EPS].value,
    };
}

const optimizer_type optimizer_adam = {
    "Adam", ADAM_SETTINGS(0, false), UPDATE_ADAM, {"exp_avg", "exp_avg_sq"}, 2, coefficients,
};

const optimizer_type optimizer_adamw = {
    "AdamW", ADAM_SETTINGS(1e-2, true), UPDATE_ADAM, {"exp_avg", "exp_avg_sq"}, 2, coefficients,
};
