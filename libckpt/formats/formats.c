/* The table of formats, and opening and saving through it. */
#include "formats/formats.h"

#include "core/bytes.h"
#include "core/error.h"
#include "scan/verify.h"

/* Real structures take under 40 times their stored size. */
enum { STRUCTURE_ALLOWANCE = 96 << 20, STRUCTURE_GROWTH = 256 };

/* In the order they are asked: a safetensors length can look like the start of a pickle. */
static const struct format {
    ckpt_format id;
    const char *name, *title;
    bool (*matches)(const ckpt_head *head);
    bool (*matches_folder)(const char *path);
    ckpt_status (*read)(ckpt_doc *doc, ckpt_error *err);
    ckpt_status (*write)(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
} formats[] = {
    {CKPT_FORMAT_SAFETENSORS, "safetensors", "safetensors", .matches = ckpt_safetensors_matches,
     .read = ckpt_safetensors_read, .write = ckpt_safetensors_write},
    {CKPT_FORMAT_TORCH_ZIP, "torch-zip", "PyTorch ZIP", .matches = ckpt_torch_zip_matches,
     .read = ckpt_torch_zip_read, .write = ckpt_torch_zip_write},
    {CKPT_FORMAT_TORCHSCRIPT, "torchscript", "TorchScript archive",
     .write = ckpt_torchscript_write}, /* found by the ZIP reader */
    {CKPT_FORMAT_TORCH_LEGACY, "torch-legacy", "PyTorch legacy stream",
     .matches = ckpt_legacy_matches, .read = ckpt_legacy_read},
    {CKPT_FORMAT_TORCH_TAR, "torch-tar", "PyTorch tar", .matches = ckpt_tar_matches,
     .read = ckpt_tar_read},
    {CKPT_FORMAT_PICKLE, "pickle", "plain pickle", .matches = ckpt_bare_pickle_matches,
     .read = ckpt_bare_pickle_read},
    {CKPT_FORMAT_TORCH_UNPACKED, "torch-unpacked", "extracted PyTorch ZIP",
     .matches_folder = ckpt_unpacked_matches, .read = ckpt_unpacked_read},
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

bool ckpt_is_checkpoint_folder(const char *path)
{
    return recognise(NULL, path) != NULL;
}

/* Other files start like an old pickle, a ZIP or a tar too often for those to count. */
bool ckpt_head_is_checkpoint(const ckpt_head *head)
{
    const struct format *format = recognise(head, NULL);
    if (format && format->id == CKPT_FORMAT_TORCH_ZIP)
        return memmem(head->bytes, head->size, "/data.pkl", strlen("/data.pkl")) != NULL;
    return format && format->id != CKPT_FORMAT_PICKLE && format->id != CKPT_FORMAT_TORCH_TAR;
}

static ckpt_status read_source(ckpt_doc *doc, const ckpt_source *source, ckpt_error *err)
{
    doc->source = source;
    doc->info = (ckpt_doc_info){.path = source->path,
                                .file_size = source->size,
                                .pickle_protocol = -1,
                                .losses = doc->info.losses};
    ckpt_head head = {.size = ckpt_min(sizeof head.bytes, source->size)};
    CKPT_TRY(ckpt_source_read(head.bytes, source, 0, head.size, err));
    const struct format *format = recognise(&head, NULL);
    if (!format)
        return ckpt_explain_foreign(doc, err);
    doc->info.format = format->id;
    doc->arena.limit = doc->arena.reserved + STRUCTURE_ALLOWANCE + STRUCTURE_GROWTH * source->size;
    ckpt_status status = format->read(doc, err);
    doc->arena.limit = 0;
    return status == CKPT_OK ? ckpt_doc_check_whole(doc, err) : status;
}

ckpt_status ckpt_read_member(ckpt_value **out, ckpt_doc_info *info, ckpt_doc *doc,
                             const ckpt_source *source, ckpt_error *err)
{
    const ckpt_source *folder = doc->source;
    ckpt_doc_info whole = doc->info;
    ckpt_value *root = doc->root;
    ckpt_status status = read_source(doc, source, err);
    *out = doc->root;
    if (info)
        *info = doc->info;
    whole.losses = doc->info.losses;
    whole.has_checksums |= doc->info.has_checksums;
    whole.deflated |= doc->info.deflated;
    doc->info = whole;
    doc->source = folder;
    doc->root = root;
    doc->archive = NULL;
    return status;
}

static ckpt_status read_folder(ckpt_doc *doc, const char *path, const struct stat *found,
                               ckpt_error *err)
{
    const struct format *format = recognise(NULL, path);
    if (!format)
        return CKPT_FAIL(
            err, CKPT_FOREIGN, path,
            "this folder is not one checkpoint; name one in it, or let `ckpt latest` choose");
    ckpt_source *folder = ckpt_source_in_memory(
        &doc->arena, ckpt_arena_copy(&doc->arena, path, strlen(path)), NULL, 0);
    if (!folder || !folder->path ||
        !(folder->found = (const void *)ckpt_arena_copy(&doc->arena, found, sizeof *found)))
        return CKPT_FAIL_MEMORY(err, path);
    doc->source = folder;
    doc->info.path = folder->path;
    doc->info.format = format->id;
    CKPT_TRY(format->read(doc, err));
    for (const ckpt_source *file = doc->files; file; file = file->next)
        doc->info.file_size += file->size;
    return ckpt_doc_check_whole(doc, err);
}

typedef enum { STRICTLY, SALVAGING, UNWRAPPING } manner;

static ckpt_status read_path(ckpt_doc *doc, const char *path, manner how, ckpt_error *err)
{
    struct stat found;
    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode))
        return read_folder(doc, path, &found, err);
    const ckpt_source *file;
    CKPT_TRY(ckpt_doc_open_file(&file, doc, path, err));
    if (how == UNWRAPPING)
        CKPT_TRY(ckpt_unwrap(&file, doc, file, err));
    return read_source(doc, file, err);
}

