/* A DeepSpeed checkpoint. The root has the weights as its zero_to_fp32.py gives them, then
 * "optimizer", then the rest of the engine's state under "deepspeed". */
#include <string.h>

#include "core/dtype.h"
#include "formats/folders/members.h"
#include "formats/folders/zero.h"
#include "formats/pickle/meanings.h"
#include "scan/assemble.h"
#include "scan/derive.h"
#include "util/text.h"

#define STATE_FILES "*mp_rank_+([0-9])_@(model|optim)_states.pt"
#define OPTIMIZER_FILE "%szero_pp_rank_%zu_mp_rank_00_optim_states.pt"
#define RANK_MODEL_FILE "zero_pp_rank_%zu_mp_rank_00_model_states.pt"

enum { MAX_NAME = 256, MAX_WORLD = 1 << 20 };

/* The first release whose script leaves integer buffers as they are. */
static const char keeps_integers_since[] = "0.19.8";

static const char *const engine_globals[] = {"deepspeed.runtime.zero.config.ZeroStageEnum",
                                             "deepspeed.runtime.fp16.loss_scaler.LossScaler",
                                             "deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler",
                                             "deepspeed.utils.tensor_fragment.fragment_address",
                                             "__builtin__.set",
                                             NULL};

typedef struct {
    ckpt_zero zero;
    ckpt_value **models; /* the model states of rank 0; of all, if they share frozen weights */
    ckpt_table weights;  /* name -> tensor, for those in the root */
} reading;

static bool deepspeed_matches(const char *folder)
{
    return ckpt_folder_has_match(folder, STATE_FILES);
}

/* The folder that a file `latest` names, or NULL. */
static const char *latest_save(ckpt_arena *arena, const char *folder)
{
    char tag[MAX_NAME] = {0};
    ckpt_source *file = NULL;
    ckpt_error ignored;
    const char *path = ckpt_folder_join(arena, folder, "latest");
    bool read = path && ckpt_source_open(&file, arena, path, &ignored) == CKPT_OK &&
                file->size < sizeof tag &&
                ckpt_source_read(tag, file, 0, file->size, &ignored) == CKPT_OK;
    ckpt_source_close(file);
    tag[strcspn(tag, "\r\n")] = '\0';
    return read && ckpt_name_matches(tag, "[!.]*") && !strchr(tag, '/')
               ? ckpt_folder_join(arena, folder, tag)
               : NULL;
}

static bool latest_is(const char *folder, bool present)
{
    ckpt_arena arena = {0};
    const char *save = latest_save(&arena, folder);
    bool matches = save && deepspeed_matches(save) == present &&
                   (present || ckpt_name_matches(basename(save), "global_step+([0-9])"));
    ckpt_arena_free(&arena);
    return matches;
}

static bool deepspeed_run_matches(const char *folder)
{
    return latest_is(folder, true);
}

static bool deepspeed_lost_run_matches(const char *folder)
{
    return latest_is(folder, false);
}

static ckpt_status deepspeed_run_read(ckpt_doc *doc, ckpt_error *err)
{
    const char *save = latest_save(&doc->arena, doc->info.path);
    if (!save || !deepspeed_matches(save))
        return CKPT_FAIL(err, CKPT_INCOMPLETE, doc->info.path,
                         "the save that its file `latest` names is missing or empty");
    doc->info.format = CKPT_FORMAT_DEEPSPEED;
    return ckpt_read_member_folder(&doc->root, doc, save, err);
}

static ckpt_status unsupported(const ckpt_zero *zero, const char *what)
{
    return CKPT_FAIL(zero->err, CKPT_UNSUPPORTED, zero->doc->info.path,
                     "%s, which ckpt does not consolidate; use DeepSpeed's ds_to_universal.py",
                     what);
}

/* An integer, an enumeration's member, or the largest in a list; 0 for anything else. */
static int64_t read_count(const ckpt_value *value)
{
    int64_t count = 0, item;
    ckpt_value_int(&count, ckpt_value_is(value, CKPT_OBJECT) ? ckpt_argument(value, 0) : value);
    for (size_t i = 0; i < ckpt_value_count(value); i++)
        if (ckpt_value_int(&item, ckpt_value_item(value, i)) && item > count)
            count = item;
    return count;
}

