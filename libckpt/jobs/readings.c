/* The losses and rates that a checkpoint holds. A value whose step the file does not tell is left
 * out. */
#include "jobs/readings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

enum { NAME_SIZE = 256, MOST_RATES = 4 };

/* What a name says that its numbers are. False for any other, such as "loss_scale". */
static bool classify(ckpt_reading_kind *out, const char *name)
{
    if (ckpt_name_has_word(name, "loss"))
        *out = CKPT_READING_LOSS;
    else if (ckpt_name_has_word(name, "lr") ||
             (ckpt_name_has_word(name, "learning") && ckpt_name_has_word(name, "rate")))
        *out = CKPT_READING_RATE;
    else if (ckpt_name_has_word(name, "grad") && ckpt_name_has_word(name, "norm"))
        *out = CKPT_READING_GRADIENT;
    else
        return false;
    /* Settings, records and what LearningRateMonitor logs beside a rate. */
    return !ckpt_name_has_any_word(name, CKPT_NAMES("scale", "scaler", "weight", "best", "min",
                                                    "max", "base", "initial", "momentum", "decay"));
}

void ckpt_record_number(const ckpt_recorder *to, const char *name, int64_t step, double value)
{
    ckpt_reading reading = {.name = name, .source = to->source, .step = step, .value = value};
    if (classify(&reading.kind, name))
        to->visit(to->context, &reading);
}

static void record_under(const ckpt_recorder *to, const char *prefix, const ckpt_value *map,
                         int64_t step, bool none_is_nan)
{
    for (size_t i = 0; ckpt_value_is(map, CKPT_MAP) && i < ckpt_value_count(map); i++) {
        const char *key = ckpt_value_string(ckpt_value_key(map, i));
        const ckpt_value *item = ckpt_value_item(map, i);
        ckpt_reading_kind kind;
        double value = NAN;
        char name[NAME_SIZE];
        if (!key || !classify(&kind, key) || item->kind == CKPT_BOOL ||
            !(ckpt_value_float(&value, item) || (none_is_nan && item->kind == CKPT_NONE)))
            continue;
        snprintf(name, sizeof name, "%s%s", prefix, key);
        to->visit(to->context, &(ckpt_reading){kind, name, to->source, step, value});
    }
}

void ckpt_record_entries(const ckpt_recorder *to, const ckpt_value *map, int64_t step,
                         bool none_is_nan)
{
    record_under(to, "", map, step, none_is_nan);
    record_under(to, "validation/", ckpt_value_get(map, "validation"), step, none_is_nan);
}

/* A script's own keys, such as "loss". A top-level "lr" is as likely a setting as the rate, and in
 * a bare state dict the keys are weights. */
static void keep_losses(void *context, const ckpt_reading *reading)
{
    const ckpt_recorder *to = context;
    if (reading->kind == CKPT_READING_LOSS)
        to->visit(to->context, reading);
}

static void record_top_level(ckpt_recorder *to, const ckpt_doc *doc, const ckpt_roles *roles)
{
    for (size_t i = 0; i < roles->count; i++)
        if (roles->roles[i].tensors && roles->roles[i].value == doc->root)
            return;
    ckpt_record_entries(&(ckpt_recorder){keep_losses, to, to->source}, doc->root, -1, false);
}

static void record_rates(const ckpt_recorder *to, const ckpt_role *role)
{
    const ckpt_value *groups = role->optimizer->groups;
    for (size_t i = 0; i < ckpt_value_count(groups) && i < MOST_RATES; i++) {
        char name[NAME_SIZE];
        ckpt_reading reading = {CKPT_READING_RATE, name, to->source, -1};
        snprintf(name, sizeof name, ckpt_value_count(groups) > 1 ? "%.200s, group %zu" : "%.200s",
                 *role->path ? role->path : "optimizer", i);
        if (ckpt_value_float(&reading.value, ckpt_value_get(ckpt_value_item(groups, i), "lr")))
            to->visit(to->context, &reading);
    }
}

