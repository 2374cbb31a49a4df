/* Writing a state dict as shards with an index, named and filled as Hugging Face does. */
#include <cjson/cJSON.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"
#include "core/text.h"
#include "formats/formats.h"
#include "io/folder.h"

enum { MAX_SHARDS = 99999, NUMBERS_SIZE = sizeof "-00001-of-00002" - 1 };

typedef struct {
    ckpt_value *tensors;
    uint64_t size;
    const char *path;
} shard;

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_format format;
    ckpt_destination to;          /* its path is that of the same checkpoint as one file */
    const char *name, *extension; /* within that path */
    const char *index_path;       /* NULL if one file does */
    shard *shards;
    size_t count;
    uint64_t size, written;
    ckpt_watcher watcher; /* the caller's */
    ckpt_draft *drafts;   /* of the shards, then of the index */
    size_t opened;
    ckpt_value *superseded; /* a list of paths */
} set;

static bool add_shard(set *s)
{
    shard *list = ckpt_arena_grow(&s->doc->arena, s->shards, s->count, sizeof *list);
    if (list) {
        s->shards = list;
        list[s->count++] = (shard){ckpt_map_new(s->doc), 0, NULL};
    }
    return list != NULL;
}

/* In order, each shard up to the limit; a larger tensor has one to itself. In a PyTorch file,
 * tensors that share a storage stay together, and it counts once. */
static ckpt_status fill_shards(set *s, uint64_t limit)
{
    ckpt_doc *doc = s->doc;
    size_t *homes = ckpt_arena_alloc(&doc->arena, doc->storage_count, sizeof *homes);
    for (size_t i = 0; homes && i < ckpt_value_count(doc->root); i++) {
        ckpt_value *item = ckpt_value_item(doc->root, i);
        const ckpt_storage *storage =
            s->format == CKPT_FORMAT_TORCH_ZIP ? item->tensor->storage : NULL;
        size_t home = storage ? homes[storage->index] : 0; /* its shard's number, from 1 */
        uint64_t size = home ? 0 : storage ? storage->size : ckpt_tensor_bytes(item->tensor);
        uint64_t used = s->count ? s->shards[s->count - 1].size : 0;
        if ((s->count == 0 || (used > 0 && size > 0 && used + size > limit)) && !add_shard(s))
            break;
        home = home ? home : s->count;
        if (storage)
            homes[storage->index] = home;
        s->shards[home - 1].size += size;
        s->size += size;
        ckpt_map_add(doc, s->shards[home - 1].tensors, ckpt_value_key(doc->root, i), item);
    }
    if (s->count > MAX_SHARDS)
        return CKPT_FAIL(s->err, CKPT_INVALID, s->to.path,
                         "that would be %zu shards; allow larger ones", s->count);
    return ckpt_doc_check_whole(doc, s->err);
}

static ckpt_status name_files(set *s, bool needs_index)
{
    ckpt_arena *arena = &s->doc->arena;
    const char *path = s->to.path, *slash = strrchr(path, '/');
    s->name = slash ? slash + 1 : path;
    s->extension = strrchr(path, '.');
    if (needs_index || s->count > 1)
        s->index_path = ckpt_arena_print(arena, "%s" CKPT_INDEX_SUFFIX, path);
    for (size_t i = 0; i < s->count; i++)
        s->shards[i].path = s->index_path ? ckpt_arena_print(arena, "%.*s-%05zu-of-%05zu%s",
                                                             (int)(s->extension - path), path,
                                                             i + 1, s->count, s->extension)
                                          : path;
    s->drafts = ckpt_arena_alloc(arena, s->count + 1, sizeof *s->drafts);
    return ckpt_doc_check_whole(s->doc, s->err);
}

/* Whether a file belongs to an earlier checkpoint of this name, whole or in any number of shards.
 */
static bool is_namesake(const set *s, const char *name)
{
    size_t stem = (size_t)(s->extension - s->name);
    if (strncmp(name, s->name, stem) != 0)
        return false;
    const char *rest = name + stem;
    if (ckpt_name_starts(rest, s->extension))
        return !rest[strlen(s->extension)] ||
               strcmp(rest + strlen(s->extension), CKPT_INDEX_SUFFIX) == 0;
    return *rest == '-' && strspn(rest + 1, "0123456789") == 5 &&
           ckpt_name_starts(rest + 6, "-of-") && strspn(rest + 10, "0123456789") == 5 &&
           strcmp(rest + NUMBERS_SIZE, s->extension) == 0;
}

/* A loader would prefer a stale single file to our index, so the earlier checkpoint goes whole. */
static ckpt_status find_superseded(set *s)
{
    ckpt_doc *doc = s->doc;
    ckpt_folder folder;
    const char *path = s->name == s->to.path ? "."
                                             : ckpt_arena_copy(&doc->arena, s->to.path,
                                                               (size_t)(s->name - s->to.path));
    CKPT_TRY(ckpt_doc_check_whole(doc, s->err));
    CKPT_TRY(ckpt_folder_list(&folder, &doc->arena, path, s->err));
    for (const ckpt_folder_entry *e = folder.entries; e < folder.entries + folder.count; e++) {
        if (e->is_folder || !is_namesake(s, e->name))
            continue;
        CKPT_TRY(ckpt_refuse_input_as_output(doc, e->path, s->err));
        if (!s->to.replace)
            return CKPT_FAIL(s->err, CKPT_EXISTS, e->path,
                             "a checkpoint of this name exists; choose another name, or allow "
                             "replacing it (--force)");
        ckpt_doc_record(doc, &s->superseded, ckpt_string_new(doc, e->name));
    }
    return ckpt_doc_check_whole(doc, s->err);
}

