/* Converting: checking the request, and what concerns the file as a whole. */
#include "jobs/convert.h"

#include <string.h>

#include "ckpt/private/typo.h"
#include "core/dtype.h"
#include "core/walk.h"
#include "formats/torch/torch.h"
#include "io/folder.h"
#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

/* What transformers 4 uses unless told. */
#define DEFAULT_SHARD_SIZE 5000000000

void ckpt_convert_tell(ckpt_converter *c, const ckpt_path *path, const char *before,
                       const char *after, bool lossy)
{
    ckpt_plan_tell_path(c->plan, ckpt_path_copy(c->doc, path), before, after, lossy);
}

void ckpt_convert_drop(ckpt_converter *c, const ckpt_path *path, const ckpt_value *value)
{
    static const char *const kinds[] = {
        [CKPT_STRING] = "text",   [CKPT_BYTES] = "bytes", [CKPT_LIST] = "a list",
        [CKPT_TUPLE] = "a tuple", [CKPT_SET] = "a set",   [CKPT_MAP] = "a dict",
        [CKPT_OBJECT] = NULL,
    };
    char text[80];
    const char *what = value->kind == CKPT_OBJECT ? ckpt_value_class(value) : kinds[value->kind];
    if (!what)
        ckpt_value_format(text, sizeof text, value);
    ckpt_convert_tell(c, path, what ? what : text, "dropped", true);
}

static bool is_tensor(const ckpt_value *value)
{
    return value->kind == CKPT_TENSOR;
}

/* `names` ends with NULL. */
static const char *ask_among(ckpt_typo *typo, const char *const *names)
{
    while (*names)
        ckpt_typo_offer(typo, *names++);
    return ckpt_typo_question(typo);
}

static ckpt_status fail_no_format(const char *output, ckpt_error *err)
{
    if (ckpt_name_ends(output, "/") || ckpt_path_is_folder(output))
        return CKPT_FAIL(
            err, CKPT_INVALID, output,
            "this is a folder; name the file to write in it, such as " CKPT_MODEL_FILE);
    ckpt_typo typo = {strrchr(output, '.') ? strrchr(output, '.') : ""};
    char known[200];
    ckpt_line line = ckpt_line_start(known, sizeof known);
    for (const ckpt_format_type *const *format = ckpt_formats; *format; format++)
        for (const char *const *ending = (*format)->output_endings; ending && *ending; ending++) {
            ckpt_line_print(&line, "%s%s", line.size ? ", " : "", *ending);
            ckpt_typo_offer(&typo, *ending);
        }
    return CKPT_FAIL(err, CKPT_INVALID, output, "its extension names no format; %send it with %s",
                     ckpt_typo_question(&typo), known);
}

static ckpt_status choose_target(ckpt_converter *c, const ckpt_convert_options *options)
{
    const char *output = options->output, *path = output;
    bool names_index = ckpt_name_ends(output, CKPT_INDEX_SUFFIX);
    if (names_index)
        path = ckpt_arena_copy(&c->doc->arena, output, strlen(output) - strlen(CKPT_INDEX_SUFFIX));
    CKPT_TRY(ckpt_doc_check_whole(c->doc, c->err));
    const ckpt_format_type *format = ckpt_format_asked_by(path);
    if (!format)
        return fail_no_format(output, c->err);
    c->target.format = format->id;
    if (names_index || options->max_shard_size)
        c->target.sharding = (ckpt_sharding){path, options->max_shard_size ? options->max_shard_size
                                                                           : DEFAULT_SHARD_SIZE};
    bool sharded = c->target.sharding.path;
    if (sharded && !format->shards)
        return CKPT_FAIL(c->err, CKPT_INVALID, output,
                         "%s has no shards; write .safetensors or .bin, or one file", format->name);
    if (options->drop_tied && format->id != CKPT_FORMAT_SAFETENSORS)
        return CKPT_FAIL(c->err, CKPT_INVALID, output,
                         "only safetensors can record dropped ties; leave out --drop-tied");
    c->holds = sharded && !format->holds ? is_tensor : format->holds;
    return ckpt_refuse_input_as_output(c->doc, output, c->err);
}

