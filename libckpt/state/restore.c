/* From a checkpoint of any layout to a program's training state. */
#include "state/restore.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/dtype.h"
#include "scan/elements.h"
#include "state/roles.h"
#include "util/error.h"

void ckpt_restore_set_mismatch(const ckpt_restorer *restorer, const char *format, ...)
{
    char cause[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    ckpt_error_set(
        restorer->err, CKPT_MISMATCH, restorer->doc->info.path,
        "%s; resume with the model and optimizer that wrote it (`ckpt inspect --tree` shows them)",
        cause);
}

void *ckpt_find_prefixed(const ckpt_table *table, const char *prefix, const char *name)
{
    char full[4096];
    size_t size = (size_t)snprintf(full, sizeof full, "%s%s", prefix, name);
    return size < sizeof full ? ckpt_table_find(table, full, size) : NULL;
}

static bool fits(const ckpt_tensor *tensor, const ckpt_array *array)
{
    return tensor && tensor->form != CKPT_TENSOR_QUANTIZED &&
           ckpt_tensor_has_shape(tensor, array->rank, array->shape) &&
           ckpt_tensor_reads_as(tensor, array->dtype) &&
           (tensor->dtype == array->dtype ||
            ckpt_dtype_classify(tensor->dtype) == CKPT_CLASS_FLOAT);
}

ckpt_status ckpt_restore_queue(ckpt_restorer *restorer, const ckpt_array *array,
                               const ckpt_value *tensor, const char *owner)
{
    if (tensor && !fits(ckpt_value_tensor(tensor), array)) {
        char found[200], wanted[200];
        ckpt_tensor view = {
            .dtype = array->dtype, .rank = (uint8_t)array->rank, .shape = array->shape};
        ckpt_value_format(found, sizeof found, tensor);
        ckpt_value_format(wanted, sizeof wanted,
                          &(ckpt_value){.kind = CKPT_TENSOR, .tensor = &view});
        bool hollow = tensor->kind == CKPT_TENSOR && !ckpt_tensor_has_data(tensor->tensor);
        return CKPT_MISMATCHED(restorer, "%s of %s is %s%s in the file, where %s is needed",
                               array->name, owner, found, hollow ? " without data" : "", wanted);
    }
    ckpt_transfer *list = ckpt_arena_grow(&restorer->doc->arena, restorer->transfers,
                                          restorer->transfer_count, sizeof *list);
    if (!list)
        return ckpt_doc_exhausted(restorer->doc, restorer->err);
    list[restorer->transfer_count++] = (ckpt_transfer){array, tensor};
    restorer->transfers = list;
    return CKPT_OK;
}

static ckpt_status transfer_all(const ckpt_restorer *restorer)
{
    for (size_t i = 0; i < restorer->transfer_count; i++) {
        const ckpt_array *array = restorer->transfers[i].array;
        const ckpt_value *tensor = restorer->transfers[i].tensor;
        uint64_t count = 1;
        for (int d = 0; d < array->rank; d++)
            count *= (uint64_t)array->shape[d];
        if (tensor)
            CKPT_TRY(ckpt_tensor_read(array->data, array->dtype, tensor, 0, count, restorer->err));
        else if (count > 0)
            memset(array->data, 0, count * ckpt_dtype_size(array->dtype));
    }
    return CKPT_OK;
}

static void set_counters(ckpt_state *state, const ckpt_roles *roles,
                         const ckpt_optimizer_match *matches)
{
    state->epoch = roles->epoch;
    state->step = roles->step;
    for (size_t i = 0; i < state->optimizer_count && roles->step < 0; i++)
        if (matches[i].role->optimizer->max_step > state->step)
            state->step = matches[i].role->optimizer->max_step;
    if (state->step < 0)
        state->step = 0;

    for (size_t i = 0; i < state->optimizer_count; i++) {
        ckpt_optimizer_state *optimizer = &state->optimizers[i];
        for (size_t g = 0; g < optimizer->group_count; g++)
            optimizer->groups[g] = ckpt_value_item(matches[i].role->optimizer->groups, g);
        for (size_t p = 0; p < optimizer->parameter_count; p++) {
            const ckpt_optimizer_entry *entry = matches[i].entries[p];
            int64_t *step = &optimizer->parameters[p].step;
            /* SGD has state but no counter, and Apex counts per group. */
            if (ckpt_value_count(entry->slots) == 0)
                *step = 0;
            else if (!ckpt_value_int(step, entry->step) &&
                     !ckpt_value_int(step, ckpt_value_get(optimizer->groups[entry->group], "step")))
                *step = state->step > 0 ? state->step : 1;
        }
    }
}

static unsigned set_values(ckpt_state *state, ckpt_doc *doc, const ckpt_roles *roles)
{
    ckpt_value **places[CKPT_ROLE_COUNT] = {
        [CKPT_ROLE_SCHEDULER] = &state->schedulers, [CKPT_ROLE_HOOK] = &state->hooks,
        [CKPT_ROLE_SCALER] = &state->scaler,        [CKPT_ROLE_RNG] = &state->rng,
        [CKPT_ROLE_PROGRESS] = &state->progress,    [CKPT_ROLE_CONFIG] = &state->config,
    };
    unsigned found = 0;
    for (int kind = 0; kind < CKPT_ROLE_COUNT; kind++)
        if (places[kind])
            *places[kind] = NULL;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        ckpt_value **place = places[role->kind];
        bool several = (role > roles->roles && role[-1].kind == role->kind) ||
                       (role + 1 < roles->roles + roles->count && role[1].kind == role->kind);
        bool named = several || role->kind == CKPT_ROLE_SCHEDULER || role->kind == CKPT_ROLE_HOOK;
        if (!place || (role->kind == CKPT_ROLE_PROGRESS && role->value->kind != CKPT_MAP))
            continue;
        found |= 1U << role->kind;
        if (!*place)
            *place = named ? ckpt_map_new(doc) : role->value;
        if (named)
            ckpt_value_set(doc, *place,
                           ckpt_value_get(*place, role->name) ? role->path : role->name,
                           role->value);
    }
    return found;
}

