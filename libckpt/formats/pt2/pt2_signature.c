/* What an exported graph's inputs and outputs stand for, and their names in `forward`. */
#include <string.h>

#include "formats/pt2/pt2.h"
#include "util/text.h"

enum { MAX_TREE_DEPTH = 32, MAX_PATH = 256 };

/* Hands out names to the user's ports, which are the leaves of a pytree in order. */
typedef struct {
    ckpt_pt2_model *m;
    ckpt_port *next, *end;
} namer;

static const ckpt_value *module_of(const ckpt_pt2_model *m, const char *key)
{
    return ckpt_value_get(ckpt_value_get(m->json, "graph_module"), key);
}

/* JSON inside a string; NULL if it is none. */
static const ckpt_value *parse_inner(ckpt_doc *doc, const char *text)
{
    ckpt_value *json = NULL;
    ckpt_error ignored;
    const ckpt_source *source =
        *text == '[' ? ckpt_source_in_memory(&doc->arena, doc->info.path, text, strlen(text))
                     : NULL;
    return source && ckpt_json_read(&json, doc, source, &ignored) == CKPT_OK ? json : NULL;
}

/* Dicts and Hugging Face's outputs list their keys; a dataclass lists them first of two lists. */
static const ckpt_value *keys_of(const ckpt_pt2_model *m, const ckpt_value *tree)
{
    const char *context = ckpt_pt2_text(tree, "context");
    const ckpt_value *keys = parse_inner(m->doc, context);
    if (!keys)
        return ckpt_value_get(ckpt_value_get(module_of(m, "treespec_namedtuple_fields"), context),
                              "field_names");
    return ckpt_value_is(ckpt_value_item(keys, 0), CKPT_LIST) ? ckpt_value_item(keys, 0) : keys;
}

static void name_leaves(namer *n, const ckpt_value *tree, const ckpt_value *keys, const char *path,
                        int depth)
{
    const ckpt_value *children = ckpt_value_get(tree, "children_spec");
    if (tree && ckpt_value_kind(ckpt_value_get(tree, "type")) == CKPT_NONE) {
        while (n->next < n->end && n->next->kind != CKPT_PORT_USER)
            n->next++;
        if (n->next < n->end)
            n->next++->name = *path ? path : "output";
        return;
    }
    keys = keys ? keys : keys_of(n->m, tree);
    ckpt_arena *arena = &n->m->doc->arena;
    for (size_t i = 0; depth < MAX_TREE_DEPTH && i < ckpt_value_count(children); i++) {
        const char *key = ckpt_value_string(ckpt_value_item(keys, i));
        const char *below =
            key ? ckpt_arena_print(arena, "%.*s%s%s", MAX_PATH, path, *path ? "/" : "", key)
                : ckpt_arena_print(arena, "%.*s/%zu", MAX_PATH, *path ? path : "output", i);
        if (below)
            name_leaves(n, ckpt_value_item(children, i), NULL, below, depth + 1);
    }
}

/* A spec is [VERSION, TREE]. The inputs' tree is (args, kwargs). */
static void name_ports(ckpt_pt2_model *m, ckpt_port *inputs, ckpt_port *outputs)
{
    const ckpt_value *call =
        ckpt_value_get(ckpt_value_item(module_of(m, "module_call_graph"), 0), "signature");
    const ckpt_value *in = ckpt_value_item(parse_inner(m->doc, ckpt_pt2_text(call, "in_spec")), 1);
    const ckpt_value *out =
        ckpt_value_item(parse_inner(m->doc, ckpt_pt2_text(call, "out_spec")), 1);
    const ckpt_value *halves = ckpt_value_get(in, "children_spec");
    const ckpt_value *names = ckpt_value_get(call, "forward_arg_names");
    namer n = {m, inputs, inputs + m->model->input_count};
    if (ckpt_value_is(names, CKPT_LIST)) {
        name_leaves(&n, ckpt_value_item(halves, 0), names, "", 0);
        name_leaves(&n, ckpt_value_item(halves, 1), NULL, "", 0);
    }
    name_leaves(&(namer){m, outputs, outputs + m->model->output_count}, out, NULL, "", 0);
}