static ckpt_status load_rank(ckpt_value **out, const ckpt_zero *zero, const char *prefix,
                             size_t rank)
{
    const char *name = ckpt_arena_print(&zero->doc->arena, OPTIMIZER_FILE, prefix, rank);
    if (!name)
        return ckpt_doc_exhausted(zero->doc, zero->err);
    CKPT_TRY(ckpt_member_load(out, zero->doc, name, zero->err));
    *out = ckpt_value_get(*out, "optimizer_state_dict");
    int64_t world = read_count(ckpt_value_get(*out, "partition_count"));
    if (world < 1 || world > MAX_WORLD || (rank > 0 && (size_t)world != zero->world))
        return CKPT_FAIL(zero->err, CKPT_INCOMPLETE, zero->doc->info.path,
                         "%s is not one of this save's partitions", name);
    return CKPT_OK;
}

static ckpt_status load_ranks(ckpt_zero *zero)
{
    ckpt_doc *doc = zero->doc;
    const char *prefix = ckpt_folder_has_match(doc->info.path, "bf16_zero_pp_*") ? "bf16_" : "";
    ckpt_value *first;
    CKPT_TRY(load_rank(&first, zero, prefix, 0));
    zero->world = (size_t)read_count(ckpt_value_get(first, "partition_count"));
    zero->splits_each_parameter = ckpt_value_get(first, "fp32_flat_groups") != NULL;
    zero->paddings = ckpt_value_get(first, "param_alignment_paddings");
    if (ckpt_value_get(first, "ds_zero_partition_groups"))
        return unsupported(zero, "its experts are spread over ranks");
    if (!(zero->ranks = ckpt_arena_alloc(&doc->arena, zero->world, sizeof(ckpt_value *))))
        return ckpt_doc_exhausted(doc, zero->err);
    zero->ranks[0] = first;
    for (size_t rank = 1; rank < zero->world; rank++)
        CKPT_TRY(load_rank(&zero->ranks[rank], zero, prefix, rank));
    const char *extra = ckpt_arena_print(&doc->arena, OPTIMIZER_FILE, prefix, zero->world);
    if (extra && ckpt_folder_has(doc->info.path, extra))
        return CKPT_FAIL(zero->err, CKPT_INCOMPLETE, doc->info.path,
                         "it was saved by %zu ranks, so %s comes from another save", zero->world,
                         extra);
    return CKPT_OK;
}

/* Under stage 3 each rank resumes from a model file of its own, which must therefore be sound. */
static ckpt_status load_other_models(reading *r, ckpt_doc **scratch)
{
    ckpt_doc *doc = r->zero.doc;
    ckpt_error *err = r->zero.err;
    ckpt_value *first = r->models[0];
    if (!(r->models = ckpt_arena_alloc(&doc->arena, r->zero.world, sizeof(ckpt_value *))))
        return ckpt_doc_exhausted(doc, err);
    r->models[0] = first;
    bool needed = ckpt_value_count(ckpt_value_get(first, "frozen_param_shapes")) > 0;
    for (size_t rank = 1; rank < r->zero.world; rank++) {
        const char *name = ckpt_arena_print(&doc->arena, RANK_MODEL_FILE, rank);
        const ckpt_source *file;
        ckpt_value *unused;
        if (!name)
            return ckpt_doc_exhausted(doc, err);
        CKPT_TRY(ckpt_member_open(&file, doc, doc->info.path, name, err));
        CKPT_TRY(needed ? ckpt_read_member(&r->models[rank], NULL, doc, file, err)
                        : ckpt_read_aside(&unused, scratch, doc, file, engine_globals, err));
        if (!needed)
            CKPT_TRY(ckpt_doc_verify(*scratch, err));
    }
    return CKPT_OK;
}

/* The first of a name stays. */
static ckpt_status add_entry(reading *r, ckpt_value *key, ckpt_value *value)
{
    ckpt_doc *doc = r->zero.doc;
    if (!ckpt_value_string(key))
        return CKPT_FAIL(r->zero.err, CKPT_DAMAGED, doc->info.path, "a weight has no name");
    void **known = ckpt_table_at(&r->weights, key->text.data, key->text.size);
    if (!known || !value || (!*known && !ckpt_map_add(doc, doc->root, key, value)))
        return ckpt_doc_exhausted(doc, r->zero.err);
    *known = *known ? *known : value;
    return CKPT_OK;
}

