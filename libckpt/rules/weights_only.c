/* What a default torch.load refuses from 2.6 on, and making the file plain enough for it. */
#include <stdio.h>
#include <string.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "formats/pickle/meanings.h"
#include "formats/pickle/pickle.h"
#include "rules/globals.h"
#include "rules/plain.h"
#include "util/text.h"

static bool is_torch_file(const ckpt_doc *doc)
{
    return doc->archive || doc->info.format == CKPT_FORMAT_TORCH_LEGACY ||
           doc->info.format == CKPT_FORMAT_TORCH_TAR || doc->info.format == CKPT_FORMAT_PICKLE;
}

static ckpt_issue issue_for(const ckpt_checker *c, ckpt_fix_grade fix)
{
    bool stops = ckpt_runtime_has(&c->runtime, CKPT_WEIGHTS_ONLY_DEFAULT);
    /* A run moved to another framework should load in whichever release that brings along. */
    return CKPT_ISSUE(ckpt_if_it_stops(c->runtime.torch, stops), fix, c->changed_framework);
}

static bool is_refused_global(const ckpt_checker *c, const ckpt_value *value)
{
    return value->kind == CKPT_GLOBAL &&
           ckpt_trust_global(c, value->global) != CKPT_GLOBAL_ACCEPTED;
}

/* ---- Checking: the names that an allow-list would need ---- */

typedef struct {
    ckpt_checker *c;
    ckpt_table seen;
    ckpt_value *names;
    const ckpt_value *first, *unfixable;
} allow_list;

static void allow(allow_list *list, const char *name, const ckpt_value *where)
{
    void **seen = name ? ckpt_table_at(&list->seen, name, strlen(name)) : NULL;
    if (!seen || *seen)
        return;
    *seen = list;
    ckpt_value_append(list->c->doc, list->names, ckpt_string_new(list->c->doc, name));
    list->first = list->first ? list->first : where;
}

/* A dtype is given state, so its own class must be allowed too, though the pickle never names it.
 */
static const char *dtype_class(ckpt_doc *doc, const char *code)
{
    static const char *const others[][2] = {
        {"b", "Bool"}, {"O", "Object"},     {"U", "Str"},        {"S", "Bytes"},
        {"V", "Void"}, {"M", "DateTime64"}, {"m", "TimeDelta64"}};
    for (size_t i = 0; code && i < CKPT_COUNT_OF(others); i++)
        if (*code == *others[i][0])
            return ckpt_arena_print(&doc->arena, "numpy.dtypes.%sDType", others[i][1]);
    ckpt_dtype dtype;
    if (!code || !ckpt_dtype_parse(&dtype, code, CKPT_SPELLING_NUMPY))
        return NULL;
    const char *family = *code == 'f'   ? "Float"
                         : *code == 'i' ? "Int"
                         : *code == 'u' ? "UInt"
                                        : "Complex";
    return ckpt_arena_print(&doc->arena, "numpy.dtypes.%s%zuDType", family,
                            8 * ckpt_dtype_size(dtype));
}

static ckpt_walk_step find_hidden_needs(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    allow_list *list = context;
    const char *class = ckpt_value_class(value);
    if (class && value->recipe->state && strcmp(class, "numpy.dtype") == 0) {
        ckpt_global global = {
            .name = dtype_class(list->c->doc, ckpt_value_string(ckpt_argument(value, 0))),
            .module_size = strlen("numpy.dtypes")};
        if (global.name && ckpt_trust_global(list->c, &global) != CKPT_GLOBAL_ACCEPTED)
            allow(list, global.name, value);
    }
    /* Items can be added only to an exact list, dict, OrderedDict or Counter. */
    if (class && ckpt_value_count(value) > 0 && !list->unfixable &&
        !ckpt_name_among(class, CKPT_NAMES("collections.OrderedDict", "collections.Counter")))
        list->unfixable = value;
    return CKPT_WALK_INTO;
}

