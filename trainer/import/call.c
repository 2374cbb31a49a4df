/* What a translator may ask of its node, and how it emits ops. */
#include "import/importer.h"

#include <inttypes.h>
#include <string.h>

const void *aten_variant(const aten_call *call)
{
    return call->entry->variant;
}

const char *aten_overload(const aten_call *call)
{
    return call->step->overload;
}

const graph *aten_graph(const aten_call *call)
{
    return &call->whole->draft;
}

shape aten_shape_of(const aten_call *call, int index)
{
    const translation *whole = call->whole;
    return index >= 0 && index < whole->shape_count ? whole->shapes[index] : (shape){-1};
}

aten_tensor aten_kept_rows(const aten_call *call)
{
    return call->kept.shape.rank ? call->kept : (aten_tensor){NO_NODE};
}

void aten_refuse(aten_call *call, const char *format, ...)
{
    phrase reason;
    FORMAT_INTO(reason.text, format);
    if (!call->failed)
        refusal_add(call->whole, call->step->node, reason.text);
    call->failed = true;
}

bool aten_failed(const aten_call *call)
{
    return call->failed;
}

/* ---- Arguments ------------------------------------------------------------------------------- */

bool aten_has(const aten_call *call, const char *name)
{
    return step_argument(call->step, name) != NULL;
}

static bool is_tensor(const ckpt_graph_argument *given)
{
    return given && given->value && given->value->is_tensor;
}

bool aten_is_tensor(const aten_call *call, const char *name)
{
    return is_tensor(step_argument(call->step, name));
}

static aten_tensor tensor_from(aten_call *call, const ckpt_graph_argument *given, const char *name)
{
    if (given && given->kind != CKPT_ARGUMENT_NONE && !is_tensor(given))
        aten_refuse(call, "%s must be a tensor", name);
    return is_tensor(given) && !call->failed ? translation_read(call, given->value)
                                             : (aten_tensor){NO_NODE};
}

aten_tensor aten_optional(aten_call *call, const char *name)
{
    return tensor_from(call, step_argument(call->step, name), name);
}

aten_tensor aten_input(aten_call *call, const char *name)
{
    if (!aten_has(call, name))
        aten_refuse(call, "it is called without %s", name);
    return aten_optional(call, name);
}

/* Anything but a list is a list of one. */
static const ckpt_graph_argument *item_of(const aten_call *call, const char *name, int index)
{
    const ckpt_graph_argument *given = step_argument(call->step, name);
    if (!given || given->kind != CKPT_ARGUMENT_LIST)
        return index == 0 ? given : NULL;
    return index >= 0 && (size_t)index < given->count ? &given->items[index] : NULL;
}

int aten_input_count(aten_call *call, const char *name)
{
    const ckpt_graph_argument *given = step_argument(call->step, name);
    return !given || call->failed ? 0 : given->kind == CKPT_ARGUMENT_LIST ? (int)given->count : 1;
}

aten_tensor aten_input_at(aten_call *call, const char *name, int index)
{
    return tensor_from(call, item_of(call, name, index), name);
}

static double number_from(aten_call *call, const ckpt_graph_argument *given, const char *name)
{
    double value = given ? given->real : 0;
    if (given && given->value && !given->value->is_tensor) {
        if (!size_evaluate(&value, given->value->expression, call->whole->flow.fed_sizes))
            aten_refuse(call, "%s depends on the values of a tensor, as after item()", name);
    } else if (!given || given->kind < CKPT_ARGUMENT_INT || given->kind > CKPT_ARGUMENT_BOOL) {
        aten_refuse(call, "%s must be a number", name);
    }
    return call->failed ? 0 : value;
}

static int64_t saturated(double value)
{
    return fabs(value) < 0x1p63 ? (int64_t)value : value > 0 ? INT64_MAX : -INT64_MAX;
}

double aten_number(aten_call *call, const char *name, double fallback)
{
    const ckpt_graph_argument *given = step_argument(call->step, name);
    return given ? number_from(call, given, name) : fallback;
}

int64_t aten_int(aten_call *call, const char *name, int64_t fallback)
{
    return aten_has(call, name) ? saturated(aten_number(call, name, 0)) : fallback;
}

bool aten_flag(aten_call *call, const char *name, bool fallback)
{
    return aten_number(call, name, fallback) != 0;
}

const char *aten_text(aten_call *call, const char *name, const char *fallback)
{
    const ckpt_graph_argument *given = step_argument(call->step, name);
    if (given && given->kind != CKPT_ARGUMENT_TEXT)
        aten_refuse(call, "%s must be a string", name);
    return !given ? fallback : call->failed ? "" : given->text;
}

ckpt_dtype aten_dtype(aten_call *call, const char *name, ckpt_dtype fallback)
{
    const ckpt_graph_argument *given = step_argument(call->step, name);
    if (given && (given->kind != CKPT_ARGUMENT_DTYPE || given->integer == CKPT_DTYPE_COUNT))
        aten_refuse(call, "%s must be a known dtype", name);
    return given && !call->failed ? (ckpt_dtype)given->integer : fallback;
}

int aten_number_count(aten_call *call, const char *name)
{
    return aten_input_count(call, name);
}

double aten_number_at(aten_call *call, const char *name, int index)
{
    return number_from(call, item_of(call, name, index), name);
}

