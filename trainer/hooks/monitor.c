/* Follows one validation score, for the hooks that act on its best value. */
#include "hooks/monitor.h"
#include "base/hint.h"
#include "run/checkpoint.h"

#include <string.h>

static ckpt_status find_score(monitor *out, const scores *known, const section *in, const char *key,
                              ckpt_error *err)
{
    TRY(section_text(&out->name, in, key, "loss", err));
    if (!known->count)
        return section_fail(in, key, err, "follows a validation score; add \"validation\"");
    name_hint hint = {.given = out->name};
    for (out->index = 0; out->index < known->count; out->index++) {
        if (strcmp(known->names[out->index], out->name) == 0)
            return CKPT_OK;
        name_hint_offer(&hint, known->names[out->index]);
    }
    return section_fail(in, key, err, "validation has no score \"%s\"; %s", out->name,
                        name_hint_advice(&hint));
}

ckpt_status monitor_configure(monitor *out, const trainer *run, const section *in, const char *key,
                              ckpt_error *err)
{
    const scores *known = &run->validation;
    const char *mode;
    TRY(find_score(out, known, in, key, err));
    TRY(section_text(&mode, in, "mode", known->lower_is_better[out->index] ? "min" : "max", err));
    out->lower_is_better = strcmp(mode, "min") == 0;
    out->best_step = NO_STEP;
    if (!out->lower_is_better && strcmp(mode, "max") != 0)
        return section_fail(in, "mode", err, "must be \"min\" or \"max\"");
    return CKPT_OK;
}

bool monitor_improves(monitor *self, const trainer *run, double margin)
{
    double score = run->validation.values[self->index];
    double gain = self->lower_is_better ? self->best - score : score - self->best;
    if (run->validation.step != run->step || isnan(score) ||
        (self->best_step != NO_STEP && !(gain > margin)))
        return false;
    self->best = score;
    self->best_step = run->step;
    return true;
}

static phrase purpose(const monitor *self)
{
    return phrase_of("%s %s", self->lower_is_better ? "min" : "max", self->name);
}

void monitor_save(ckpt_value *map, ckpt_doc *doc, const monitor *self)
{
    if (self->best_step == NO_STEP)
        return;
    ckpt_value_set(doc, map, "monitor", ckpt_string_new(doc, purpose(self).text));
    ckpt_value_set(doc, map, "best", ckpt_float_new(doc, self->best));
    ckpt_value_set(doc, map, "best_step", ckpt_int_new(doc, self->best_step));
}

/* A score on other data is no mark to beat. */
bool monitor_load(monitor *self, const trainer *run, const ckpt_value *map)
{
    const char *saved = ckpt_value_text(ckpt_value_get(map, "monitor"), NULL);
    bool same = saved && !config_changed(run, VALIDATION_DATA_CHANGE) &&
                strcmp(saved, purpose(self).text) == 0 &&
                ckpt_value_float(&self->best, ckpt_value_get(map, "best")) &&
                ckpt_value_int(&self->best_step, ckpt_value_get(map, "best_step"));
    if (!same)
        self->best_step = NO_STEP;
    return same;
}