static ckpt_status report_globals(ckpt_checker *c)
{
    ckpt_doc *doc = c->doc;
    allow_list list = {.c = c, .seen = {.arena = &doc->arena}, .names = ckpt_list_new(doc)};
    bool unusual = c->options.check.allowed_count > 0;
    for (size_t i = 0; i < ckpt_value_count(doc->globals); i++) {
        const ckpt_value *global = ckpt_value_item(doc->globals, i);
        if (is_refused_global(c, global))
            allow(&list, ckpt_global_name(doc, global->global), global);
    }
    if (unusual || list.first)
        CKPT_TRY(ckpt_walk(doc, doc->root, CKPT_WALK_RECIPES | CKPT_WALK_ONCE, find_hidden_needs,
                           &list, c->err));
    char text[2000];
    ckpt_line line = ckpt_line_start(text, sizeof text);
    for (size_t i = 0; i < ckpt_value_count(list.names); i++)
        ckpt_line_print(&line, "%s%s", i ? ", " : "", ckpt_value_item(list.names, i)->text.data);
    ckpt_issue issue = issue_for(c, CKPT_FIX_LOSSY);
    /* 2.6 still fills a dict of an allowed class. */
    if (list.unfixable &&
        (list.first || list.unfixable->kind == CKPT_LIST || c->runtime.torch >= CKPT_TORCH(2, 13)))
        ckpt_found(c, issue, ckpt_at(list.unfixable, NULL),
                   "a default torch.load from 2.6 on refuses %s%sand in 2.13 no allow-list lets it "
                   "fill a %s",
                   text, *text ? ", " : "it, ", ckpt_value_class(list.unfixable));
    else if (list.first)
        ckpt_found(c, issue, ckpt_at(list.first, NULL),
                   "a default torch.load from 2.6 on refuses it unless these are allowed with "
                   "add_safe_globals: %s",
                   text);
    for (size_t i = 0; i < ckpt_value_count(list.names) && issue.severity != CKPT_IRRELEVANT; i++)
        ckpt_found_name(c, ckpt_value_item(list.names, i)->text.data);
    return CKPT_OK;
}

/* ---- Mending: each round converts the outermost values that are refused ---- */

typedef struct {
    ckpt_checker *c;
    uint8_t *verdicts; /* by value id, for globals, since matching them is slow */
} converter;

enum { UNJUDGED, KEPT, REFUSED };

static bool refuses_global(const converter *v, const ckpt_value *global)
{
    if (v->verdicts[global->id] == UNJUDGED)
        v->verdicts[global->id] = is_refused_global(v->c, global) ? REFUSED : KEPT;
    return v->verdicts[global->id] == REFUSED;
}

static bool is_refused(const converter *v, const ckpt_value *value, int depth);

/* Whether anything in a tensor's recipe is refused, other than its attributes, which a walk
 * reaches. */
static bool holds_refused(const converter *v, const ckpt_value *container,
                          const ckpt_value *attributes, int depth)
{
    for (size_t i = 0; container && container != attributes && ckpt_value_has_items(container) &&
                       i < container->items.used;
         i++) {
        const ckpt_value *item = container->items.slots[i];
        if (item != attributes && (depth > 8 || is_refused(v, item, depth + 1) ||
                                   holds_refused(v, item, attributes, depth + 1)))
            return true;
    }
    return false;
}

static bool is_refused(const converter *v, const ckpt_value *value, int depth)
{
    const ckpt_recipe *recipe = value->recipe;
    if (recipe && (recipe->callable->kind != CKPT_GLOBAL || refuses_global(v, recipe->callable) ||
                   recipe->keywords || value->call_style > CKPT_CALL_NEW))
        return true;
    switch (value->kind) {
    case CKPT_GLOBAL:
        return refuses_global(v, value);
    case CKPT_TENSOR:
        return recipe && (holds_refused(v, recipe->args, value->tensor->attributes, depth) ||
                          holds_refused(v, recipe->state, NULL, depth));
    case CKPT_SET:
        return value->variant;
    case CKPT_BIGINT:
        return value->text.size > UINT8_MAX;
    case CKPT_STRING: /* Python 2's, which are decoded as UTF-8 if they are short */
        return value->variant && (value->text.size > UINT8_MAX || !ckpt_is_unicode_string(value));
    default:
        return false;
    }
}

static bool stays_hashable(const converter *v, ckpt_value *key, int depth)
{
    const char *description;
    const ckpt_value *plain =
        is_refused(v, key, 0) ? ckpt_plain_value(&description, v->c, key) : key;
    if (!plain || depth > 8 || plain->kind == CKPT_LIST || plain->kind == CKPT_MAP ||
        (plain != key && plain->kind == CKPT_OBJECT))
        return false;
    for (size_t i = 0; i < ckpt_value_count(plain); i++)
        if (!stays_hashable(v, ckpt_value_item(plain, i), depth + 1))
            return false;
    return true;
}

/* A key or a member of a set that would become a list or a dict becomes its description instead. */
static void convert_keys(const converter *v, ckpt_value *container)
{
    ckpt_checker *c = v->c;
    size_t stride = container->kind == CKPT_MAP ? 2 : 1;
    for (size_t i = 0;
         (container->kind == CKPT_MAP || container->kind == CKPT_SET) && i < container->items.used;
         i += stride) {
        ckpt_value *key = container->items.slots[i];
        if (key->kind < CKPT_LIST || stays_hashable(v, key, 0))
            continue;
        const char *text =
            ckpt_arena_print(&c->doc->arena, "%s #%zu", ckpt_show(c, key), i / stride);
        ckpt_plan_set(c->plan, &container->items.slots[i],
                      ckpt_string_new(c->doc, text ? text : ""));
        ckpt_plan_tell(c->plan, ckpt_at(container, NULL), "an object as a key", "its description",
                       true);
    }
}

