/* The loss scaler, which keeps fp16 gradients in range: torch.amp.GradScaler's rule and state. */
#ifndef TRAINER_OPTIM_SCALER_H
#define TRAINER_OPTIM_SCALER_H

#include "config/config.h"

typedef struct {
    bool enabled;
    float scale;        /* 1 unless enabled */
    int64_t good_steps; /* since the scale last changed */
    settings values;
} loss_scaler;

/* The scaler is on if the config has "scaler", or the precision `needs` it. */
ckpt_status scaler_configure(loss_scaler *out, const section *root, bool needed, ckpt_error *err);
void scaler_advance(loss_scaler *self, bool overflowed);
/* NULL if it is off. */
ckpt_value *scaler_state(ckpt_doc *doc, const loss_scaler *self);
/* Returns false, changing nothing, if `state` holds no usable scale. */
bool scaler_restore(loss_scaler *self, const ckpt_value *state);

#endif
