/* The table of formats, and opening and saving through it. */
#include "formats/formats.h"

#include <errno.h>

#include "formats/torch/torch.h"
#include "scan/verify.h"
#include "scan/workload.h"
#include "util/bytes.h"
#include "util/error.h"
#include "util/mishap.h"
#include "util/text.h"

/* Real structures take under 40 times their stored size. */
enum { STRUCTURE_ALLOWANCE = 96 << 20, STRUCTURE_GROWTH = 256 };

static bool is_any_folder(const char *path)
{
    (void)path;
    return true;
}

/* In the order they are asked: a safetensors length can look like the start of a pickle. A format
 * that is found in two ways has its names in its first line. */
static const struct format {
    ckpt_format id;
    const char *name, *title;
    bool (*matches)(const ckpt_head *head);
    bool (*matches_folder)(const char *path);
    ckpt_status (*read)(ckpt_doc *doc, ckpt_error *err);
    ckpt_status (*write)(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
    /* The entries of a folder that `read` takes in: a pattern, or else a test. */
    const char *own_files;
    bool (*reads)(const char *folder, const ckpt_folder_entry *entry);
} formats[] = {
    {CKPT_FORMAT_SAFETENSORS, "safetensors", "safetensors", .matches = ckpt_safetensors_matches,
     .read = ckpt_safetensors_read, .write = ckpt_safetensors_write},
    {CKPT_FORMAT_NPY, "npy", "NumPy array", .matches = ckpt_npy_matches, .read = ckpt_npy_read,
     .write = ckpt_npy_write},
    {CKPT_FORMAT_NPZ, "npz", "NumPy archive", .matches = ckpt_npz_matches, .read = ckpt_npz_read,
     .write = ckpt_npz_write},
    {CKPT_FORMAT_PT2, "pt2", "torch.export archive", .matches = ckpt_pt2_head_matches,
     .read = ckpt_pt2_open},
    {CKPT_FORMAT_TORCH_ZIP, "torch-zip", "PyTorch ZIP", .matches = ckpt_torch_zip_matches,
     .read = ckpt_torch_zip_read, .write = ckpt_torch_zip_write},
    {CKPT_FORMAT_TORCHSCRIPT, "torchscript", "TorchScript archive",
     .write = ckpt_torchscript_write}, /* found by the ZIP reader */
    {CKPT_FORMAT_TORCH_LEGACY, "torch-legacy", "PyTorch legacy stream",
     .matches = ckpt_legacy_matches, .read = ckpt_legacy_read},
    {CKPT_FORMAT_TORCH_TAR, "torch-tar", "PyTorch tar", .matches = ckpt_tar_matches,
     .read = ckpt_tar_read},
    {CKPT_FORMAT_MSGPACK, "msgpack", "msgpack", .matches = ckpt_msgpack_matches,
     .read = ckpt_msgpack_read, .write = ckpt_msgpack_write},
    {CKPT_FORMAT_PICKLE, "pickle", "plain pickle", .matches = ckpt_bare_pickle_matches,
     .read = ckpt_bare_pickle_read},
    {CKPT_FORMAT_TORCH_UNPACKED, "torch-unpacked", "extracted PyTorch ZIP",
     .matches_folder = ckpt_unpacked_matches, .read = ckpt_unpacked_read, .own_files = "*"},
    {CKPT_FORMAT_DCP, "dcp", "PyTorch distributed checkpoint", .matches_folder = ckpt_dcp_matches,
     .read = ckpt_dcp_read, .own_files = "@(*.distcp|meta.pt)"},
    {CKPT_FORMAT_DEEPSPEED, "deepspeed", "DeepSpeed checkpoint",
     .matches_folder = ckpt_deepspeed_matches, .read = ckpt_deepspeed_read,
     .own_files = "*mp_rank_*_states.pt"},
    {CKPT_FORMAT_HUGGINGFACE, "huggingface", "Hugging Face folder",
     .matches_folder = ckpt_huggingface_save_matches, .read = ckpt_huggingface_read,
     .reads = ckpt_huggingface_reads},
    {CKPT_FORMAT_SHARDED, "sharded", "shards with an index", .matches = ckpt_index_matches,
     .matches_folder = ckpt_sharded_matches, .read = ckpt_sharded_read,
     .reads = ckpt_sharded_reads},
    {CKPT_FORMAT_HUGGINGFACE, .matches_folder = ckpt_huggingface_model_matches,
     .read = ckpt_huggingface_read},
    {CKPT_FORMAT_DEEPSPEED, .matches_folder = ckpt_deepspeed_lost_run_matches,
     .read = ckpt_deepspeed_run_read},
    /* Folders that hold saves, rather than being one. DeepSpeed's opens as its latest. */
    {CKPT_FORMAT_FILES, "files", "folder of checkpoint files",
     .matches_folder = ckpt_deepspeed_run_matches, .read = ckpt_deepspeed_run_read},
    {CKPT_FORMAT_FILES, .matches_folder = is_any_folder, .read = ckpt_files_read},
};

static const struct format *format_of(ckpt_format id)
{
    static const struct format unknown = {.name = "unknown", .title = "unknown"};
    for (size_t i = 0; i < CKPT_COUNT_OF(formats); i++)
        if (formats[i].id == id)
            return &formats[i];
    return &unknown;
}

const char *ckpt_format_name(ckpt_format format)
{
    return format_of(format)->name;
}

bool ckpt_format_is_writable(ckpt_format format)
{
    return format_of(format)->write != NULL;
}

const char *ckpt_format_title(ckpt_format format)
{
    return format_of(format)->title;
}

/* Give either the start of a file or a folder's path. */
static const struct format *recognise(const ckpt_head *head, const char *folder)
{
    for (const struct format *format = formats; format < formats + CKPT_COUNT_OF(formats); format++)
        if (head ? format->matches && format->matches(head)
                 : format->matches_folder && format->matches_folder(folder))
            return format;
    return NULL;
}

ckpt_format ckpt_folder_format(const char *path)
{
    return recognise(NULL, path)->id;
}

bool ckpt_is_checkpoint_folder(const char *path)
{
    return ckpt_folder_format(path) != CKPT_FORMAT_FILES;
}

bool ckpt_folder_reads(ckpt_format id, const char *folder, const ckpt_folder_entry *entry)
{
    const struct format *format = format_of(id);
    return format->reads ? format->reads(folder, entry)
                         : format->own_files && ckpt_name_matches(entry->name, format->own_files);
}

/* Other files start like an old pickle, a ZIP or a tar too often for those to count. */
bool ckpt_head_is_checkpoint(const ckpt_head *head)
{
    const struct format *format = recognise(head, NULL);
    if (format && format->id == CKPT_FORMAT_TORCH_ZIP)
        return memmem(head->bytes, head->size, "/data.pkl", strlen("/data.pkl")) != NULL;
    return format && format->id != CKPT_FORMAT_PICKLE && format->id != CKPT_FORMAT_TORCH_TAR &&
           format->id != CKPT_FORMAT_PT2 && /* no part of the checkpoint that it lies beside */
           format->id != CKPT_FORMAT_NPY;   /* a lone array is nearly always data */
}

static ckpt_status read_source(ckpt_doc *doc, const ckpt_source *source, bool is_member,
                               ckpt_error *err)
{
    doc->source = source;
    doc->info = (ckpt_doc_info){.path = source->path,
                                .file_size = source->size,
                                .pickle_protocol = -1,
                                .losses = doc->info.losses};
    ckpt_head head = {.size = ckpt_min(sizeof head.bytes, source->size)};
    CKPT_TRY(ckpt_source_read(head.bytes, source, 0, head.size, err));
    const struct format *format = recognise(&head, NULL);
    if (!format || (is_member && format->matches_folder)) /* an index could name itself */
        return ckpt_explain_foreign(doc, err);
    doc->info.format = format->id;
    CKPT_TRY(ckpt_note_disguise(doc, &head, err));
    doc->arena.limit = doc->arena.reserved + STRUCTURE_ALLOWANCE + STRUCTURE_GROWTH * source->size;
    ckpt_status status = format->read(doc, err);
    doc->arena.limit = 0;
    /* A file on its own has rules for these, which can mend them. */
    if (status == CKPT_OK && is_member && doc->archive &&
        (!ckpt_archive_is_tidy(doc->archive) || !ckpt_archive_version(doc->archive)))
        ckpt_doc_note_flaw(doc, "it was zipped again in a way that PyTorch cannot read");
    return status == CKPT_OK ? ckpt_doc_check_whole(doc, err) : status;
}

static ckpt_status read_folder(ckpt_doc *doc, const char *path, ckpt_error *err)
{
    const struct format *format = recognise(NULL, path);
    struct stat *found = ckpt_arena_alloc(&doc->arena, 1, sizeof *found);
    ckpt_source *folder = ckpt_source_in_memory(
        &doc->arena, ckpt_arena_copy(&doc->arena, path, strlen(path)), NULL, 0);
    if (!found || !folder || !folder->path)
        return CKPT_FAIL_MEMORY(err, path);
    if (stat(path, found) != 0)
        return CKPT_FAIL_ERRNO(err, path, "open it", errno);
    folder->found = found;
    doc->source = folder;
    doc->info.path = folder->path;
    doc->info.format = format->id;
    CKPT_TRY(format->read(doc, err));
    return ckpt_doc_check_whole(doc, err);
}

/* What reading a member overwrites. */
typedef struct {
    const ckpt_source *source;
    ckpt_doc_info info;
    ckpt_value *root;
} outer_state;

/* Members are not salvaged, since nothing may be consolidated from a damaged set. */
static outer_state enter_member(ckpt_doc *doc)
{
    doc->salvaging = false;
    return (outer_state){doc->source, doc->info, doc->root};
}

/* Gives the member's root. */
static ckpt_value *leave_member(ckpt_doc *doc, outer_state *outer)
{
    ckpt_value *content = doc->root;
    outer->info.losses = doc->info.losses;
    outer->info.has_checksums |= doc->info.has_checksums;
    outer->info.deflated |= doc->info.deflated;
    doc->info = outer->info;
    doc->source = outer->source;
    doc->root = outer->root;
    doc->archive = NULL;
    return content;
}

ckpt_status ckpt_read_member(ckpt_value **out, ckpt_doc_info *info, ckpt_doc *doc,
                             const ckpt_source *source, ckpt_error *err)
{
    outer_state outer = enter_member(doc);
    ckpt_status status = read_source(doc, source, true, err);
    if (info)
        *info = doc->info;
    *out = leave_member(doc, &outer);
    return status;
}

ckpt_status ckpt_read_member_folder(ckpt_value **out, ckpt_doc *doc, const char *path,
                                    ckpt_error *err)
{
    outer_state outer = enter_member(doc);
    ckpt_status status = read_folder(doc, path, err);
    *out = leave_member(doc, &outer);
    return status;
}

typedef enum { STRICTLY, SALVAGING, UNWRAPPING } manner;

static ckpt_status read_path(ckpt_doc *doc, const char *path, manner how, ckpt_error *err)
{
    const ckpt_source *file;
    if (ckpt_path_is_folder(path)) {
        CKPT_TRY(read_folder(doc, path, err));
    } else {
        CKPT_TRY(ckpt_doc_open_file(&file, doc, path, err));
        if (how == UNWRAPPING)
            CKPT_TRY(ckpt_unwrap(&file, doc, file, err));
        CKPT_TRY(read_source(doc, file, false, err));
    }
    doc->info.file_size = 0;
    for (file = doc->files; file; file = file->next)
        doc->info.file_size += file->size;
    return CKPT_OK;
}

static ckpt_status open_doc(ckpt_doc **out, const char *path, manner how, ckpt_error *err)
{
    ckpt_doc *doc = ckpt_doc_new();
    if (doc)
        doc->salvaging = how == SALVAGING;
    ckpt_mishap_watch watch;
    ckpt_mishaps_begin(&watch);
    ckpt_status status = doc ? read_path(doc, path, how, err) : CKPT_FAIL_MEMORY(err, path);
    if (doc && doc->arena.failed && !doc->arena.over_limit) /* a missing value looks like damage */
        status = CKPT_FAIL_MEMORY(err, path);
    status = ckpt_mishaps_end(&watch, status, err);
    if (status != CKPT_OK)
        ckpt_doc_close(doc);
    *out = status == CKPT_OK ? doc : NULL;
    return status;
}

ckpt_status ckpt_doc_open(ckpt_doc **out, const char *path, ckpt_error *err)
{
    return open_doc(out, path, STRICTLY, err);
}

static ckpt_status salvage(ckpt_doc **out, const char *path, ckpt_error *err)
{
    ckpt_status status = open_doc(out, path, STRICTLY, err);
    ckpt_error hopeless;
    if (status == CKPT_FOREIGN && open_doc(out, path, UNWRAPPING, &hopeless) == CKPT_OK)
        return CKPT_OK;
    if ((status != CKPT_TRUNCATED && status != CKPT_DAMAGED) ||
        open_doc(out, path, SALVAGING, &hopeless) != CKPT_OK)
        return status;
    (*out)->damage = (const ckpt_error *)ckpt_arena_copy(&(*out)->arena, err, sizeof *err);
    return (*out)->damage ? CKPT_OK : CKPT_FAIL_MEMORY(err, path);
}

ckpt_status ckpt_doc_salvage(ckpt_doc **out, const char *path, ckpt_error *err)
{
    ckpt_mishap_watch watch;
    ckpt_mishaps_begin(&watch);
    ckpt_status status = ckpt_mishaps_end(&watch, salvage(out, path, err), err);
    if (status != CKPT_OK) {
        ckpt_doc_close(*out);
        *out = NULL;
    }
    return status;
}

ckpt_doc *ckpt_doc_open_wreck(const char *path)
{
    ckpt_error known;
    ckpt_doc *doc = ckpt_doc_new();
    if (doc)
        read_path(doc, path, STRICTLY, &known);
    if (doc && !doc->globals) {
        ckpt_doc_close(doc);
        if ((doc = ckpt_doc_new())) {
            doc->salvaging = true;
            read_path(doc, path, SALVAGING, &known);
        }
    }
    if (doc) {
        doc->root = doc->info.constants = NULL;
        doc->archive = NULL;
        doc->arena.failed = doc->arena.over_limit = false;
        doc->storage_count = 0;
    }
    return doc;
}

ckpt_status ckpt_doc_check_unchanged(const ckpt_doc *doc, bool by_name, ckpt_error *err)
{
    for (const ckpt_source *file = doc->files; file; file = file->next)
        CKPT_TRY(ckpt_source_check_unchanged(file, by_name, err));
    return CKPT_OK;
}

ckpt_status ckpt_refuse_input_as_output(const ckpt_doc *doc, const char *path, ckpt_error *err)
{
    if (ckpt_doc_reads_file(doc, path))
        return CKPT_FAIL(
            err, CKPT_INVALID, path,
            "this file is read as input, so it is not replaced; choose another name or folder");
    return CKPT_OK;
}

ckpt_status ckpt_doc_write_draft(ckpt_draft *draft, ckpt_doc *doc, ckpt_format format,
                                 ckpt_error *err)
{
    ckpt_output *output = ckpt_output_new(draft->fd);
    if (!output)
        return CKPT_FAIL_MEMORY(err, draft->to.path);
    ckpt_output_watch(output, doc->watcher);
    ckpt_status status = format_of(format)->write(output, doc, err);
    int failure = ckpt_output_finish(output);
    /* A file that changes while it is copied looks damaged, so ask that first. */
    CKPT_TRY(ckpt_doc_check_unchanged(doc, false, err));
    if (status != CKPT_OK)
        return ckpt_name_damage(doc, err);
    if (failure)
        return CKPT_FAIL_ERRNO(err, draft->to.path, "write it", failure);
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    CKPT_TRY(ckpt_draft_sync(draft, err));
    return draft->to.back_up ? ckpt_doc_check_unchanged(doc, true, err) : CKPT_OK;
}

ckpt_status ckpt_doc_write(const char **backup, ckpt_doc *doc, ckpt_format format,
                           const ckpt_destination *to, ckpt_error *err)
{
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    if (!ckpt_format_is_writable(format))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, to->path,
                         "the %s format cannot be written; use torch-zip",
                         ckpt_format_name(format));
    if (!doc->root)
        return CKPT_FAIL(err, CKPT_INVALID, to->path,
                         "the document is empty; give it a root before saving");
    CKPT_TRY(ckpt_workload_check_writing(doc, format, err));
    ckpt_draft draft;
    ckpt_status status = ckpt_draft_open(&draft, to, err);
    if (status == CKPT_OK && !to->dry_run) {
        ckpt_draft_sweep(&draft, strlen(draft.name));
        /* Two edits of one file would each start from the original, and one would be undone. */
        if (to->back_up)
            status = ckpt_draft_exclude_others(&draft, err);
    }
    if (status == CKPT_OK)
        status = ckpt_doc_write_draft(&draft, doc, format, err);
    if (status == CKPT_OK)
        status = ckpt_draft_publish(&draft, err);
    if (backup)
        *backup = draft.backup_suffix[0]
                      ? ckpt_arena_print(&doc->arena, "%s%s", to->path, draft.backup_suffix)
                      : NULL;
    ckpt_draft_close(&draft);
    return status;
}

ckpt_status ckpt_doc_save(ckpt_doc *doc, const char *path, ckpt_format format, ckpt_save_mode mode,
                          ckpt_error *err)
{
    ckpt_destination to = {.path = path, .replace = mode == CKPT_SAVE_REPLACE, .mode = 0666};
    return ckpt_doc_write(NULL, doc, format, &to, err);
}
