/* The loss scaler's settings, rule and state. */
#include "optim/scaler.h"

#include <float.h>

enum { GROWTH_FACTOR, BACKOFF_FACTOR, GROWTH_INTERVAL, INIT_SCALE };
static const setting table[] = {
    [GROWTH_FACTOR] = {"growth_factor", SETTING_FLOAT, {2, 0}, 1, 65536},
    [BACKOFF_FACTOR] = {"backoff_factor", SETTING_FLOAT, {0.5, 0}, 1e-6, 1},
    [GROWTH_INTERVAL] = {"growth_interval", SETTING_INT, {2000, 0}, 1, LARGEST_COUNT},
    [INIT_SCALE] = {"init_scale", SETTING_FLOAT, {65536, 0}, 1e-6, 3e38},
    {0},
};

ckpt_status scaler_configure(loss_scaler *out, const section *root, bool needed, ckpt_error *err)
{
    section in;
    TRY(section_object(&in, root, "scaler", needed ? SECTION_IMPLIED : SECTION_OPTIONAL, err));
    *out = (loss_scaler){.enabled = in.json != NULL, .scale = 1};
    if (!out->enabled)
        return CKPT_OK;
    TRY(section_read(&out->values, &in, table, NULL, err));
    out->scale = (float)out->values.at[INIT_SCALE].value;
    return CKPT_OK;
}

void scaler_advance(loss_scaler *self, bool overflowed)
{
    const setting_value *at = self->values.at;
    if (!self->enabled || (!overflowed && (double)++self->good_steps < at[GROWTH_INTERVAL].value))
        return;
    double next = self->scale * at[overflowed ? BACKOFF_FACTOR : GROWTH_FACTOR].value;
    if (next >= FLT_MIN && next <= FLT_MAX)
        self->scale = (float)next;
    self->good_steps = 0;
}

ckpt_value *scaler_state(ckpt_doc *doc, const loss_scaler *self)
{
    if (!self->enabled)
        return NULL;
    ckpt_value *state = ckpt_map_new(doc);
    ckpt_value_set(doc, state, "scale", ckpt_float_new(doc, self->scale));
    for (int i = 0; i < INIT_SCALE; i++)
        ckpt_value_set(doc, state, table[i].key,
                       setting_to_value(doc, &table[i], self->values.at[i]));
    ckpt_value_set(doc, state, "_growth_tracker", ckpt_int_new(doc, self->good_steps));
    return state;
}

bool scaler_restore(loss_scaler *self, const ckpt_value *state)
{
    double scale = 0;
    int64_t good_steps = 0;
    ckpt_value_float(&scale, ckpt_value_get(state, "scale"));
    ckpt_value_int(&good_steps, ckpt_value_get(state, "_growth_tracker"));
    if (!(scale >= FLT_MIN && scale <= FLT_MAX) || (double)good_steps > LARGEST_COUNT)
        return false;
    self->scale = (float)scale;
    self->good_steps = good_steps;
    return true;
}