static ckpt_status add_buffers(reading *r)
{
    ckpt_doc *doc = r->zero.doc;
    const ckpt_value *module = ckpt_value_get(r->models[0], "module");
    const char *version = ckpt_value_string(ckpt_value_get(r->models[0], "ds_version"));
    bool keeps_integers = version && strverscmp(version, keeps_integers_since) >= 0;
    ckpt_table buffers = {.arena = &doc->arena};
    ckpt_table_add_keys(&buffers, ckpt_value_get(r->models[0], "buffer_names"));
    for (size_t i = 0; ckpt_value_key(module, i); i++) {
        ckpt_value *key = ckpt_value_key(module, i), *buffer = ckpt_value_item(module, i);
        if (key->kind != CKPT_STRING || !ckpt_table_find(&buffers, key->text.data, key->text.size))
            continue;
        const ckpt_tensor *tensor = ckpt_value_tensor(buffer);
        if (tensor && tensor->form == CKPT_TENSOR_DENSE && ckpt_dtype_is_real(tensor->dtype) &&
            (!keeps_integers || ckpt_dtype_classify(tensor->dtype) == CKPT_CLASS_FLOAT))
            buffer = ckpt_tensor_derive(doc, tensor, CKPT_FLOAT32);
        CKPT_TRY(add_entry(r, key, buffer));
    }
    return CKPT_OK;
}

/* Every rank lists its fragments in the order of the shapes. */
static ckpt_value *frozen_fragment(const reading *r, size_t rank, size_t index, const char *name)
{
    const ckpt_value *fragments = ckpt_value_get(r->models[rank], "frozen_param_fragments");
    return name && ckpt_value_equals(ckpt_value_key(fragments, index), name)
               ? ckpt_value_item(fragments, index)
               : NULL;
}

static ckpt_status join_frozen(ckpt_value **out, const reading *r, const ckpt_value *shapes,
                               size_t index)
{
    const ckpt_zero *zero = &r->zero;
    const char *name = ckpt_value_string(ckpt_value_key(shapes, index));
    size_t count = zero->splits_each_parameter ? zero->world : 0;
    const ckpt_tensor **parts = ckpt_arena_alloc(&zero->doc->arena, count, sizeof(ckpt_tensor *));
    int64_t shape[CKPT_MAX_RANK];
    ckpt_tensor view = {.shape = shape};
    if (!parts)
        return ckpt_doc_exhausted(zero->doc, zero->err);
    *out = frozen_fragment(r, 0, index, name);
    bool whole = *out && ckpt_read_sizes(shape, &view.rank, ckpt_value_item(shapes, index));
    for (size_t rank = 0; rank < count && whole; rank++) {
        parts[rank] = ckpt_value_tensor(frozen_fragment(r, rank, index, name));
        whole = ckpt_zero_is_partition(parts[rank], parts[0]);
    }
    if (!whole)
        return CKPT_FAIL(zero->err, CKPT_INCOMPLETE, zero->doc->info.path,
                         "a part of the frozen weight %s is missing", name ? name : "");
    return count == 0 ? CKPT_OK
                      : ckpt_tensor_join(out, zero->doc, &view,
                                         &(ckpt_windows){parts, count, .length = UINT64_MAX}, name,
                                         zero->err);
}

static ckpt_status add_group(reading *r, size_t group)
{
    const ckpt_zero *zero = &r->zero;
    const ckpt_tensor **parts =
        ckpt_arena_alloc(&zero->doc->arena, zero->world, sizeof(ckpt_tensor *));
    if (!parts)
        return ckpt_doc_exhausted(zero->doc, zero->err);
    for (size_t rank = 0; rank < zero->world; rank++) {
        parts[rank] = ckpt_zero_weights(zero, rank, group);
        if (!ckpt_zero_is_partition(parts[rank], parts[0]))
            return CKPT_FAIL(zero->err, CKPT_INCOMPLETE, zero->doc->info.path,
                             "rank %zu has no weights for group %zu", rank, group);
    }
    ckpt_value *tensors;
    CKPT_TRY(ckpt_zero_split(&tensors, zero, group, parts));
    for (size_t i = 0; i < ckpt_value_count(tensors); i++)
        CKPT_TRY(add_entry(r, ckpt_value_key(ckpt_value_item(zero->shapes, group), i),
                           ckpt_value_item(tensors, i)));
    return CKPT_OK;
}

