/* A PyTorch ZIP that a browser or an archiver extracted. Its files serve as the records. */
#include <string.h>

#include "formats/formats.h"
#include "formats/torch/torch.h"
#include "io/folder.h"
#include "util/error.h"

enum { MAX_DEPTH = 16 };

static bool unpacked_matches(const char *folder)
{
    return ckpt_folder_has(folder, "data.pkl") &&
           (ckpt_folder_has(folder, "version") || ckpt_folder_has(folder, ".data/version"));
}

static ckpt_status add_records(ckpt_doc *doc, const char *path, const char *prefix, int depth,
                               ckpt_error *err)
{
    ckpt_zip *zip = &doc->archive->zip;
    ckpt_folder folder;
    CKPT_TRY(ckpt_folder_list(&folder, &doc->arena, path, err));
    for (const ckpt_folder_entry *entry = folder.entries; entry < folder.entries + folder.count;
         entry++) {
        const char *name = ckpt_arena_print(&doc->arena, "%s%s%s", prefix, entry->name,
                                            entry->is_folder ? "/" : "");
        ckpt_extent *records =
            ckpt_arena_grow(&doc->arena, zip->records, zip->count, sizeof *records);
        const ckpt_source *file;
        if (!name || !records)
            return ckpt_doc_exhausted(doc, err);
        if (entry->is_folder && !entry->is_link && depth < MAX_DEPTH)
            CKPT_TRY(add_records(doc, entry->path, name, depth + 1, err));
        /* A link could pull any file on this machine into the repacked archive. */
        if (entry->is_folder || entry->is_link || strcmp(entry->name, ".DS_Store") == 0)
            continue;
        CKPT_TRY(ckpt_doc_open_file(&file, doc, entry->path, err));
        zip->records = records;
        records[zip->count++] = (ckpt_extent){
            .source = file, .record = name, .stored_size = file->size, .size = file->size};
    }
    return CKPT_OK;
}

static ckpt_status unpacked_read(ckpt_doc *doc, ckpt_error *err)
{
    if (!(doc->archive = ckpt_arena_alloc(&doc->arena, 1, sizeof *doc->archive)))
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(add_records(doc, doc->info.path, "archive/", 0, err));
    ckpt_zip *zip = &doc->archive->zip;
    zip->by_name.arena = &doc->arena;
    for (size_t i = 0; i < zip->count; i++) {
        void **slot =
            ckpt_table_at(&zip->by_name, zip->records[i].record, strlen(zip->records[i].record));
        if (!slot)
            return ckpt_doc_exhausted(doc, err);
        *slot = &zip->records[i];
    }
    CKPT_TRY(ckpt_archive_read(doc, err));
    doc->info.format = CKPT_FORMAT_TORCH_UNPACKED;
    return CKPT_OK;
}

const ckpt_format_type ckpt_format_torch_unpacked = {
    .id = CKPT_FORMAT_TORCH_UNPACKED,
    .name = "torch-unpacked",
    .title = "extracted PyTorch ZIP",
    .matches_folder = unpacked_matches,
    .read = unpacked_read,
    .own_files = "*",
};