static ckpt_status choose_dtype(ckpt_converter *c, const char *name, const char *output)
{
    static const char *const aliases[][2] = {
        {"fp64", "float64"}, {"double", "float64"}, {"fp32", "float32"},  {"float", "float32"},
        {"fp16", "float16"}, {"half", "float16"},   {"bf16", "bfloat16"},
    };
    const char *plain = name + (ckpt_name_starts(name, "torch.") ? strlen("torch.") : 0);
    for (size_t i = 0; i < CKPT_COUNT_OF(aliases); i++)
        plain = strcmp(plain, aliases[i][0]) == 0 ? aliases[i][1] : plain;
    c->casts = ckpt_dtype_parse(&c->dtype, plain, CKPT_SPELLING_TORCH) ||
               ckpt_dtype_parse(&c->dtype, plain, CKPT_SPELLING_SAFETENSORS);
    if (!c->casts || ckpt_dtype_classify(c->dtype) != CKPT_CLASS_FLOAT)
        return ckpt_fail(
            c->err, CKPT_INVALID,
            "'%s' is not a float type; %suse float64, float32, float16, bfloat16, "
            "float8_e4m3fn or float8_e5m2",
            name,
            c->casts
                ? ""
                : ask_among(&(ckpt_typo){strcasecmp(plain, "fp8") ? plain : "float8_e4m3"},
                            CKPT_NAMES("float32", "float16", "bfloat16", "float64", "float8_e4m3fn",
                                       "float8_e5m2", "fp16", "bf16", "fp32")));
    ckpt_value sample = {CKPT_TENSOR, .tensor = &(ckpt_tensor){.dtype = c->dtype}};
    if (c->holds && !c->holds(&sample))
        return CKPT_FAIL(c->err, CKPT_UNSUPPORTED, output,
                         "%s cannot hold %s; choose another type or format",
                         ckpt_format_name(c->target.format), ckpt_dtype_name(c->dtype));
    return CKPT_OK;
}

static ckpt_status choose_role(ckpt_converter *c, const char *name)
{
    c->selects = true;
    c->role = strcmp(name, ckpt_role_name(CKPT_ROLE_EMA)) == 0 ? CKPT_ROLE_EMA : CKPT_ROLE_WEIGHTS;
    return strcmp(name, ckpt_role_name(c->role)) == 0
               ? CKPT_OK
               : ckpt_fail(c->err, CKPT_INVALID, "--only takes weights or ema, not '%s'", name);
}

static ckpt_value *find_text(const ckpt_table *table, const ckpt_value *text)
{
    return ckpt_table_find(table, text->text.data, text->text.size);
}

/* safetensors' save_model records each name that it drops, with the name that it keeps. Among other
 * metadata, a key without a dot is more likely a label than a weight. */
static void restore_ties(ckpt_converter *c, ckpt_value *weights)
{
    ckpt_doc *doc = c->doc;
    const ckpt_value *metadata = doc->info.metadata;
    ckpt_table tensors = {.arena = &doc->arena};
    if (ckpt_value_is(weights, CKPT_MAP))
        ckpt_table_add_keys(&tensors, weights);
    bool only_ties = true;
    for (size_t i = 0; i < ckpt_value_count(metadata); i++)
        only_ties &= ckpt_value_equals(ckpt_value_key(metadata, i), "format") ||
                     find_text(&tensors, ckpt_value_item(metadata, i));
    ckpt_value *rest = ckpt_map_new(doc);
    for (size_t i = 0; i < ckpt_value_count(metadata); i++) {
        ckpt_value *key = ckpt_value_key(metadata, i), *item = ckpt_value_item(metadata, i),
                   *kept = find_text(&tensors, item);
        if (ckpt_value_equals(key, "format")) {
            if (c->target.format == CKPT_FORMAT_SAFETENSORS)
                ckpt_map_add(doc, rest, key, item);
        } else if (ckpt_value_tensor(kept) && (only_ties || strchr(key->text.data, '.')) &&
                   !find_text(&tensors, key)) {
            ckpt_plan_put(c->plan, weights, key->text.data, kept);
            ckpt_convert_tell(c, &(ckpt_path){.key = key}, "named in the metadata",
                              ckpt_arena_print(&doc->arena, "tied to %s", item->text.data), false);
        } else {
            ckpt_map_add(doc, rest, key, item);
        }
    }
    CKPT_PLAN_ASSIGN(c->plan, doc->info.metadata, rest);
}

/* transformers refuses a file that does not say whose layout its tensors have. */
static ckpt_status declare_framework(ckpt_converter *c)
{
    const ckpt_roles *roles;
    ckpt_doc *doc = c->doc;
    if (ckpt_value_get(doc->info.metadata, "format"))
        return CKPT_OK;
    CKPT_TRY(ckpt_plan_roles(&roles, c->plan, c->err));
    if (!doc->info.metadata)
        doc->info.metadata = ckpt_map_new(doc);
    ckpt_value_set(
        doc, doc->info.metadata, "format",
        ckpt_string_new(doc, ckpt_roles_follow(roles, &ckpt_layout_flax) ? "flax" : "pt"));
    return CKPT_OK;
}