static ckpt_walk_step convert(void *context, ckpt_value *value, const ckpt_path *path)
{
    const converter *v = context;
    ckpt_checker *c = v->c;
    if (value == c->doc->info.constants) /* the module's state dict takes them along */
        return CKPT_WALK_PAST;
    if (!is_refused(v, value, 0)) {
        convert_keys(v, value);
        for (size_t i = 0; value->kind == CKPT_MAP && i < ckpt_value_count(value); i++) {
            ckpt_value *key = ckpt_value_key(value, i);
            if (key->kind == CKPT_GLOBAL || key->kind < CKPT_LIST) /* which a walk does not visit */
                convert(context, key, path);
        }
        return CKPT_WALK_INTO;
    }
    const char *description, *class = ckpt_value_class(value);
    ckpt_value *plain = ckpt_plain_value(&description, c, value);
    ckpt_plan_become(c->plan, value, plain && plain != value ? plain : ckpt_none_new(c->doc));
    ckpt_plan_tell_path(c->plan, ckpt_path_copy(c->doc, path),
                        value->kind == CKPT_TENSOR && value->tensor->form == CKPT_TENSOR_NUMPY
                            ? "a NumPy value"
                        : class ? class
                                : ckpt_show(c, value),
                        description, true);
    return CKPT_WALK_PAST;
}

/* A tuple that contains itself can be spelled only with POP, so it becomes a list. */
static void open_tuple_cycles(ckpt_checker *c, uint8_t *marks, ckpt_value *value, int depth)
{
    enum { FRESH, OPEN, DONE };
    if (marks[value->id] == OPEN && value->kind == CKPT_TUPLE) {
        CKPT_PLAN_ASSIGN(c->plan, value->kind, CKPT_LIST);
        ckpt_plan_tell(c->plan, ckpt_at(value, NULL), "a tuple that contains itself", "a list",
                       true);
        marks[value->id] = DONE;
    }
    if (marks[value->id] != FRESH || !ckpt_value_has_items(value) || depth > CKPT_MAX_DEPTH)
        return;
    marks[value->id] = OPEN;
    for (size_t i = 0; i < ckpt_value_count(value); i++)
        open_tuple_cycles(c, marks, ckpt_value_item(value, i), depth + 1);
    marks[value->id] = DONE;
}

/* MMEngine skips a logged history that is not a HistoryBuffer, with a warning for each. */
static bool drop_log_history(ckpt_checker *c)
{
    ckpt_value *hub = ckpt_value_get(c->doc->root, "message_hub"),
               *logs = ckpt_value_get(hub, "log_scalars"),
               *resumed = ckpt_value_get(hub, "resumed_keys");
    if (!ckpt_value_is(hub, CKPT_MAP) || !ckpt_value_is(logs, CKPT_MAP) ||
        !ckpt_value_is(ckpt_value_item(logs, 0), CKPT_OBJECT))
        return false;
    for (size_t i = 0; i < ckpt_value_count(logs); i++)
        if (ckpt_value_string(ckpt_value_key(logs, i)))
            ckpt_plan_remove_key(c->plan, resumed, ckpt_value_key(logs, i)->text.data);
    ckpt_plan_put(c->plan, hub, "log_scalars", ckpt_map_new(c->doc));
    ckpt_plan_tell(c->plan, ckpt_at(hub, "log_scalars"), "the history of logged values", "emptied",
                   true);
    return true;
}

/* The module's code goes, with the rest of the archive. */
static void leave_torchscript(ckpt_checker *c)
{
    ckpt_doc *doc = c->doc;
    if (!doc->info.constants)
        return;
    ckpt_plan_tell(c->plan, CKPT_IN_FILE, "TorchScript code and extra files", "dropped", true);
    CKPT_PLAN_ASSIGN(c->plan, doc->info.constants, NULL);
    CKPT_PLAN_ASSIGN(c->plan, doc->archive, NULL);
}