static ckpt_status add_weights(reading *r)
{
    const ckpt_value *frozen = ckpt_value_get(r->models[0], "frozen_param_shapes"),
                     *shared = ckpt_value_get(r->models[0], "shared_params");
    r->zero.shapes = ckpt_value_get(r->models[0], "param_shapes");
    if (!ckpt_value_is_sequence(r->zero.shapes))
        return unsupported(&r->zero, "it lists no groups of parameters");
    CKPT_TRY(add_buffers(r));
    for (size_t i = 0; i < ckpt_value_count(frozen); i++) {
        ckpt_value *tensor;
        CKPT_TRY(join_frozen(&tensor, r, frozen, i));
        CKPT_TRY(add_entry(r, ckpt_value_key(frozen, i), tensor));
    }
    for (size_t group = 0; group < ckpt_value_count(r->zero.shapes); group++)
        CKPT_TRY(add_group(r, group));
    for (size_t i = 0; ckpt_value_key(shared, i); i++) {
        const char *owner = ckpt_value_string(ckpt_value_item(shared, i));
        ckpt_value *tensor = owner ? ckpt_table_find(&r->weights, owner, strlen(owner)) : NULL;
        if (tensor)
            CKPT_TRY(add_entry(r, ckpt_value_key(shared, i), tensor));
    }
    return CKPT_OK;
}

/* What zero_to_fp32.py leaves out of the module, such as frozen weights under stage 1; or NULL. */
static ckpt_value *unmerged_entries(const reading *r)
{
    ckpt_doc *doc = r->zero.doc;
    const ckpt_value *module = ckpt_value_get(r->models[0], "module");
    ckpt_value *rest = ckpt_map_new(doc);
    for (size_t i = 0; ckpt_value_key(module, i); i++) {
        ckpt_value *key = ckpt_value_key(module, i), *item = ckpt_value_item(module, i);
        if (key->kind != CKPT_STRING ||
            ckpt_table_find(&r->weights, key->text.data, key->text.size))
            continue;
        if (r->zero.splits_each_parameter && item->kind == CKPT_TENSOR && item->tensor->count == 0)
            ckpt_doc_add_leftover(
                doc,
                ckpt_arena_print(&doc->arena, "%s, whose elements no rank saved", key->text.data));
        else
            ckpt_map_add(doc, rest, key, item);
    }
    return ckpt_value_count(rest) > 0 ? rest : NULL;
}

static ckpt_status read_partitioned(ckpt_value **optimizer, reading *r)
{
    CKPT_TRY(load_ranks(&r->zero));
    if (r->zero.splits_each_parameter) {
        ckpt_doc *scratch = NULL;
        ckpt_status status = load_other_models(r, &scratch);
        ckpt_doc_close(scratch);
        CKPT_TRY(status);
    }
    CKPT_TRY(add_weights(r));
    CKPT_TRY(ckpt_zero_optimizer(optimizer, &r->zero));
    if (!*optimizer)
        ckpt_doc_add_leftover(r->zero.doc,
                              "its optimizer's state, which cannot be split by parameter");
    return CKPT_OK;
}

/* Without ZeRO the model file has it all. */
static ckpt_status read_whole(ckpt_value **optimizer, reading *r)
{
    const ckpt_value *module = ckpt_value_get(r->models[0], "module");
    for (size_t i = 0; i < ckpt_value_count(module); i++)
        CKPT_TRY(add_entry(r, ckpt_value_key(module, i), ckpt_value_item(module, i)));
    *optimizer = ckpt_value_get(r->models[0], "optimizer");
    return CKPT_OK;
}