static ckpt_status open_draft(set *s, const char *path)
{
    ckpt_destination to = s->to;
    to.path = path;
    return ckpt_draft_open(&s->drafts[s->opened++], &to, s->err);
}

static void report_whole_set(void *context, uint64_t done, uint64_t total)
{
    (void)total;
    const set *s = context;
    s->watcher.report(s->watcher.context, s->written + done, s->size);
}

/* The first shard carries the record of losses. */
static ckpt_status write_shards(set *s)
{
    for (size_t i = 0; i < s->count; s->written += s->shards[i++].size) {
        s->doc->root = s->shards[i].tensors;
        CKPT_TRY(open_draft(s, s->shards[i].path));
        CKPT_TRY(ckpt_doc_write_draft(&s->drafts[i], s->doc, s->format, s->err));
        s->doc->info.losses = NULL;
    }
    return CKPT_OK;
}

static char *print_index(const set *s)
{
    char size[24];
    snprintf(size, sizeof size, "%" PRIu64, s->size);
    cJSON *json = cJSON_CreateObject();
    bool built =
        cJSON_AddRawToObject(cJSON_AddObjectToObject(json, "metadata"), "total_size", size);
    cJSON *map = cJSON_AddObjectToObject(json, "weight_map");
    for (const shard *part = s->shards; part < s->shards + s->count; part++)
        for (size_t i = 0; built && i < ckpt_value_count(part->tensors); i++)
            built = cJSON_AddStringToObject(map, ckpt_value_key(part->tensors, i)->text.data,
                                            part->path + (s->name - s->to.path));
    char *text = built ? cJSON_Print(json) : NULL;
    cJSON_Delete(json);
    return text;
}

static ckpt_status write_index(set *s)
{
    CKPT_TRY(open_draft(s, s->index_path));
    ckpt_draft *draft = &s->drafts[s->count];
    char *text = print_index(s);
    ckpt_output *output = text ? ckpt_output_new(draft->fd) : NULL;
    int failure = ENOMEM;
    if (output) {
        ckpt_output_write(output, text, strlen(text));
        ckpt_output_write(output, "\n", 1);
        failure = ckpt_output_finish(output);
    }
    cJSON_free(text);
    return failure ? CKPT_FAIL_ERRNO(s->err, s->index_path, "write it", failure)
                   : ckpt_draft_sync(draft, s->err);
}

/* Indexes go first, so that no mix of old and new shards can pass for a checkpoint. A single file
 * that is written again stays until its replacement takes its name. */
static ckpt_status remove_superseded(const set *s)
{
    for (int indexes = 1; indexes >= 0; indexes--)
        for (size_t i = 0; i < ckpt_value_count(s->superseded); i++) {
            const char *name = ckpt_value_item(s->superseded, i)->text.data;
            if (ckpt_name_ends(name, CKPT_INDEX_SUFFIX) == indexes &&
                (s->index_path || strcmp(name, s->name) != 0) &&
                unlinkat(s->drafts[0].folder, name, 0) != 0 && errno != ENOENT)
                return CKPT_FAIL_ERRNO(s->err, s->to.path, "replace it", errno);
        }
    return CKPT_OK;
}

/* Nothing has a name until everything is on the disk, and the index gets its name last. */
static ckpt_status publish(const set *s)
{
    CKPT_TRY(remove_superseded(s));
    for (size_t i = 0; i < s->opened; i++) {
        ckpt_status status = ckpt_draft_publish(&s->drafts[i], s->err);
        while (status != CKPT_OK && i-- > 0)
            unlinkat(s->drafts[i].folder, s->drafts[i].name, 0);
        CKPT_TRY(status);
    }
    return CKPT_OK;
}

static ckpt_status write_set(set *s)
{
    ckpt_doc *doc = s->doc;
    ckpt_value *root = doc->root, *losses = doc->info.losses;
    s->watcher = doc->watcher;
    if (s->watcher.report)
        doc->watcher = (ckpt_watcher){report_whole_set, s};
    ckpt_status status = write_shards(s);
    doc->watcher = s->watcher;
    doc->root = root;
    doc->info.losses = losses;
    CKPT_TRY(status);
    if (s->index_path)
        CKPT_TRY(write_index(s));
    return s->to.dry_run ? CKPT_OK : publish(s);
}

ckpt_status ckpt_shards_write(const char **written, ckpt_doc *doc, ckpt_format format,
                              const ckpt_sharding *sharding, const ckpt_destination *to,
                              ckpt_error *err)
{
    set s = {.doc = doc, .err = err, .format = format, .to = *to};
    s.to.path = sharding->path;
    s.to.back_up = false;
    CKPT_TRY(fill_shards(&s, sharding->max_size));
    CKPT_TRY(name_files(&s, strcmp(to->path, sharding->path) != 0));
    CKPT_TRY(find_superseded(&s));
    *written = s.index_path ? s.index_path : s.to.path;
    ckpt_status status = write_set(&s);
    for (size_t i = 0; i < s.opened; i++)
        ckpt_draft_close(&s.drafts[i]);
    return status;
}
