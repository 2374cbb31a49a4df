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
    const char *name;
    bool (*matches)(const ckpt_head *head);
    ckpt_status (*read)(ckpt_doc *doc, ckpt_error *err);
    ckpt_status (*write)(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
} formats[] = {
    {CKPT_FORMAT_SAFETENSORS, "safetensors", ckpt_safetensors_matches, ckpt_safetensors_read,
     ckpt_safetensors_write},
    {CKPT_FORMAT_TORCH_ZIP, "torch-zip", ckpt_torch_zip_matches, ckpt_torch_zip_read,
     ckpt_torch_zip_write},
    {CKPT_FORMAT_TORCHSCRIPT, "torchscript", NULL /* found by the ZIP reader */, NULL,
     ckpt_torchscript_write},
    {CKPT_FORMAT_TORCH_LEGACY, "torch-legacy", ckpt_legacy_matches, ckpt_legacy_read, NULL},
    {CKPT_FORMAT_TORCH_TAR, "torch-tar", ckpt_tar_matches, ckpt_tar_read, NULL},
    {CKPT_FORMAT_PICKLE, "pickle", ckpt_bare_pickle_matches, ckpt_bare_pickle_read, NULL},
};

static const struct format *format_of(ckpt_format id)
{
    static const struct format unknown = {.name = "unknown"};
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

static ckpt_status read_file(ckpt_doc *doc, const char *path, ckpt_error *err)
{
    CKPT_TRY(ckpt_source_open(&doc->source, &doc->arena, path, err));
    doc->info.path = doc->source->path;
    doc->info.file_size = doc->source->size;
    ckpt_head head = {.size = ckpt_min(sizeof head.bytes, doc->source->size)};
    CKPT_TRY(ckpt_source_read(head.bytes, doc->source, 0, head.size, err));

    for (size_t i = 0; i < CKPT_COUNT_OF(formats); i++) {
        if (!formats[i].matches || !formats[i].matches(&head))
            continue;
        doc->info.format = formats[i].id;
        doc->arena.limit = STRUCTURE_ALLOWANCE + STRUCTURE_GROWTH * doc->source->size;
        ckpt_status status = formats[i].read(doc, err);
        doc->arena.limit = 0;
        return status == CKPT_OK ? ckpt_doc_check_whole(doc, err) : status;
    }
    return ckpt_explain_foreign(doc, err);
}

ckpt_status ckpt_doc_open(ckpt_doc **out, const char *path, ckpt_error *err)
{
    ckpt_doc *doc = ckpt_doc_new();
    ckpt_status status = doc ? read_file(doc, path, err) : CKPT_FAIL_MEMORY(err, path);
    if (status != CKPT_OK)
        ckpt_doc_close(doc);
    *out = status == CKPT_OK ? doc : NULL;
    return status;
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
    if (doc->source)
        CKPT_TRY(ckpt_source_check_unchanged(doc->source, false, err));
    if (status != CKPT_OK)
        return ckpt_name_damage(doc, err);
    if (failure)
        return CKPT_FAIL_ERRNO(err, draft->to.path, "write it", failure);
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    CKPT_TRY(ckpt_draft_sync(draft, err));
    if (draft->to.back_up)
        CKPT_TRY(ckpt_source_check_unchanged(doc->source, true, err));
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