static ckpt_status add_training_state(reading *r, ckpt_value *optimizer)
{
    static const char *const merged[] = {
        "module",        "optimizer",           "buffer_names",           "param_shapes",
        "shared_params", "frozen_param_shapes", "frozen_param_fragments", NULL};
    ckpt_doc *doc = r->zero.doc;
    if (ckpt_value_get(doc->root, "optimizer") || ckpt_value_get(doc->root, "deepspeed"))
        return unsupported(&r->zero, "a weight is named 'optimizer' or 'deepspeed'");
    ckpt_value *engine = ckpt_map_new(doc);
    for (size_t i = 0; ckpt_value_key(r->models[0], i); i++) {
        ckpt_value *key = ckpt_value_key(r->models[0], i), *item = ckpt_value_item(r->models[0], i);
        bool says_nothing = item->kind == CKPT_SET && ckpt_value_count(item) == 0;
        if (!says_nothing && !(ckpt_value_string(key) && ckpt_name_among(key->text.data, merged)))
            ckpt_map_add(doc, engine, key, item);
    }
    ckpt_value_set(doc, engine, "module", unmerged_entries(r));
    if (r->zero.ranks)
        ckpt_value_set(doc, engine, "loss_scaler",
                       ckpt_value_attributes(ckpt_value_get(r->zero.ranks[0], "loss_scaler")));
    if (ckpt_value_kind(optimizer) != CKPT_NONE)
        ckpt_value_set(doc, doc->root, "optimizer", optimizer);
    ckpt_value_set(doc, doc->root, "deepspeed", engine);
    return CKPT_OK;
}

static ckpt_status deepspeed_read(ckpt_doc *doc, ckpt_error *err)
{
    const char *folder = doc->info.path;
    ckpt_value *model, *optimizer = NULL;
    reading r = {{.doc = doc, .err = err}, &model, {.arena = &doc->arena}};
    size_t first_storage = doc->storage_count;
    if (ckpt_folder_has_match(folder, "@(*mp_rank_*([0])[1-9]*_states.pt|layer_*_states.pt)"))
        return unsupported(&r.zero, "it is split by tensor, pipeline or expert parallelism");
    bool stage3 = ckpt_folder_has_match(folder, "zero_pp_rank_*_model_states.pt");
    CKPT_TRY(ckpt_member_load(
        &model, doc,
        stage3 ? "zero_pp_rank_0_mp_rank_00_model_states.pt" : "mp_rank_00_model_states.pt", err));
    if (!ckpt_value_is(ckpt_value_get(model, "module"), CKPT_MAP))
        return CKPT_FAIL(err, CKPT_INCOMPLETE, folder, "its model states hold no module");
    if (!(doc->root = ckpt_map_new(doc)))
        return ckpt_doc_exhausted(doc, err);
    bool partitioned = stage3 || ckpt_value_count(ckpt_value_get(model, "param_shapes")) > 0 ||
                       ckpt_folder_has_match(folder, "*zero_pp_rank_*_optim_states.pt");
    CKPT_TRY(partitioned ? read_partitioned(&optimizer, &r) : read_whole(&optimizer, &r));
    /* DeepSpeed loads every file onto the CPU, whatever its tags. */
    for (size_t i = first_storage; i < doc->storage_count; i++)
        doc->storages[i]->device = "cpu";
    return add_training_state(&r, optimizer);
}

const ckpt_format_type ckpt_format_deepspeed = {
    .id = CKPT_FORMAT_DEEPSPEED,
    .name = "deepspeed",
    .title = "DeepSpeed checkpoint",
    .matches_folder = deepspeed_matches,
    .read = deepspeed_read,
    .own_files = "*mp_rank_*_states.pt",
};

/* A run holds saves, rather than being one. It opens as its latest. */
const ckpt_format_type ckpt_format_deepspeed_run = {
    .id = CKPT_FORMAT_FILES,
    .matches_folder = deepspeed_run_matches,
    .read = deepspeed_run_read,
};

/* One whose latest is gone counts as a checkpoint, so that checking reports it. */
const ckpt_format_type ckpt_format_deepspeed_lost_run = {
    .id = CKPT_FORMAT_DEEPSPEED,
    .matches_folder = deepspeed_lost_run_matches,
    .read = deepspeed_run_read,
};
