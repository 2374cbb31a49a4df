/* The graph of an exported program, from the JSON of torch/_export/serde/schema.py. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/pt2/pt2.h"
#include "util/text.h"

enum { LAYOUT_STRIDED = 7, MAX_GRAPH_NESTING = 32 };

typedef struct {
    ckpt_pt2_model *m;
    ckpt_table *values;
    int depth;
} scope;

static ckpt_status read_graph(ckpt_graph *out, const scope *in, const ckpt_value *json);

static void *allocate(const ckpt_pt2_model *m, size_t count, size_t size)
{
    return ckpt_arena_alloc(&m->doc->arena, count + 1, size);
}

static void fingerprint(const scope *in, const void *data, size_t size)
{
    in->m->model->graph_checksum = ckpt_crc32(in->m->model->graph_checksum, data, size);
}

static ckpt_dtype dtype_of(const ckpt_value *json)
{
    static const struct {
        int64_t number;
        ckpt_dtype dtype;
    } known[] = {
        {1, CKPT_UINT8},
        {2, CKPT_INT8},
        {3, CKPT_INT16},
        {4, CKPT_INT32},
        {5, CKPT_INT64},
        {6, CKPT_FLOAT16},
        {7, CKPT_FLOAT32},
        {8, CKPT_FLOAT64},
        {9, CKPT_COMPLEX32},
        {10, CKPT_COMPLEX64},
        {11, CKPT_COMPLEX128},
        {12, CKPT_BOOL8},
        {13, CKPT_BFLOAT16},
        {28, CKPT_UINT16},
        {29, CKPT_FLOAT8_E4M3FN},
        {30, CKPT_FLOAT8_E5M2},
        {31, CKPT_FLOAT8_E4M3FNUZ},
        {32, CKPT_FLOAT8_E5M2FNUZ},
        {33, CKPT_FLOAT8_E8M0FNU},
        {34, CKPT_UINT32},
        {35, CKPT_UINT64},
    };
    int64_t number = 0;
    ckpt_value_int(&number, json);
    for (size_t i = 0; i < CKPT_COUNT_OF(known); i++)
        if (known[i].number == number)
            return known[i].dtype;
    return CKPT_DTYPE_COUNT;
}

static bool read_size(ckpt_graph_size *out, const ckpt_value *json)
{
    const ckpt_value *expression = ckpt_value_get(json, "as_expr");
    *out = (ckpt_graph_size){-1, ckpt_value_string(ckpt_value_get(expression, "expr_str"))};
    const ckpt_value *holder = expression ? ckpt_value_get(expression, "hint") : json;
    bool known = ckpt_value_int(&out->example, ckpt_value_get(holder, "as_int"));
    return out->expression || (known && out->example >= 0);
}

ckpt_status ckpt_pt2_read_meta(ckpt_graph_value *out, ckpt_pt2_model *m, const ckpt_value *json)
{
    const ckpt_value *sizes = ckpt_value_get(json, "sizes");
    const ckpt_value *strides = ckpt_value_get(json, "strides");
    size_t rank = ckpt_value_count(sizes);
    ckpt_graph_size *both = allocate(m, 2 * rank, sizeof *both);
    if (!both)
        return ckpt_doc_exhausted(m->doc, m->err);
    int64_t layout = LAYOUT_STRIDED;
    ckpt_value_int(&layout, ckpt_value_get(json, "layout"));
    bool valid = ckpt_value_is(sizes, CKPT_LIST) && rank <= CKPT_MAX_RANK &&
                 read_size(&out->offset, ckpt_value_get(json, "storage_offset"));
    for (size_t i = 0; valid && i < rank; i++)
        valid =
            read_size(&both[i], ckpt_value_item(sizes, i)) &&
            (read_size(&both[rank + i], ckpt_value_item(strides, i)) || layout != LAYOUT_STRIDED);
    if (!valid)
        return CKPT_PT2_DAMAGED(m, "tensor %s has an impossible shape", out->name);
    out->is_tensor = true;
    out->dtype =
        layout == LAYOUT_STRIDED ? dtype_of(ckpt_value_get(json, "dtype")) : CKPT_DTYPE_COUNT;
    out->rank = (int)rank;
    out->sizes = both;
    out->strides = both + rank;
    return CKPT_OK;
}

/* Makes the value on its first mention. */
static ckpt_graph_value *value_named(const scope *in, const char *name)
{
    void **slot = ckpt_table_at(in->values, name, strlen(name));
    ckpt_graph_value *made = slot && !*slot ? allocate(in->m, 0, sizeof *made) : NULL;
    if (made) {
        *made = (ckpt_graph_value){.name = name, .id = in->m->model->value_count++};
        *slot = made;
    }
    return slot ? *slot : NULL;
}