static ckpt_status open_doc(ckpt_doc **out, const char *path, manner how, ckpt_error *err)
{
    ckpt_doc *doc = ckpt_doc_new();
    if (doc)
        doc->salvaging = how == SALVAGING;
    ckpt_status status = doc ? read_path(doc, path, how, err) : CKPT_FAIL_MEMORY(err, path);
    if (status != CKPT_OK)
        ckpt_doc_close(doc);
    *out = status == CKPT_OK ? doc : NULL;
    return status;
}

ckpt_status ckpt_doc_open(ckpt_doc **out, const char *path, ckpt_error *err)
{
    return open_doc(out, path, STRICTLY, err);
}

ckpt_status ckpt_doc_salvage(ckpt_doc **out, const char *path, ckpt_error *err)
{
    ckpt_status status = open_doc(out, path, STRICTLY, err);
    ckpt_error hopeless;
    if (status == CKPT_FOREIGN && open_doc(out, path, UNWRAPPING, &hopeless) == CKPT_OK)
        return CKPT_OK;
    if ((status != CKPT_TRUNCATED && status != CKPT_DAMAGED) ||
        open_doc(out, path, SALVAGING, &hopeless) != CKPT_OK)
        return status;
    (*out)->damage = (const ckpt_error *)ckpt_arena_copy(&(*out)->arena, err, sizeof *err);
    return CKPT_OK;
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

static ckpt_status check_unchanged(const ckpt_doc *doc, bool by_name, ckpt_error *err)
{
    for (const ckpt_source *file = doc->files; file; file = file->next)
        CKPT_TRY(ckpt_source_check_unchanged(file, by_name, err));
    return CKPT_OK;
}

static ckpt_status write_draft(ckpt_draft *draft, ckpt_doc *doc, const struct format *format,
                               ckpt_error *err)
{
    ckpt_output *output = ckpt_output_new(draft->fd);
    if (!output)
        return CKPT_FAIL_MEMORY(err, draft->to.path);
    ckpt_status status = format->write(output, doc, err);
    int failure = ckpt_output_finish(output);
    /* A file that changes while it is copied looks damaged, so ask that first. */
    CKPT_TRY(check_unchanged(doc, false, err));
    if (status != CKPT_OK)
        return ckpt_name_damage(doc, err);
    if (failure)
        return CKPT_FAIL_ERRNO(err, draft->to.path, "write it", failure);
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    CKPT_TRY(ckpt_draft_sync(draft, err));
    if (draft->to.back_up)
        CKPT_TRY(check_unchanged(doc, true, err));
    return ckpt_draft_publish(draft, err);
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
    ckpt_draft draft;
    ckpt_status status = ckpt_draft_open(&draft, to, err);
    if (status == CKPT_OK)
        status = write_draft(&draft, doc, format_of(format), err);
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
