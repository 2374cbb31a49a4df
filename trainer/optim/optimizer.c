/* The tables of optimizers and schedules, and their choice from the config. */
#include "optim/optimizer.h"

extern const optimizer_type optimizer_adam, optimizer_adamw;
extern const schedule_type schedule_cosine;

static const optimizer_type *const optimizers[] = {&optimizer_adam, &optimizer_adamw};
static const schedule_type *const schedules[] = {&schedule_cosine};

static const char *optimizer_name(size_t index)
{
    return index < COUNT_OF(optimizers) ? optimizers[index]->name : NULL;
}

static const char *schedule_name(size_t index)
{
    return index < COUNT_OF(schedules) ? schedules[index]->name : NULL;
}

ckpt_status optimizer_configure(optimizer *out, const section *root, ckpt_error *err)
{
    section in;
    size_t index;
    TRY(section_object(&in, root, "optimizer", SECTION_REQUIRED, err));
    TRY(section_choose(&index, &in, "type", optimizer_name, err));
    out->type = optimizers[index];
    return section_read(&out->values, &in, out->type->settings, KEYS("type"), err);
}

ckpt_status schedule_configure(schedule *out, const section *root, double base, int64_t steps,
                               ckpt_error *err)
{
    section in;
    size_t index;
    *out = (schedule){.base = base};
    TRY(section_object(&in, root, "schedule", SECTION_OPTIONAL, err));
    if (!in.json)
        return CKPT_OK;
    TRY(section_choose(&index, &in, "type", schedule_name, err));
    out->type = schedules[index];
    const char *length = out->type->length_key;
    if (length && !section_get(&in, length) &&
        !cJSON_AddNumberToObject(in.json, length, (double)steps))
        return fail_memory(err);
    return section_read(&out->values, &in, out->type->settings, KEYS("type"), err);
}

double schedule_rate(const schedule *plan, int64_t step)
{
    return plan->type ? plan->type->rate(&plan->values, plan->base, step) : plan->base;
}