static const char *expression_of(const scope *in, const ckpt_value *json)
{
    double number;
    bool flag;
    const ckpt_value *content = ckpt_value_item(json, 0);
    if (ckpt_value_is(content, CKPT_BOOL) && ckpt_value_bool(&flag, content))
        return flag ? "true" : "false";
    if (ckpt_value_float(&number, content))
        return ckpt_arena_print(&in->m->doc->arena, "%.17g", number);
    return ckpt_value_string(ckpt_value_get(content, "expr_str"));
}

static ckpt_status read_values(const scope *in, const ckpt_value *json)
{
    static const char *const tables[] = {"tensor_values", "sym_int_values", "sym_bool_values",
                                         "sym_float_values"};
    for (size_t t = 0; t < CKPT_COUNT_OF(tables); t++) {
        const ckpt_value *table = ckpt_value_get(json, tables[t]);
        for (size_t i = 0; ckpt_value_key(table, i); i++) {
            ckpt_graph_value *value = value_named(in, ckpt_value_string(ckpt_value_key(table, i)));
            if (!value)
                return ckpt_doc_exhausted(in->m->doc, in->m->err);
            if (t == 0)
                CKPT_TRY(ckpt_pt2_read_meta(value, in->m, ckpt_value_item(table, i)));
            else
                value->expression = expression_of(in, ckpt_value_item(table, i));
        }
    }
    return CKPT_OK;
}

/* ---- Arguments ------------------------------------------------------------------------------- */

/* Infinities are strings in some releases. The open end of a slice arrives as the double 2^63. */
static bool read_number(ckpt_graph_argument *out, ckpt_argument_kind kind, const ckpt_value *json)
{
    const char *word = ckpt_value_string(json);
    bool flag;
    if (ckpt_value_is(json, CKPT_BOOL) && ckpt_value_bool(&flag, json))
        out->real = flag;
    else if (word && ckpt_name_among(word, CKPT_NAMES("Infinity", "-Infinity", "NaN")))
        out->real = *word == 'N' ? NAN : *word == '-' ? -INFINITY : INFINITY;
    else if (!ckpt_value_float(&out->real, json))
        return false;
    out->kind = kind;
    out->integer = fabs(out->real) < 0x1p63 ? (int64_t)out->real
                   : out->real > 0          ? INT64_MAX
                                            : INT64_MIN;
    return true;
}

static bool read_plain(ckpt_graph_argument *out, const char *tag, const ckpt_value *json)
{
    if (ckpt_name_among(tag, CKPT_NAMES("as_int", "as_layout", "as_memory_format")))
        return read_number(out, CKPT_ARGUMENT_INT, json);
    if (strcmp(tag, "as_float") == 0)
        return read_number(out, CKPT_ARGUMENT_FLOAT, json);
    if (strcmp(tag, "as_bool") == 0)
        return read_number(out, CKPT_ARGUMENT_BOOL, json);
    if (strcmp(tag, "as_scalar_type") == 0) {
        out->kind = CKPT_ARGUMENT_DTYPE;
        out->integer = dtype_of(json);
    } else if (ckpt_name_among(tag, CKPT_NAMES("as_string", "as_device"))) {
        out->kind = CKPT_ARGUMENT_TEXT;
        out->text = ckpt_value_string(json) ? json->text.data : ckpt_pt2_text(json, "type");
    } else if (strcmp(tag, "as_none") != 0) {
        out->kind = CKPT_ARGUMENT_OTHER;
        out->text = tag;
    }
    return *tag;
}

/* The tag of each item of a list: "" if the items are unions, and NULL if it is no list. */
static const char *item_tag(const char *tag)
{
    static const char *const lists[][2] = {
        {"as_tensors", "as_tensor"}, {"as_ints", "as_int"},       {"as_floats", "as_float"},
        {"as_bools", "as_bool"},     {"as_strings", "as_string"}, {"as_sym_ints", ""},
        {"as_sym_floats", ""},       {"as_sym_bools", ""},        {"as_optional_tensors", ""},
    };
    for (size_t i = 0; i < CKPT_COUNT_OF(lists); i++)
        if (strcmp(tag, lists[i][0]) == 0)
            return lists[i][1];
    return NULL;
}

static ckpt_status read_list(ckpt_graph_argument *out, const scope *in, const char *tag,
                             const ckpt_value *json);

