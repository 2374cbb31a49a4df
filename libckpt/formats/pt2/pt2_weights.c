/* Puts an exported model's weights back in the order of Module.state_dict(): module by module, each
 * one's parameters before its buffers. An archive has all the parameters first, and from 2.9 on
 * lists tensors that share a storage together. */
#include <stdlib.h>
#include <string.h>

#include "formats/pt2/pt2.h"

typedef struct {
    ckpt_exported_weight weight;
    ckpt_value *key;
    size_t module;
    size_t position; /* in the archive */
    size_t port;     /* its place in the signature, where `position` misleads; else 0 */
} entry;

static int order_of(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

static int by_place(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->module != b->module)
        return order_of(a->module, b->module);
    if (a->weight.parameter != b->weight.parameter)
        return a->weight.parameter ? -1 : 1;
    return a->port != b->port ? order_of(a->port, b->port) : order_of(a->position, b->position);
}

static bool is_trainable(const ckpt_value *value, const ckpt_value *payload)
{
    bool flag = false;
    if (payload)
        return ckpt_pt2_flag(ckpt_value_get(payload, "tensor_meta"), "requires_grad");
    /* _rebuild_parameter(data, requires_grad, hooks) */
    return value->recipe && ckpt_value_bool(&flag, ckpt_value_item(value->recipe->args, 1)) && flag;
}

/* `modules` gives, for each name, its place in the archive's list of them. */
static bool list_modules(ckpt_table *modules, const ckpt_value *listed)
{
    for (size_t i = 0; i < ckpt_value_count(listed); i++) {
        const char *name = ckpt_pt2_text(ckpt_value_item(listed, i), "fqn");
        void **slot = ckpt_table_at(modules, name, strlen(name));
        if (!slot)
            return false;
        if (!*slot)
            *slot = (void *)&listed->items.slots[i];
    }
    return true;
}

static size_t module_of(const ckpt_table *modules, const ckpt_value *listed, const char *name)
{
    const char *dot = strrchr(name, '.');
    ckpt_value **found =
        (ckpt_value **)ckpt_table_find(modules, name, dot ? (size_t)(dot - name) : 0);
    return found ? (size_t)(found - listed->items.slots) : ckpt_value_count(listed);
}

static bool shares_storage(const entry *a, const entry *b)
{
    const ckpt_tensor *x = ckpt_value_tensor(a->weight.tensor);
    const ckpt_tensor *y = ckpt_value_tensor(b->weight.tensor);
    return x && y && x->storage && x->storage == y->storage;
}

static ckpt_status list_entries(entry *entries, size_t *count, ckpt_pt2_model *m)
{
    ckpt_arena *arena = &m->doc->arena;
    const ckpt_exported *model = m->model;
    const ckpt_value *listed =
        ckpt_value_get(ckpt_value_get(m->json, "graph_module"), "module_call_graph");
    ckpt_table modules = {.arena = arena}, ports = {.arena = arena};
    bool *regrouped = ckpt_arena_alloc(arena, ckpt_value_count(listed) + 1, sizeof *regrouped);
    for (const ckpt_port *port = model->inputs; port < model->inputs + model->input_count; port++)
        ckpt_table_put(&ports, port->tensor ? port->name : NULL, port);
    if (!list_modules(&modules, listed) || !regrouped)
        return ckpt_doc_exhausted(m->doc, m->err);
    for (size_t i = 0; i < ckpt_value_count(m->weights); i++) {
        ckpt_value *key = ckpt_value_key(m->weights, i), *value = ckpt_value_item(m->weights, i);
        const char *name = ckpt_value_string(key);
        if (!name)
            return CKPT_PT2_DAMAGED(m, "one of its weights has no name");
        const ckpt_port *port = ckpt_table_find(&ports, name, strlen(name));
        if (port && port->kind == CKPT_PORT_CONSTANT)
            continue;
        bool parameter = (port && port->kind == CKPT_PORT_PARAMETER) ||
                         (ckpt_value_tensor(value) && value->tensor->parameter);
        entry *added = &entries[(*count)++];
        *added = (entry){{name, value, parameter,
                          parameter && is_trainable(value, ckpt_value_item(m->payloads, i))},
                         key,
                         module_of(&modules, listed, name),
                         i,
                         port ? (size_t)(port - model->inputs) : model->input_count};
        if (m->payloads && *count > 1 && shares_storage(added, added - 1))
            regrouped[added->module] = regrouped[added[-1].module] = true;
    }
    /* With strict=True, the signature has only what is used, in the order of use. */
    bool complete = true;
    for (size_t i = 0; i < *count; i++)
        complete &= entries[i].port < model->input_count;
    for (size_t i = 0; i < *count; i++)
        if (!complete || !regrouped[entries[i].module])
            entries[i].port = 0;
    return CKPT_OK;
}

ckpt_status ckpt_pt2_order_weights(ckpt_value **out, ckpt_pt2_model *m)
{
    ckpt_doc *doc = m->doc;
    size_t room = ckpt_value_count(m->weights) + 1, count = 0;
    entry *entries = ckpt_arena_alloc(&doc->arena, room, sizeof *entries);
    ckpt_exported_weight *weights = ckpt_arena_alloc(&doc->arena, room, sizeof *weights);
    if (!entries || !weights)
        return ckpt_doc_exhausted(doc, m->err);
    CKPT_TRY(list_entries(entries, &count, m));
    qsort(entries, count, sizeof *entries, by_place);
    *out = ckpt_map_new(doc);
    for (size_t i = 0; i < count; i++) {
        weights[i] = entries[i].weight;
        ckpt_map_add(doc, *out, entries[i].key, (ckpt_value *)weights[i].tensor);
    }
    m->model->weights = weights;
    m->model->weight_count = count;
    return ckpt_doc_check_whole(doc, m->err);
}
