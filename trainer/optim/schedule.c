/* The table of schedules, and what they share: the warm-up, the position and the saved state. */
#include "optim/schedule.h"

/* A state belongs to the first one whose `telling_key` it has. */
#define EVERY_SCHEDULE(X)                                                                          \
    X(cosine) X(step) X(multi_step) X(one_cycle) X(linear) X(exponential) X(constant)

#define DECLARE(name) extern const schedule_type schedule_##name;
#define LIST(name) &schedule_##name,
EVERY_SCHEDULE(DECLARE)
static const schedule_type *const types[] = {EVERY_SCHEDULE(LIST)};

enum { WARMUP, WARMUP_FACTOR, BY_EPOCH };
static const setting shared_table[] = {
    [WARMUP] = {"warmup", SETTING_INT, {0, 0}, 0, LARGEST_COUNT},
    [WARMUP_FACTOR] = {"warmup_factor", SETTING_FLOAT, {0, 0}, 0, 1},
    [BY_EPOCH] = {.key = "by_epoch", .kind = SETTING_BOOL},
    {0},
};

static const char *type_name(size_t index)
{
    return index < COUNT_OF(types) ? types[index]->name : NULL;
}

/* LinearLR, from a share of the rate up to all of it. */
static schedule warmup_of(const schedule *plan)
{
    return (schedule){
        .type = &schedule_linear,
        .values = {{{.value = plan->warmup_factor}, {.value = 1}, {.value = (double)plan->warmup}}},
        .period = plan->period,
        .lead = plan->lead,
    };
}

static ckpt_status read_shared(schedule *out, const section *in, const run_length *length,
                               ckpt_error *err)
{
    settings shared = {0};
    TRY(section_pick(&shared, in, shared_table, err));
    out->warmup = (int64_t)shared.at[WARMUP].value;
    out->warmup_factor = section_get(in, shared_table[WARMUP_FACTOR].key)
                             ? shared.at[WARMUP_FACTOR].value
                             : 1 / (shared.at[WARMUP].value + 1);
    out->period = shared.at[BY_EPOCH].value != 0 ? length->steps_per_epoch : 1;
    int64_t left = (length->steps + out->period - 1) / out->period - out->warmup;
    out->length = left > 1 ? left : 1;
    return CKPT_OK;
}

ckpt_status schedule_configure(schedule *out, const section *in, const run_length *length,
                               size_t groups, ckpt_error *err)
{
    size_t index;
    TRY(read_shared(out, in, length, err));
    if (out->warmup && !section_get(in, "type")) {
        *out = warmup_of(out);
        out->path = in->path;
        return section_read(NULL, in, NULL, KEYS(SCHEDULE_KEYS), err);
    }
    out->path = in->path;
    TRY(section_choose(&index, in, "type", type_name, err));
    const schedule_type *type = out->type = types[index];
    if (type->length_key && !section_get(in, type->length_key) &&
        !cJSON_AddNumberToObject(in->json, type->length_key, (double)out->length))
        return fail_memory(err);
    TRY(section_read(&out->values, in, type->settings, type->other_keys, err));
    return type->read ? type->read(out, in, groups, err) : CKPT_OK;
}

int64_t schedule_position(const schedule *plan, int64_t step)
{
    return step / plan->period + plan->lead;
}

double schedule_base(const schedule *plan, size_t group, double lr)
{
    return plan->type && plan->type->base ? plan->type->base(plan, group, lr) : lr;
}

double schedule_rate(const schedule *plan, double base, int64_t position)
{
    if (position >= plan->warmup)
        return plan->type->rate(plan, base, position - plan->warmup);
    schedule warmup = warmup_of(plan);
    return warmup.type->rate(&warmup, base, position);
}

static void save_position(ckpt_value *state, ckpt_doc *doc, const schedule *plan,
                          const ckpt_value *bases, int64_t position)
{
    ckpt_value *rates = ckpt_list_new(doc);
    for (size_t g = 0; g < ckpt_value_count(bases); g++) {
        double base = 0;
        ckpt_value_float(&base, ckpt_value_item(bases, g));
        double rate = schedule_rate(plan, base, position > 0 ? position : 0);
        ckpt_value_append(doc, rates, ckpt_float_new(doc, rate));
    }
    ckpt_value_set(doc, state, "last_epoch", ckpt_int_new(doc, position));
    ckpt_value_set(doc, state, "_last_lr", rates);
}

/* Loading a state updates a scheduler's attributes, so those left out stay its constructor's. */
ckpt_value *schedule_state(ckpt_doc *doc, const schedule *plan, ckpt_value *bases, int64_t position)
{
    if (!plan->warmup) {
        ckpt_value *state = settings_to_map(doc, plan->type->settings, &plan->values);
        ckpt_value_set(doc, state, "base_lrs", bases);
        ckpt_value_set(doc, state, "_step_count", ckpt_int_new(doc, position + 1));
        save_position(state, doc, plan, bases, position);
        return state;
    }
    schedule warmup = warmup_of(plan), proper = *plan;
    proper.warmup = 0;
    bool warm = position >= plan->warmup;
    ckpt_value *state = ckpt_map_new(doc), *milestones = ckpt_list_new(doc),
               *parts = ckpt_list_new(doc);
    ckpt_value_append(doc, milestones, ckpt_int_new(doc, plan->warmup));
    ckpt_value_append(doc, parts,
                      schedule_state(doc, &warmup, bases, warm ? plan->warmup - 1 : position));
    ckpt_value_append(doc, parts,
                      schedule_state(doc, &proper, bases, warm ? position - plan->warmup : -1));
    ckpt_value_set(doc, state, "_milestones", milestones);
    ckpt_value_set(doc, state, "_schedulers", parts);
    save_position(state, doc, plan, bases, position);
    return state;
}

const char *schedule_recognize(const ckpt_value *state)
{
    /* CyclicLR and PolynomialLR share keys with schedules that we have. */
    if (ckpt_value_get(state, "step_ratio") || ckpt_value_get(state, "power"))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (ckpt_value_get(state, types[i]->telling_key))
            return types[i]->name;
    return NULL;
}