static ckpt_status read_tagged(ckpt_graph_argument *out, const scope *in, const char *tag,
                               const ckpt_value *json)
{
    ckpt_pt2_model *m = in->m;
    *out = (ckpt_graph_argument){.name = ""};
    if (ckpt_name_among(
            tag, CKPT_NAMES("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor")))
        return read_tagged(out, in, ckpt_pt2_tag(json), ckpt_value_item(json, 0));
    if (item_tag(tag))
        return read_list(out, in, item_tag(tag), json);
    if (strcmp(tag, "as_graph") == 0) {
        ckpt_graph *graph = allocate(m, 0, sizeof *graph);
        scope inner = {m, &(ckpt_table){.arena = &m->doc->arena}, in->depth + 1};
        out->kind = CKPT_ARGUMENT_GRAPH;
        out->graph = graph;
        return graph ? read_graph(graph, &inner, ckpt_value_get(json, "graph"))
                     : ckpt_doc_exhausted(m->doc, m->err);
    }
    if (ckpt_name_among(tag, CKPT_NAMES("as_tensor", "as_name"))) {
        const char *name = ckpt_value_string(json) ? json->text.data : ckpt_pt2_text(json, "name");
        out->kind = CKPT_ARGUMENT_VALUE;
        if (!(out->value = value_named(in, name)))
            return ckpt_doc_exhausted(m->doc, m->err);
        fingerprint(in, &out->value->id, sizeof out->value->id);
        return CKPT_OK;
    }
    if (!read_plain(out, tag, json))
        return CKPT_PT2_DAMAGED(m, "its graph has an argument that is not what its tag says");
    fingerprint(in, &out->integer, sizeof out->integer);
    fingerprint(in, &out->real, sizeof out->real);
    if (out->text && strcmp(tag, "as_device") != 0)
        fingerprint(in, out->text, strlen(out->text));
    return CKPT_OK;
}

/* An item may also be a NamedArgument. */
static ckpt_status read_list(ckpt_graph_argument *out, const scope *in, const char *tag,
                             const ckpt_value *json)
{
    size_t count = ckpt_value_count(json);
    ckpt_graph_argument *items = allocate(in->m, count, sizeof *items);
    if (!items)
        return ckpt_doc_exhausted(in->m->doc, in->m->err);
    if (!ckpt_value_is(json, CKPT_LIST))
        return CKPT_PT2_DAMAGED(in->m, "its graph lacks a list where the schema has one");
    *out = (ckpt_graph_argument){"", CKPT_ARGUMENT_LIST, .items = items, .count = count};
    for (size_t i = 0; i < count; i++) {
        const ckpt_value *item = ckpt_value_item(json, i), *named = ckpt_value_get(item, "arg");
        const ckpt_value *choice = named ? named : item;
        CKPT_TRY(
            *tag ? read_tagged(&items[i], in, tag, item)
                 : read_tagged(&items[i], in, ckpt_pt2_tag(choice), ckpt_value_item(choice, 0)));
        items[i].name = named ? ckpt_pt2_text(item, "name") : "";
        fingerprint(in, items[i].name, strlen(items[i].name) + 1);
    }
    return CKPT_OK;
}

ckpt_status ckpt_pt2_read_argument(ckpt_graph_argument *out, ckpt_pt2_model *m,
                                   const ckpt_value *json)
{
    return read_tagged(out, &(scope){m, &m->values}, ckpt_pt2_tag(json), ckpt_value_item(json, 0));
}

/* The items of a list among the results take its place. */
static ckpt_status read_results(ckpt_graph_argument *out, const scope *in, const ckpt_value *json)
{
    ckpt_graph_argument nested = {0};
    CKPT_TRY(read_list(&nested, in, "", json));
    size_t room = nested.count;
    for (size_t i = 0; i < nested.count; i++)
        room += nested.items[i].count;
    ckpt_graph_argument *flat = allocate(in->m, room, sizeof *flat);
    if (!flat)
        return ckpt_doc_exhausted(in->m->doc, in->m->err);
    *out = (ckpt_graph_argument){"", CKPT_ARGUMENT_LIST, .items = flat};
    for (const ckpt_graph_argument *each = nested.items; each < nested.items + nested.count;
         each++) {
        if (each->kind != CKPT_ARGUMENT_LIST)
            flat[out->count++] = *each;
        for (size_t i = 0; i < each->count; i++)
            flat[out->count++] = each->items[i];
    }
    return CKPT_OK;
}