shape aten_ints(aten_call *call, const char *name)
{
    if (aten_number_count(call, name) > MAX_RANK)
        aten_refuse(call, "%s has over %d numbers", name, MAX_RANK);
    shape list = {aten_number_count(call, name)};
    for (int i = 0; i < list.rank; i++)
        list.sizes[i] = saturated(aten_number_at(call, name, i));
    return list;
}

/* ---- Results --------------------------------------------------------------------------------- */

int aten_result_count(const aten_call *call)
{
    return (int)call->step->node->results.count;
}

static const ckpt_graph_value *result_at(const aten_call *call, int index)
{
    const ckpt_graph_argument *all = call->step->node->results.items;
    return index >= 0 && index < aten_result_count(call) && is_tensor(&all[index])
               ? all[index].value
               : NULL;
}

aten_tensor aten_result(const aten_call *call, int index)
{
    const ckpt_graph_value *value = result_at(call, index);
    aten_tensor result = {NO_NODE, .dtype = value ? value->dtype : CKPT_FLOAT32};
    if (value)
        sizes_of(&result.shape, value->sizes, value->rank, &call->whole->flow.sizes);
    return result;
}

bool aten_result_is_used(const aten_call *call, int index)
{
    const ckpt_graph_value *value = result_at(call, index);
    const shape of = aten_result(call, index).shape;
    return value && flow_slot(&call->whole->flow, value)->needed && shape_count(&of) != 0;
}

void aten_give(aten_call *call, int index, int given)
{
    if (index >= 0 && index < aten_result_count(call))
        call->given[index] = given;
}

/* ---- Emitting -------------------------------------------------------------------------------- */

static bool is_within(const setting *entry, double value)
{
    return value >= entry->min && value <= entry->max;
}

static setting_value value_for(aten_call *call, const setting *entry, const aten_setting *given)
{
    setting_value made = {given->value};
    if (given->word) {
        const int position = word_position(given->word, entry->choices);
        if (position < 0)
            aten_refuse(call, "%s=\"%s\" is not supported", entry->key, given->word);
        return entry->kind == SETTING_LIST ? (setting_value){.second = position + 1}
                                           : (setting_value){position};
    }
    if (entry->kind == SETTING_LIST) {
        const shape list = given->list ? *given->list : (shape){1, {saturated(given->value)}};
        made.value = list.rank;
        for (int i = 0; i < list.rank; i++) {
            made.items[i] = list.sizes[i];
            if (!is_within(entry, (double)list.sizes[i]))
                aten_refuse(call, "%s=%" PRId64 " is not supported", entry->key, list.sizes[i]);
        }
    } else if (entry->kind != SETTING_BOOL && entry->kind != SETTING_CHOICE &&
               !is_within(entry, made.value) && made.value != entry->fallback.value) {
        aten_refuse(call, "%s=%g is not supported", entry->key, made.value);
    }
    return made;
}

static settings settings_for(aten_call *call, const op *type, const aten_setting *given)
{
    settings values = {0};
    const setting *table = type->settings;
    for (int i = 0; table && table[i].key; i++)
        values.at[i] = table[i].fallback;
    for (; given && given->key; given++) {
        const int i = setting_find(table, given->key);
        if (table && i != NO_SETTING)
            values.at[i] = value_for(call, &table[i], given);
        else
            aten_refuse(call, "%s has no setting %s", type->name, given->key);
    }
    for (int i = 0; table && table[i].key; i++)
        if (isnan(values.at[i].value))
            aten_refuse(call, "%s is missing", table[i].key);
    return values;
}

/* Messages about a node name it, so the name says where it comes from. The number is unique. */
static phrase next_name(const aten_call *call)
{
    const ckpt_graph_node *at = call->step->node;
    return phrase_of("#%d (%.60s%s%.150s)", call->whole->draft.count, at->target,
                     *at->module ? " in " : "", at->module);
}

static int added(aten_call *call, ckpt_status status, const ckpt_error *err)
{
    if (status == CKPT_NO_MEMORY)
        call->whole->failure = *err;
    if (status != CKPT_OK)
        aten_refuse(call, "%s", err->message);
    return call->failed ? NO_NODE : call->whole->draft.count - 1;
}

int aten_emit(aten_call *call, const op *type, const int *inputs, const aten_setting *given)
{
    phrase name = next_name(call);
    node made = {.name = name.text,
                 .op = type,
                 .settings = settings_for(call, type, given),
                 .recorded = call->recorded};
    for (; inputs && *inputs != ATEN_END && made.input_count < MAX_NODE_INPUTS; inputs++)
        made.inputs[made.input_count++] = *inputs;
    if (inputs && *inputs != ATEN_END)
        aten_refuse(call, "it has over %d inputs", MAX_NODE_INPUTS);
    for (int i = 0; i < type->input_count; i++)
        if (i >= made.input_count || made.inputs[i] == NO_NODE)
            aten_refuse(call, "a tensor without elements is not supported");
    ckpt_error err;
    return call->failed ? NO_NODE
                        : added(call, graph_add_op(&call->whole->draft, &made, &err), &err);
}

int aten_constant(aten_call *call, shape of, const float *values)
{
    phrase name = next_name(call);
    node made = {NODE_CONSTANT, name.text, .shape = of,
                 .start = {.kind = INIT_VALUES, .values = values, .value_count = shape_count(&of)}};
    ckpt_error err;
    return call->failed ? NO_NODE
                        : added(call, graph_add_stored(&call->whole->draft, &made, &err), &err);
}