static void drop_from_file(ckpt_converter *c, const char *what)
{
    ckpt_plan_tell_path(c->plan, CKPT_WHOLE_FILE, what, "dropped", true);
}

/* Leaves behind all that a PyTorch archive has beside its values. */
static void leave_archive(ckpt_converter *c)
{
    ckpt_doc *doc = c->doc;
    const ckpt_torch_archive *archive = doc->info.constants ? NULL : doc->archive;
    for (size_t i = 0; archive && i < archive->zip.count; i++) {
        const char *name = archive->zip.records[i].record;
        if (!archive->storages[i] && ckpt_name_starts(name, archive->prefix) &&
            !ckpt_archive_remakes(name) && !ckpt_name_ends(name, "/version"))
            drop_from_file(c, ckpt_arena_print(&doc->arena, "record %s", name));
    }
    if (doc->info.constants)
        drop_from_file(c, "its TorchScript code and constants");
    if (doc->discarded_calls)
        drop_from_file(c, "calls that its pickle makes for their effect alone");
    doc->archive = NULL;
    doc->info.constants = doc->discarded_calls = NULL;
}

/* A folder's values are keyed by the names of its files. Where it is just a model, as from
 * save_pretrained, no loader wants those names in front of the weights'. */
static ckpt_status select_lone_model(ckpt_converter *c)
{
    const ckpt_roles *roles;
    ckpt_format format = c->doc->info.format;
    if (format != CKPT_FORMAT_HUGGINGFACE && format != CKPT_FORMAT_FILES)
        return CKPT_OK;
    CKPT_TRY(ckpt_plan_roles(&roles, c->plan, c->err));
    bool alone = roles->count > 0 && roles->roles[0].kind == CKPT_ROLE_WEIGHTS;
    for (size_t i = 1; i < roles->count; i++)
        alone &=
            roles->roles[i].bytes == 0 && !roles->roles[i].tensors && !roles->roles[i].optimizer;
    /* A download from the Hub has the model in several formats, and only one has the role. */
    c->selects = alone && (roles->other_bytes == 0 || format == CKPT_FORMAT_HUGGINGFACE);
    c->role = CKPT_ROLE_WEIGHTS;
    return CKPT_OK;
}

static ckpt_status convert(ckpt_converter *c)
{
    ckpt_doc *doc = c->doc;
    bool to_safetensors = c->target.format == CKPT_FORMAT_SAFETENSORS;
    ckpt_value *member = doc->model_metadata ? ckpt_value_get(doc->root, CKPT_MODEL_FILE) : NULL;
    if (member)
        doc->info.metadata = doc->model_metadata;
    /* A record of ties stays true only while the names do. */
    if (doc->info.metadata && (!to_safetensors || (member && !c->selects)))
        restore_ties(c, member ? member : doc->root);
    CKPT_TRY(ckpt_plan_commit(c->plan, c->err));
    if (to_safetensors)
        CKPT_TRY(declare_framework(c));
    if (c->selects)
        CKPT_TRY(ckpt_convert_select(c));
    if (c->selects || c->holds)
        leave_archive(c);
    else if (doc->info.constants)
        c->target.format = CKPT_FORMAT_TORCHSCRIPT;
    CKPT_TRY(ckpt_convert_tensors(c));
    if (c->holds)
        CKPT_TRY(ckpt_convert_fit(c));
    if (doc->info.losses)
        ckpt_plan_remark(c->plan, false,
                         "the input was salvaged, and the output also records what was lost");
    c->plan->conversion = (const void *)ckpt_arena_copy(&doc->arena, &c->target, sizeof c->target);
    return ckpt_doc_check_whole(doc, c->err);
}

ckpt_status ckpt_plan_convert(ckpt_plan *plan, const ckpt_convert_options *options, ckpt_error *err)
{
    ckpt_converter c = {
        .plan = plan, .doc = plan->doc, .err = err, .drops_tied = options->drop_tied};
    if (!options->output || !c.doc->root)
        return CKPT_FAIL(err, CKPT_INVALID, c.doc->info.path,
                         "a conversion needs a root and an output; give both");
    CKPT_TRY(choose_target(&c, options));
    if (options->dtype)
        CKPT_TRY(choose_dtype(&c, options->dtype, options->output));
    CKPT_TRY(options->only ? choose_role(&c, options->only) : select_lone_model(&c));
    return convert(&c);
}