static ckpt_status make_plain(ckpt_checker *c)
{
    ckpt_doc *doc = c->doc;
    if (drop_log_history(c))
        return CKPT_OK;
    leave_torchscript(c);
    if (doc->discarded_calls) {
        ckpt_plan_tell(c->plan, CKPT_IN_FILE, "calls that its pickle makes for their effect alone",
                       "dropped", true);
        ckpt_plan_set(c->plan, &doc->discarded_calls, NULL);
    }
    size_t known_values = doc->value_count;
    converter v = {c, ckpt_arena_alloc(&doc->arena, known_values, 1)};
    if (!v.verdicts)
        return ckpt_doc_exhausted(doc, c->err);
    CKPT_TRY(ckpt_walk(doc, doc->root, CKPT_WALK_ONCE, convert, &v, c->err));
    if (c->plan->edit_count == 0) {
        memset(v.verdicts, 0, known_values);
        open_tuple_cycles(c, v.verdicts, doc->root, 0);
    }
    /* Some calls are refused only as they were spelled, and our writer spells them otherwise. */
    for (size_t i = 0; i < ckpt_value_count(doc->globals) && c->plan->change_count == 0; i++)
        if (is_refused_global(c, ckpt_value_item(doc->globals, i)))
            ckpt_plan_tell(c->plan, CKPT_IN_FILE, ckpt_value_item(doc->globals, i)->global->name,
                           "spelled as weights_only accepts", false);
    return CKPT_OK;
}

static ckpt_status detect_globals(ckpt_checker *c)
{
    const ckpt_doc *doc = c->doc;
    if (c->mode != CKPT_CHECKING) {
        bool pickled = doc->globals || doc->info.pickle_protocol >= 0;
        return pickled && ckpt_found(c, issue_for(c, CKPT_FIX_LOSSY), CKPT_IN_FILE, "objects")
                   ? make_plain(c)
                   : CKPT_OK;
    }
    if (doc->info.constants) {
        ckpt_issue issue = issue_for(c, CKPT_FIX_LOSSY);
        issue.severity = issue.severity == CKPT_WARNING ? CKPT_NOTE : issue.severity;
        ckpt_found(c, issue, CKPT_IN_FILE,
                   "it is TorchScript, which torch.jit.load reads and a default torch.load from "
                   "2.6 on refuses");
        return CKPT_OK;
    }
    return is_torch_file(doc) ? report_globals(c) : CKPT_OK;
}

static ckpt_status detect_protocol(ckpt_checker *c)
{
    const ckpt_doc *doc = c->doc;
    bool tar = doc->info.format == CKPT_FORMAT_TORCH_TAR;
    if (!is_torch_file(doc) || doc->info.format == CKPT_FORMAT_PICKLE ||
        doc->info.format == CKPT_FORMAT_TORCHSCRIPT ||
        (!doc->unusual_opcode && !tar && !doc->has_module_source))
        return CKPT_OK;
    /* These stand for values that protocol 2 spells no other way. */
    bool needs_plain_data = doc->unusual_opcode == OP_LONG4 ||
                            doc->unusual_opcode == OP_BINSTRING || doc->unusual_opcode == OP_POP;
    char cause[80];
    if (tar || doc->has_module_source)
        snprintf(cause, sizeof cause, "%s",
                 tar ? "the tar format" : "the legacy format's way of naming modules");
    else if (doc->info.pickle_protocol < 2)
        snprintf(cause, sizeof cause, "pickle protocol 0 or 1 (operand %d)", doc->unusual_opcode);
    else
        snprintf(cause, sizeof cause, "pickle protocol %d (operand %d)", doc->info.pickle_protocol,
                 doc->unusual_opcode);
    if (!ckpt_found(
            c, issue_for(c, needs_plain_data ? CKPT_FIX_LOSSY : CKPT_FIX_EXACT), CKPT_IN_FILE,
            "it uses %s, which a default torch.load from 2.6 on refuses whatever is allowed",
            cause))
        return CKPT_OK;
    ckpt_plan_tell(c->plan, CKPT_IN_FILE, cause, "a ZIP in plain protocol 2", false);
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_weights_only = {
    {"weights-only", "It holds objects that torch.load refuses by default from 2.6 on",
     "Allow the names listed, if you trust them. Or migrate to plain data, which loses their "
     "types.",
     CKPT_SYMPTOMS("Weights only load failed", "Unsupported global", "Can only build Tensor",
                   "Can only SETITEM", "Can only append to lists", "with TorchScript archives")},
    detect_globals,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
    .repeats = true,
};

const ckpt_rule ckpt_rule_pickle_protocol = {
    {"pickle-protocol", "Its pickle uses opcodes that torch.load refuses by default from 2.6 on",
     "Save with torch.save's default protocol, 2.",
     CKPT_SYMPTOMS("Unsupported operand 149", "Unsupported operand", "Detected pickle protocol",
                   "legacy .tar format")},
    detect_protocol,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
};