static ckpt_status read_port(ckpt_port *out, ckpt_pt2_model *m, const ckpt_table *stored,
                             const ckpt_value *json)
{
    static const struct {
        const char *tag, *name_key;
        ckpt_port_kind kind;
    } specs[] = {
        {"parameter", "parameter_name", CKPT_PORT_PARAMETER},
        {"parameter_mutation", "parameter_name", CKPT_PORT_PARAMETER},
        {"buffer", "buffer_name", CKPT_PORT_BUFFER},
        {"buffer_mutation", "buffer_name", CKPT_PORT_BUFFER},
        {"tensor_constant", "tensor_constant_name", CKPT_PORT_CONSTANT},
    };
    const char *tag = ckpt_pt2_tag(json);
    const ckpt_value *spec = ckpt_value_item(json, 0), *argument = ckpt_value_get(spec, "arg");
    *out = (ckpt_port){CKPT_PORT_OTHER, tag, {.name = ""}};
    if (ckpt_name_among(tag, CKPT_NAMES("user_input", "user_output", "constant_input"))) {
        out->kind = CKPT_PORT_USER;
        CKPT_TRY(ckpt_pt2_read_argument(&out->argument, m,
                                        argument ? argument : ckpt_value_get(spec, "value")));
        out->name = out->argument.value ? out->argument.value->name : ckpt_pt2_text(spec, "name");
        return CKPT_OK;
    }
    size_t i = 0;
    while (i < CKPT_COUNT_OF(specs) && strcmp(tag, specs[i].tag) != 0)
        i++;
    if (i == CKPT_COUNT_OF(specs))
        return CKPT_OK;
    const char *name = ckpt_pt2_text(argument, "name");
    bool is_kept = !ckpt_value_get(spec, "persistent") || ckpt_pt2_flag(spec, "persistent");
    out->kind = is_kept ? specs[i].kind : CKPT_PORT_CONSTANT;
    out->name = ckpt_pt2_text(spec, specs[i].name_key);
    out->tensor = ckpt_table_find(stored, out->name, strlen(out->name));
    out->argument.kind = CKPT_ARGUMENT_VALUE;
    out->argument.value = ckpt_table_find(&m->values, name, strlen(name));
    if (!out->tensor || !out->argument.value)
        return CKPT_PT2_DAMAGED(m, "its graph uses %s, which it does not hold", out->name);
    return CKPT_OK;
}

static ckpt_status read_ports(ckpt_port **out, size_t *count, ckpt_pt2_model *m,
                              const ckpt_table *stored, const char *key)
{
    const ckpt_value *specs = ckpt_value_get(module_of(m, "signature"), key);
    *count = ckpt_value_count(specs);
    if (!(*out = ckpt_arena_alloc(&m->doc->arena, *count + 1, sizeof **out)))
        return ckpt_doc_exhausted(m->doc, m->err);
    for (size_t i = 0; i < *count; i++)
        CKPT_TRY(read_port(&(*out)[i], m, stored, ckpt_value_item(specs, i)));
    return CKPT_OK;
}

static void read_ranges(ckpt_pt2_model *m)
{
    const ckpt_value *listed = ckpt_value_get(m->json, "range_constraints");
    ckpt_size_range *ranges =
        ckpt_arena_alloc(&m->doc->arena, ckpt_value_count(listed) + 1, sizeof *ranges);
    m->model->ranges = ranges;
    for (size_t i = 0; ranges && ckpt_value_key(listed, i); i++, m->model->range_count++) {
        ranges[i] = (ckpt_size_range){ckpt_value_string(ckpt_value_key(listed, i)), 0, INT64_MAX};
        ckpt_value_int(&ranges[i].min, ckpt_value_get(ckpt_value_item(listed, i), "min_val"));
        ckpt_value_int(&ranges[i].max, ckpt_value_get(ckpt_value_item(listed, i), "max_val"));
    }
}

/* The archive's own checksums stand for the bytes, so that none is read. */
static uint32_t add_stored(uint32_t crc, const char *name, const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    crc = ckpt_crc32(crc, name, strlen(name));
    if (!tensor || !tensor->storage)
        return crc;
    return ckpt_crc32(crc, &tensor->storage->extent->crc, sizeof crc);
}

static void fingerprint(ckpt_exported *model)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        const ckpt_exported_weight *each = &model->weights[i];
        model->weights_checksum = add_stored(model->weights_checksum, each->name, each->tensor);
        model->graph_checksum = ckpt_crc32(model->graph_checksum, &each->trainable, sizeof(bool));
    }
    for (const ckpt_port *port = model->inputs; port < model->inputs + model->input_count; port++)
        model->graph_checksum = add_stored(model->graph_checksum, port->name,
                                           port->kind == CKPT_PORT_CONSTANT ? port->tensor : NULL);
}

ckpt_status ckpt_pt2_read_signature(ckpt_value **out, ckpt_pt2_model *m)
{
    ckpt_exported *model = m->model;
    ckpt_table stored = {.arena = &m->doc->arena};
    if (!ckpt_value_is(m->weights, CKPT_MAP) || !ckpt_value_is(m->constants, CKPT_MAP))
        return CKPT_PT2_DAMAGED(m, "its weights or constants are not a dict");
    if (!ckpt_table_add_keys(&stored, m->constants) || !ckpt_table_add_keys(&stored, m->weights))
        return ckpt_doc_exhausted(m->doc, m->err);
    ckpt_port *inputs, *outputs;
    CKPT_TRY(read_ports(&inputs, &model->input_count, m, &stored, "input_specs"));
    CKPT_TRY(read_ports(&outputs, &model->output_count, m, &stored, "output_specs"));
    model->inputs = inputs;
    model->outputs = outputs;
    name_ports(m, inputs, outputs);
    read_ranges(m);
    CKPT_TRY(ckpt_doc_check_whole(m->doc, m->err));
    CKPT_TRY(ckpt_pt2_order_weights(out, m));
    fingerprint(model);
    return CKPT_OK;
}
