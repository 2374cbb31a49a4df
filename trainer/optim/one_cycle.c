/* torch.optim.lr_scheduler.OneCycleLR: the rate rises and falls while the momentum does the
 * opposite. */
#include "optim/schedule.h"

#include <string.h>

enum {
    TOTAL_STEPS,
    PCT_START,
    DIV_FACTOR,
    FINAL_DIV_FACTOR,
    THREE_PHASE,
    CYCLE_MOMENTUM,
    BASE_MOMENTUM,
    MAX_MOMENTUM
};

static const setting table[] = {
    [TOTAL_STEPS] = {"total_steps", SETTING_INT, {SETTING_REQUIRED, 0}, 1, LARGEST_COUNT},
    [PCT_START] = {"pct_start", SETTING_FLOAT, {0.3, 0}, 0, 1},
    [DIV_FACTOR] = {"div_factor", SETTING_FLOAT, {25, 0}, 1e-12, INFINITY},
    [FINAL_DIV_FACTOR] = {"final_div_factor", SETTING_FLOAT, {1e4, 0}, 1e-12, INFINITY},
    [THREE_PHASE] = {.key = "three_phase", .kind = SETTING_BOOL},
    [CYCLE_MOMENTUM] = {"cycle_momentum", SETTING_BOOL, {true, 0}, 0, 1},
    [BASE_MOMENTUM] = {"base_momentum", SETTING_FLOAT, {0.85, 0}, 0, 1},
    [MAX_MOMENTUM] = {"max_momentum", SETTING_FLOAT, {0.95, 0}, 0, 1},
    {0},
};

/* The value at a position, on the way from `first` to `peak`, perhaps back, and on to `last`. */
static double follow(const schedule *plan, int64_t position, double first, double peak, double last)
{
    const setting_value *at = plan->values.at;
    double total = at[TOTAL_STEPS].value, rise = at[PCT_START].value * total - 1;
    bool returns = at[THREE_PHASE].value != 0;
    const double ends[] = {0, rise, returns ? 2 * rise : total - 1, total - 1};
    const double values[] = {first, peak, returns ? first : last, last};
    double now = fmin((double)position, total);
    int phase = 1;
    while (phase < (returns ? 3 : 2) && now > ends[phase])
        phase++;
    double span = ends[phase] - ends[phase - 1], from = values[phase - 1], to = values[phase];
    double done = span > 0 ? (now - ends[phase - 1]) / span : 1;
    return plan->linear ? (to - from) * done + from : to + (from - to) / 2 * (cos(M_PI * done) + 1);
}

static double rate(const schedule *plan, double base, int64_t position)
{
    const setting_value *at = plan->values.at;
    return follow(plan, position, base, base * at[DIV_FACTOR].value,
                  base / at[FINAL_DIV_FACTOR].value);
}

static void momentum(double *value, const schedule *plan, int64_t position)
{
    const setting_value *at = plan->values.at;
    if (at[CYCLE_MOMENTUM].value != 0)
        *value = follow(plan, position, at[MAX_MOMENTUM].value, at[BASE_MOMENTUM].value,
                        at[MAX_MOMENTUM].value);
}

/* Without `max_lr`, a group peaks at its own rate. */
static double base_of(const schedule *plan, size_t group, double lr)
{
    const cJSON *peak = plan->numbers;
    if (cJSON_IsArray(peak))
        peak = cJSON_GetArrayItem(peak, (int)group);
    return (peak ? peak->valuedouble : lr) / plan->values.at[DIV_FACTOR].value;
}

static bool is_rate(const cJSON *item)
{
    return cJSON_GetNumberValue(item) >= 0 && isfinite(item->valuedouble);
}

static bool are_peaks(const cJSON *peaks, size_t groups)
{
    if (!cJSON_IsArray(peaks))
        return !peaks || is_rate(peaks);
    bool fit = (size_t)cJSON_GetArraySize(peaks) == groups;
    for (const cJSON *peak = peaks->child; peak; peak = peak->next)
        fit &= is_rate(peak);
    return fit;
}

static ckpt_status read_rest(schedule *plan, const section *in, size_t groups, ckpt_error *err)
{
    const char *strategy;
    TRY(section_text(&strategy, in, "anneal_strategy", "cos", err));
    plan->linear = strcmp(strategy, "linear") == 0;
    plan->numbers = section_get(in, "max_lr");
    if (!plan->linear && strcmp(strategy, "cos") != 0)
        return section_fail(in, "anneal_strategy", err, "must be \"cos\" or \"linear\"");
    if (!are_peaks(plan->numbers, groups))
        return section_fail(in, "max_lr", err,
                            "must be a rate, or a list of %zu, one for each group", groups);
    if (plan->warmup)
        return section_fail(in, "warmup", err, "OneCycleLR has its own; set pct_start instead");
    if (plan->values.at[TOTAL_STEPS].value < (double)plan->length)
        return section_fail(in, "total_steps", err,
                            "ends before the run; raise it or leave it out");
    return CKPT_OK;
}

static void save_in_group(ckpt_value *group, ckpt_doc *doc, const schedule *plan, double base)
{
    const setting_value *at = plan->values.at;
    ckpt_value_set(doc, group, "max_lr", ckpt_float_new(doc, base * at[DIV_FACTOR].value));
    ckpt_value_set(doc, group, "min_lr", ckpt_float_new(doc, base / at[FINAL_DIV_FACTOR].value));
    for (int i = BASE_MOMENTUM; at[CYCLE_MOMENTUM].value != 0 && i <= MAX_MOMENTUM; i++)
        ckpt_value_set(doc, group, table[i].key, ckpt_float_new(doc, at[i].value));
}

const schedule_type schedule_one_cycle = {
    .name = "OneCycleLR",
    .settings = table,
    .other_keys = KEYS(SCHEDULE_KEYS, "max_lr", "anneal_strategy"),
    .telling_key = "total_steps",
    .rate = rate,
    .length_key = "total_steps",
    .read = read_rest,
    .base = base_of,
    .momentum = momentum,
    .save_in_group = save_in_group,
};