/* ModelCheckpoint's `current_score` can be an older save's; its table of files cannot. */
static void record_monitored(const ckpt_recorder *to, const ckpt_doc *doc)
{
    const ckpt_value *callbacks = ckpt_value_get(doc->root, "callbacks");
    for (size_t i = 0; doc->info.path && i < ckpt_value_count(callbacks); i++) {
        const ckpt_value *state = ckpt_value_item(callbacks, i),
                         *scores = ckpt_value_get(state, "best_k_models");
        const char *name = ckpt_value_string(ckpt_value_get(state, "monitor"));
        for (size_t j = 0; name && j < ckpt_value_count(scores); j++) {
            const char *file = ckpt_value_string(ckpt_value_key(scores, j));
            double score;
            if (file && strcmp(basename(file), basename(doc->info.path)) == 0 &&
                ckpt_value_float(&score, ckpt_value_item(scores, j)))
                ckpt_record_number(to, name, -1, score);
        }
    }
}

static void record_trainer_state(ckpt_recorder to, const ckpt_value *root)
{
    to.source = "trainer_state.json";
    const ckpt_value *history = ckpt_value_get(ckpt_value_get(root, to.source), "log_history");
    for (size_t i = 0; i < ckpt_value_count(history); i++) {
        const ckpt_value *entry = ckpt_value_item(history, i);
        int64_t step = CKPT_COUNTER(entry, "step");
        /* The entry that ends a run holds means over all of it. */
        if (step >= 0 && !ckpt_value_get(entry, "train_runtime"))
            ckpt_record_entries(&to, entry, step, false);
    }
}

/* A HistoryBuffer keeps no steps. Only one with a value for every iteration tells them. */
static ckpt_status record_buffer(const ckpt_recorder *to, const char *name,
                                 const ckpt_value *buffer, int64_t iterations, ckpt_error *err)
{
    enum { PIECE = 4096 };
    const ckpt_value *history = ckpt_value_get(buffer, "_log_history");
    ckpt_reading reading = {.name = name, .source = to->source};
    ckpt_tensor_info info;
    if (!name || !ckpt_name_starts(name, "train/") || !classify(&reading.kind, name) ||
        !ckpt_tensor_describe(&info, history) || !ckpt_dtype_is_real(info.dtype) ||
        info.count > info.storage_size || iterations < 0 || info.count != (uint64_t)iterations)
        return CKPT_OK;
    double values[PIECE];
    for (uint64_t first = 0; first < info.count; first += PIECE) {
        uint64_t count = info.count - first < PIECE ? info.count - first : PIECE;
        CKPT_TRY(ckpt_tensor_read(values, CKPT_FLOAT64, history, first, count, err));
        for (uint64_t i = 0; i < count; i++) {
            reading.step = (int64_t)(first + i + 1);
            reading.value = values[i];
            to->visit(to->context, &reading);
        }
    }
    return CKPT_OK;
}

static ckpt_status record_message_hub(ckpt_recorder to, const ckpt_value *root, ckpt_error *err)
{
    to.source = "message_hub";
    const ckpt_value *buffers = ckpt_value_at(root, "message_hub/log_scalars");
    int64_t iterations = CKPT_COUNTER(ckpt_value_get(root, "meta"), "iter");
    for (size_t i = 0; i < ckpt_value_count(buffers); i++)
        CKPT_TRY(record_buffer(&to, ckpt_value_string(ckpt_value_key(buffers, i)),
                               ckpt_value_item(buffers, i), iterations, err));
    return CKPT_OK;
}

ckpt_status ckpt_doc_readings(ckpt_doc *doc, ckpt_reading_visitor visit, void *context,
                              ckpt_error *err)
{
    ckpt_recorder to = {visit, context, "the saves"};
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_roles_find(&roles, doc, err));
    record_top_level(&to, doc, roles);
    record_monitored(&to, doc);
    for (size_t i = 0; i < roles->count; i++)
        if (roles->roles[i].kind == CKPT_ROLE_OPTIMIZER)
            record_rates(&to, &roles->roles[i]);
    record_trainer_state(to, doc->root);
    CKPT_TRY(record_message_hub(to, doc->root, err));
    return ckpt_doc_check_whole(doc, err);
}
