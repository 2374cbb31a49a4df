/* A folder of checkpoint files, such as a run's work folder: a map from each name to its content.
 */
#include <string.h>

#include "formats/folders/members.h"
#include "util/text.h"

/* An index that a download fetched without its shards is harmless beside other weights. */
static ckpt_status add_sharded(ckpt_doc *doc, const ckpt_folder *folder, ckpt_error *err)
{
    bool optional = false;
    for (size_t i = 0; i < folder->count; i++)
        optional |=
            ckpt_name_matches(folder->entries[i].name, "@(*.safetensors|pytorch_model*.bin)");
    for (size_t i = 0; i < folder->count; i++) {
        const ckpt_source *index;
        if (!ckpt_name_matches(folder->entries[i].name, CKPT_INDEX_NAMES))
            continue;
        CKPT_TRY(ckpt_member_open(&index, doc, doc->info.path, folder->entries[i].name, err));
        CKPT_TRY(ckpt_shards_add(doc->root, doc, index, optional, err));
    }
    return CKPT_OK;
}

ckpt_status ckpt_members_read(ckpt_doc *doc, const char *needed, ckpt_error *err)
{
    ckpt_folder folder;
    ckpt_table shards = {.arena = &doc->arena};
    CKPT_TRY(ckpt_folder_list(&folder, &doc->arena, doc->info.path, err));
    doc->root = ckpt_map_new(doc);
    CKPT_TRY(add_sharded(doc, &folder, err));
    if (!ckpt_table_add_keys(&shards, doc->root))
        return ckpt_doc_exhausted(doc, err);
    for (const ckpt_folder_entry *entry = folder.entries; entry < folder.entries + folder.count;
         entry++) {
        ckpt_value *content;
        if (entry->is_folder || entry->name[0] == '.' ||
            ckpt_table_find(&shards, entry->name, strlen(entry->name)) ||
            ckpt_name_matches(entry->name, CKPT_INDEX_NAMES) ||
            !((needed && ckpt_name_matches(entry->name, needed)) || ckpt_is_checkpoint_file(entry)))
            continue;
        if (ckpt_name_matches(entry->name, CKPT_SHARD_NAMES) && shards.count == 0)
            return ckpt_index_is_missing(doc, entry->name, err);
        const ckpt_source *file;
        ckpt_doc_info info;
        CKPT_TRY(ckpt_member_open(&file, doc, doc->info.path, entry->name, err));
        CKPT_TRY(ckpt_read_member(&content, &info, doc, file, err));
        if (strcmp(entry->name, CKPT_MODEL_FILE) == 0)
            doc->model_metadata = info.metadata;
        ckpt_map_add(doc, doc->root, ckpt_string_new(doc, entry->name), content);
    }
    return ckpt_doc_check_whole(doc, err);
}

static ckpt_status files_read(ckpt_doc *doc, ckpt_error *err)
{
    CKPT_TRY(ckpt_members_read(doc, NULL, err));
    if (ckpt_value_count(doc->root) == 0)
        return CKPT_FAIL(
            err, CKPT_FOREIGN, doc->info.path,
            "this folder is not one checkpoint; name one in it, or let `ckpt latest` choose");
    return CKPT_OK;
}

static bool is_any_folder(const char *path)
{
    (void)path;
    return true;
}

const ckpt_format_type ckpt_format_files = {
    .id = CKPT_FORMAT_FILES,
    .name = "files",
    .title = "folder of checkpoint files",
    .matches_folder = is_any_folder,
    .read = files_read,
};