/* ---- Nodes ----------------------------------------------------------------------------------- */

/* The stack is "KEY,PATH,CLASS;...", outermost first. */
static const char *innermost_module(ckpt_arena *arena, const char *stack)
{
    const char *last = strrchr(stack, ';'), *comma = strchr(last ? last : stack, ',');
    return comma ? ckpt_arena_copy(arena, comma + 1, strcspn(comma + 1, ",")) : "";
}

/* A frame starts `File "PATH", line N`. */
static const char *innermost_source(ckpt_arena *arena, const char *trace)
{
    static const char opening[] = "File \"", middle[] = "\", line ";
    const char *best = NULL;
    size_t best_size = 0;
    bool best_is_torch = true;
    while ((trace = strstr(trace, opening))) {
        const char *path = trace + strlen(opening);
        size_t size = strcspn(path, "\"");
        trace = path + size;
        bool is_torch = memmem(path, size, "/torch/", strlen("/torch/")) != NULL;
        if (ckpt_name_starts(trace, middle) && (!is_torch || best_is_torch)) {
            best = path;
            best_size = size;
            best_is_torch = is_torch;
        }
    }
    return best ? ckpt_arena_print(arena, "%.*s:%ld", (int)best_size, best,
                                   strtol(best + best_size + strlen(middle), NULL, 10))
                : "";
}

static size_t occurrences(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

/* The archive keeps only frames called `forward`. One that is no module's is a Function's, unless
 * it is PyTorch's own or was called by name. */
static bool is_in_function(const char *trace, const char *stack)
{
    const char *last = trace;
    for (const char *at = trace; (at = strstr(at, "File \"")); at++)
        last = at;
    return *stack && occurrences(trace, ", in forward\n") > occurrences(stack, ";") + 1 &&
           !strstr(last, "/torch/") && !strstr(trace, ".forward(");
}

static ckpt_status read_node(ckpt_graph_node *out, const scope *in, const ckpt_value *json)
{
    ckpt_doc *doc = in->m->doc;
    const ckpt_value *metadata = ckpt_value_get(json, "metadata");
    out->target = ckpt_pt2_text(json, "target");
    if (ckpt_name_starts(out->target, "torch.ops."))
        out->target += strlen("torch.ops.");
    fingerprint(in, out->target, strlen(out->target));
    const char *stack = ckpt_pt2_text(metadata, "nn_module_stack");
    const char *trace = ckpt_pt2_text(metadata, "stack_trace");
    out->module = innermost_module(&doc->arena, stack);
    out->source = innermost_source(&doc->arena, trace);
    out->in_function = is_in_function(trace, stack);
    CKPT_TRY(read_list(&out->arguments, in, "", ckpt_value_get(json, "inputs")));
    CKPT_TRY(read_results(&out->results, in, ckpt_value_get(json, "outputs")));
    return ckpt_doc_check_whole(doc, in->m->err);
}

static ckpt_status read_graph(ckpt_graph *out, const scope *in, const ckpt_value *json)
{
    ckpt_pt2_model *m = in->m;
    const ckpt_value *listed = ckpt_value_get(json, "nodes");
    if (in->depth > MAX_GRAPH_NESTING)
        return CKPT_FAIL(m->err, CKPT_LIMIT, m->doc->info.path,
                         "its graphs nest more than %d deep; do not load it", MAX_GRAPH_NESTING);
    if (!ckpt_value_is(listed, CKPT_LIST))
        return CKPT_PT2_DAMAGED(m, "its model has no list of nodes");
    ckpt_graph_node *nodes = allocate(m, ckpt_value_count(listed), sizeof *nodes);
    if (!nodes)
        return ckpt_doc_exhausted(m->doc, m->err);
    *out = (ckpt_graph){.nodes = nodes, .node_count = ckpt_value_count(listed)};
    CKPT_TRY(read_values(in, json));
    CKPT_TRY(read_list(&out->inputs, in, "", ckpt_value_get(json, "inputs")));
    for (size_t i = 0; i < out->node_count; i++)
        CKPT_TRY(read_node(&nodes[i], in, ckpt_value_item(listed, i)));
    return read_results(&out->outputs, in, ckpt_value_get(json, "outputs"));
}

ckpt_status ckpt_pt2_read_graph(ckpt_pt2_model *m)
{
    m->values = (ckpt_table){.arena = &m->doc->arena};
    return read_graph(&m->model->graph, &(scope){m, &m->values},
                      ckpt_value_get(ckpt_value_get(m->json, "graph_module"), "graph"));
}