ckpt_status ckpt_state_restore(ckpt_state *state, unsigned *found, ckpt_doc *doc, ckpt_error *err)
{
    ckpt_restorer restorer = {.doc = doc, .err = err, .prefix = ""};
    if (doc->info.losses || doc->damage)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "it was salvaged, and is not whole");
    CKPT_TRY(ckpt_doc_verify(doc, err));
    CKPT_TRY(ckpt_roles_find(&restorer.roles, doc, err));
    int64_t schema =
        ckpt_layout_own.bid(doc) ? CKPT_COUNTER(doc->root, "schema") : CKPT_STATE_SCHEMA;
    if (schema != CKPT_STATE_SCHEMA)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "it has schema %" PRId64
                         ", and this ckpt reads schema %d; use a newer ckpt",
                         schema, CKPT_STATE_SCHEMA);

    ckpt_optimizer_match *matches =
        ckpt_arena_alloc(&doc->arena, state->optimizer_count, sizeof *matches);
    const ckpt_role *ema;
    if (!matches)
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(ckpt_restore_weights(&restorer, state));
    for (size_t i = 0; i < state->optimizer_count; i++)
        CKPT_TRY(ckpt_restore_optimizer(&matches[i], &restorer, state, i));
    CKPT_TRY(ckpt_restore_ema(&ema, &restorer, state, matches));

    CKPT_TRY(transfer_all(&restorer));
    set_counters(state, restorer.roles, matches);
    state->ema_updates = ema ? ema->updates : -1;
    *found = set_values(state, doc, restorer.roles) |
             (state->weight_count ? 1U << CKPT_ROLE_WEIGHTS : 0) |
             (state->optimizer_count ? 1U << CKPT_ROLE_OPTIMIZER : 0) |
             (ema ? 1U << CKPT_ROLE_EMA : 0);
    return ckpt_doc_check_whole(doc, err);
}
