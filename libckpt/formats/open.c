/* Opening a file or a folder as a document: strictly, for salvage, or as a part of another. */
#include <errno.h>
#include <string.h>

#include "formats/formats.h"
#include "formats/torch/torch.h"
#include "util/error.h"
#include "util/mishap.h"

/* Real structures take under 40 times their stored size. */
enum { STRUCTURE_ALLOWANCE = 96 << 20, STRUCTURE_GROWTH = 256 };

static ckpt_status read_source(ckpt_doc *doc, const ckpt_source *source, bool is_member,
                               ckpt_error *err)
{
    doc->source = source;
    doc->info = (ckpt_doc_info){.path = source->path,
                                .file_size = source->size,
                                .pickle_protocol = -1,
                                .losses = doc->info.losses};
    ckpt_head head;
    CKPT_TRY(ckpt_head_read(&head, source, err));
    const ckpt_format_type *format = ckpt_recognise_file(&head);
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
    const ckpt_format_type *format = ckpt_recognise_folder(path);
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
