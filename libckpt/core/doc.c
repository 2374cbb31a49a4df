/* The life of a document. */
#include "core/doc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "io/folder.h"
#include "util/error.h"

const char *ckpt_version(void)
{
    return CKPT_VERSION;
}

ckpt_doc *ckpt_doc_new(void)
{
    ckpt_doc *doc = calloc(1, sizeof *doc);
    if (doc) {
        doc->info.pickle_protocol = -1;
        doc->borrowed.arena = &doc->arena;
    }
    return doc;
}

void ckpt_doc_close(ckpt_doc *doc)
{
    if (!doc)
        return;
    /* In a document that was read aside, a value that could not be made looked like damage. */
    ckpt_error noted;
    if (doc->arena.failed && !doc->arena.over_limit)
        ckpt_doc_set_exhausted(doc, &noted);
    ckpt_reader_free(&doc->reader);
    for (ckpt_source *file = doc->files; file; file = file->next)
        ckpt_source_close(file);
    ckpt_source_close(doc->unwrapped);
    ckpt_arena_free(&doc->arena);
    free(doc->storages);
    free(doc->records);
    free(doc);
}

const ckpt_doc_info *ckpt_doc_describe(const ckpt_doc *doc)
{
    return &doc->info;
}

bool ckpt_doc_is_verifiable(const ckpt_doc *doc)
{
    for (uint32_t i = 0; i < doc->storage_count; i++) {
        const ckpt_extent *extent = doc->storages[i]->extent;
        if (extent->source->fd >= 0 && extent->crc_state == CKPT_CRC_ABSENT)
            return false;
    }
    return doc->info.has_checksums;
}

ckpt_value *ckpt_doc_root(const ckpt_doc *doc)
{
    return doc->root;
}

void ckpt_doc_set_root(ckpt_doc *doc, ckpt_value *root)
{
    doc->root = ckpt_value_adopt(doc, root);
}

void ckpt_doc_watch(ckpt_doc *doc, ckpt_progress report, void *context)
{
    doc->watcher = (ckpt_watcher){report, context};
}

ckpt_status ckpt_doc_open_file(const ckpt_source **out, ckpt_doc *doc, const char *path,
                               ckpt_error *err)
{
    ckpt_source *file = NULL;
    ckpt_status status = ckpt_source_open(&file, &doc->arena, path, err);
    if (file) {
        file->next = doc->files;
        doc->files = file;
    }
    *out = file;
    return status;
}

bool ckpt_doc_reads_file(const ckpt_doc *doc, const char *path)
{
    struct stat named;
    const ckpt_source *file = ckpt_path_stat(&named, path) ? doc->files : NULL;
    while (file && (named.st_dev != file->found->st_dev || named.st_ino != file->found->st_ino))
        file = file->next;
    return file != NULL;
}

bool ckpt_doc_record(ckpt_doc *doc, ckpt_value **list, ckpt_value *item)
{
    if (!*list)
        *list = ckpt_list_new(doc);
    return ckpt_value_append(doc, *list, item);
}

void *ckpt_doc_grow_list(ckpt_doc *doc, void *list, size_t count)
{
    if (count & (count - 1))
        return list;
    ckpt_doc_charge(doc, count * sizeof(void *));
    void *longer = realloc(list, (2 * count + 1) * sizeof(void *));
    doc->arena.failed |= !longer;
    return longer;
}

void ckpt_doc_add_record(ckpt_doc *doc, ckpt_extent *record)
{
    if (record->crc_state == CKPT_CRC_ABSENT || record->dropped)
        return;
    ckpt_extent_divide(record, &doc->arena);
    ckpt_extent **list = ckpt_doc_grow_list(doc, doc->records, doc->record_count);
    if (list) {
        doc->records = list;
        list[doc->record_count++] = record;
    }
}

uint64_t ckpt_doc_stored_bytes(const ckpt_doc *doc)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < doc->storage_count; i++)
        bytes += doc->storages[i]->size;
    return bytes;
}

void ckpt_doc_set_exhausted(const ckpt_doc *doc, ckpt_error *err)
{
    if (doc->arena.over_limit)
        ckpt_error_set(err, CKPT_LIMIT, doc->info.path,
                       "its structure expands far beyond its size, as no real checkpoint does; do "
                       "not load it");
    else
        (void)CKPT_FAIL_MEMORY(err, doc->info.path);
}

ckpt_status ckpt_doc_check_whole(const ckpt_doc *doc, ckpt_error *err)
{
    if (doc->failure) {
        *err = *doc->failure;
        return err->status;
    }
    if (doc->has_bad_array)
        return CKPT_FAIL(err, CKPT_INVALID, doc->info.path,
                         "an array has an invalid type, rank, shape or address; correct it");
    return doc->arena.failed ? ckpt_doc_exhausted(doc, err) : CKPT_OK;
}

void ckpt_doc_charge(ckpt_doc *doc, uint64_t size)
{
    ckpt_arena *arena = &doc->arena;
    if (arena->limit > arena->reserved + size)
        arena->limit -= size;
    else if (arena->limit)
        arena->failed = arena->over_limit = true;
}

void ckpt_doc_note_flaw(ckpt_doc *doc, const char *format, ...)
{
    ckpt_error *flaw = doc->flaw ? NULL : ckpt_arena_alloc(&doc->arena, 1, sizeof *flaw);
    if (!flaw)
        return;
    char cause[sizeof flaw->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    ckpt_error_set(flaw, CKPT_INVALID, doc->info.path, "%s", cause);
    doc->flaw = flaw;
}

void ckpt_doc_add_leftover(ckpt_doc *doc, const char *what)
{
    if (doc->leftover_count > 0 && doc->leftovers[doc->leftover_count - 1] == what)
        return;
    const char **list =
        ckpt_arena_grow(&doc->arena, doc->leftovers, doc->leftover_count, sizeof *list);
    if (list && what) {
        doc->leftovers = list;
        list[doc->leftover_count++] = what;
    }
}

ckpt_status ckpt_doc_check_unchanged(const ckpt_doc *doc, bool by_name, ckpt_error *err)
{
    for (const ckpt_source *file = doc->files; file; file = file->next)
        CKPT_TRY(ckpt_source_check_unchanged(file, by_name, err));
    return CKPT_OK;
}
