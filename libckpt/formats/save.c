/* Writing a document to a file, whole or not at all. */
#include "formats/save.h"

#include <stdio.h>
#include <string.h>

#include "formats/writing.h"
#include "scan/verify.h"
#include "scan/workload.h"
#include "util/error.h"

ckpt_status ckpt_refuse_input_as_output(const ckpt_doc *doc, const char *path, ckpt_error *err)
{
    if (ckpt_doc_reads_file(doc, path))
        return CKPT_FAIL(
            err, CKPT_INVALID, path,
            "this file is read as input, so it is not replaced; choose another name or folder");
    return CKPT_OK;
}

static ckpt_status check_fit(const ckpt_doc *doc, const ckpt_format_type *format, ckpt_error *err)
{
    const ckpt_value *root = doc->root;
    if (doc->info.losses && !format->records_losses)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "it was salvaged, and %s has no place to record what was lost; write .npz "
                         "or a PyTorch file",
                         format->name);
    if (format->root == CKPT_ROOT_TREE)
        return CKPT_OK;
    char advice[200];
    snprintf(advice, sizeof advice, "%s holds only %s; use `ckpt convert`, or write a PyTorch file",
             format->name, format->holds_only);
    bool flat = format->root == CKPT_ROOT_FLAT;
    if (flat ? root->kind != CKPT_MAP : !format->holds(root))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path, "%s%s",
                         flat ? "it is not a state dict, and " : "", advice);
    for (size_t i = 0; flat && i < ckpt_value_count(root); i++)
        if (!ckpt_is_clean_string(ckpt_value_key(root, i)) ||
            !format->holds(ckpt_value_item(root, i)))
            return ckpt_refuse_entry(doc, ckpt_value_key(root, i), advice, err);
    return CKPT_OK;
}

ckpt_status ckpt_doc_write_draft(ckpt_draft *draft, ckpt_doc *doc, ckpt_format format,
                                 ckpt_error *err)
{
    CKPT_TRY(check_fit(doc, ckpt_format_of(format), err));
    ckpt_output *output = ckpt_output_new(draft->fd, draft->to.path, "write it");
    if (!output)
        return CKPT_FAIL_MEMORY(err, draft->to.path);
    ckpt_output_watch(output, doc->watcher);
    ckpt_status status = ckpt_format_of(format)->write(output, doc, err);
    status = ckpt_output_finish(output, status, err);
    /* A file that changes while it is copied looks damaged, so ask that first. */
    CKPT_TRY(ckpt_doc_check_unchanged(doc, false, err));
    if (status != CKPT_OK)
        return ckpt_name_damage(doc, err);
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    CKPT_TRY(ckpt_draft_sync(draft, err));
    return draft->to.back_up ? ckpt_doc_check_unchanged(doc, true, err) : CKPT_OK;
}

ckpt_status ckpt_doc_write(const char **backup, ckpt_doc *doc, ckpt_format format,
                           const ckpt_destination *to, ckpt_error *err)
{
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    if (!ckpt_format_of(format)->write)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, to->path,
                         "the %s format cannot be written; use torch-zip",
                         ckpt_format_name(format));
    if (!doc->root)
        return CKPT_FAIL(err, CKPT_INVALID, to->path,
                         "the document is empty; give it a root before saving");
    CKPT_TRY(ckpt_workload_check_writing(doc, ckpt_format_of(format)->keeps_sharing, err));
    ckpt_doc_doubt(doc);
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
