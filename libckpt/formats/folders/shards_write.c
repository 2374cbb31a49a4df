/* Writing a state dict as shards with an index, named and filled as Hugging Face does. */
#include <cjson/cJSON.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "formats/folders/shards.h"
#include "io/folder.h"
#include "scan/verify.h"
#include "scan/workload.h"
#include "util/error.h"
#include "util/mishap.h"
#include "util/text.h"

enum { MAX_SHARDS = 99999 };
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

typedef struct {
    ckpt_value *tensors;
    uint64_t size;
    const char *path;
    const char *interim; /* where it goes first if a path of the set is taken; else NULL */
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
    ckpt_draft guard;     /* never written: it keeps other writers of this name away */
    ckpt_draft *drafts; /* of the shards, then of an index of their interim names, then the index */
    size_t opened;
    ckpt_value *superseded; /* a list of names */
    ckpt_table kept;        /* the names that the new checkpoint has now */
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
    const char *path = s->to.path;
    s->name = basename(path);
    s->extension = strrchr(path, '.');
    if (needs_index || s->count > 1)
        s->index_path = ckpt_arena_print(arena, "%s" CKPT_INDEX_SUFFIX, path);
    for (size_t i = 0; i < s->count; i++)
        s->shards[i].path = s->index_path ? ckpt_arena_print(arena, "%.*s-%05zu-of-%05zu%s",
                                                             (int)(s->extension - path), path,
                                                             i + 1, s->count, s->extension)
                                          : path;
    s->drafts = ckpt_arena_alloc(arena, s->count + 2, sizeof *s->drafts);
    return ckpt_doc_check_whole(s->doc, s->err);
}

/* Whether a file belongs to an earlier checkpoint of this name, whole or in any number of shards.
 */
static bool is_namesake(const set *s, const char *name)
{
    char pattern[160];
    snprintf(pattern, sizeof pattern,
             "@(%s?(" CKPT_INDEX_SUFFIX ")|-" FIVE_DIGITS "-of-" FIVE_DIGITS "?(" CKPT_INTERIM_MARK
             "*([0-9]))%s)",
             s->extension, s->extension);
    size_t stem = (size_t)(s->extension - s->name);
    return strncmp(name, s->name, stem) == 0 && ckpt_name_matches(name + stem, pattern);
}

/* A loader would prefer a stale single file to our index, so the earlier checkpoint goes whole. */
static ckpt_status find_superseded(set *s)
{
    ckpt_doc *doc = s->doc;
    ckpt_folder folder;
    const char *path = ckpt_folder_of(&doc->arena, s->to.path);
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

static const char *name_in(const set *s, const char *path)
{
    return path + (s->name - s->to.path);
}

static const char *first_path(const shard *part)
{
    return part->interim ? part->interim : part->path;
}

static bool meets_a_taken_name(const set *s, const ckpt_table *taken)
{
    for (const shard *part = s->shards; part < s->shards + s->count; part++) {
        const char *name = name_in(s, first_path(part));
        if (ckpt_table_find(taken, name, strlen(name)))
            return true;
    }
    return false;
}

/* No shard of the earlier checkpoint may be replaced while its index still lists it. Readers tell
 * sets apart by the ends of their names, so all shards get the same mark. */
static ckpt_status choose_interim_paths(set *s)
{
    ckpt_arena *arena = &s->doc->arena;
    ckpt_table taken = {.arena = arena};
    ckpt_table_add_keys(&taken, s->superseded);
    for (unsigned number = 1; s->index_path && !arena->failed && meets_a_taken_name(s, &taken);
         number++)
        for (shard *part = s->shards; part < s->shards + s->count; part++)
            part->interim = ckpt_arena_print(arena, "%.*s" CKPT_INTERIM_MARK "%u%s",
                                             (int)(strlen(part->path) - strlen(s->extension)),
                                             part->path, number, s->extension);
    return ckpt_doc_check_whole(s->doc, s->err);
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
        CKPT_TRY(open_draft(s, first_path(&s->shards[i])));
        CKPT_TRY(ckpt_doc_write_draft(&s->drafts[i], s->doc, s->format, s->err));
        s->doc->info.losses = NULL;
    }
    return CKPT_OK;
}

static char *print_index(const set *s, bool interim)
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
                                            name_in(s, interim ? first_path(part) : part->path));
    char *text = built ? cJSON_Print(json) : NULL;
    cJSON_Delete(json);
    return text;
}

static ckpt_status write_index(set *s, bool interim)
{
    CKPT_TRY(open_draft(s, s->index_path));
    ckpt_draft *draft = &s->drafts[s->opened - 1];
    char *text = print_index(s, interim);
    ckpt_output *output = text ? ckpt_output_new(draft->fd, s->index_path, "write it") : NULL;
    if (output) {
        ckpt_output_write(output, text, strlen(text));
        ckpt_output_write(output, "\n", 1);
    }
    cJSON_free(text);
    CKPT_TRY(output ? ckpt_output_finish(output, CKPT_OK, s->err)
                    : CKPT_FAIL_MEMORY(s->err, s->index_path));
    return ckpt_draft_sync(draft, s->err);
}

static bool is_in_new_set(const set *s, const char *name)
{
    return ckpt_table_find(&s->kept, name, strlen(name)) != NULL;
}

/* A loader prefers a single file, and else needs the index, so those go before their shards. */
static ckpt_status remove_superseded(const set *s, bool final_names)
{
    for (int heads = 1; heads >= 0; heads--)
        for (size_t i = 0; i < ckpt_value_count(s->superseded); i++) {
            const char *name = ckpt_value_item(s->superseded, i)->text.data;
            bool head = strcmp(name, s->name) == 0 || ckpt_name_ends(name, CKPT_INDEX_SUFFIX);
            bool reused = head ? ckpt_name_ends(name, CKPT_INDEX_SUFFIX) == (s->index_path != NULL)
                               : final_names && is_in_new_set(s, name);
            if (head == heads && !reused && unlinkat(s->guard.folder, name, 0) != 0 &&
                errno != ENOENT)
                return CKPT_FAIL_ERRNO(
                    s->err, s->to.path,
                    "remove the earlier checkpoint, though the new one was written", errno);
        }
    return CKPT_OK;
}

/* Nothing has a name until everything is on the disk. The last of these drafts, the index or the
 * only file, makes the new checkpoint the one that loads. */
static ckpt_status commit(const set *s)
{
    size_t count = s->count + (s->index_path != NULL);
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; i < count && status == CKPT_OK; i++)
        status = ckpt_draft_publish(&s->drafts[i], s->err);
    for (size_t i = 0; i < count && !s->drafts[count - 1].published; i++)
        if (s->drafts[i].published)
            unlinkat(s->guard.folder, s->drafts[i].name, 0);
    return status;
}

/* Where this falls short, as it does without hard links, the interim names serve as well. */
static bool take_final_names(const set *s)
{
    for (size_t i = 0; i < s->count; i++)
        if (!ckpt_draft_alias(&s->drafts[i], name_in(s, s->shards[i].path)))
            return false;
    ckpt_draft *index = &s->drafts[s->count + 1];
    ckpt_error ignored;
    /* Until the index is durable, a power cut could bring back the one that lists them. */
    if (fsync(s->guard.folder) == 0 && ckpt_draft_publish(index, &ignored) == CKPT_OK)
        for (size_t i = 0; i < s->count; i++)
            unlinkat(s->guard.folder, s->drafts[i].name, 0);
    return index->published;
}

static ckpt_status publish(set *s)
{
    for (shard *part = s->shards; part < s->shards + s->count; part++) {
        void **slot =
            ckpt_table_at(&s->kept, name_in(s, part->path), strlen(name_in(s, part->path)));
        if (!slot)
            return ckpt_doc_exhausted(s->doc, s->err);
        *slot = part;
    }
    ckpt_draft_sweep(&s->guard, (size_t)(s->extension - s->name));
    CKPT_TRY(commit(s));
    return remove_superseded(s, !s->shards->interim || take_final_names(s));
}

static ckpt_status write_set(set *s)
{
    if (!s->to.dry_run)
        CKPT_TRY(ckpt_draft_exclude_others(&s->guard, s->err));
    ckpt_mishap_watch watch;
    ckpt_mishaps_begin(&watch);
    CKPT_TRY(ckpt_mishaps_end(&watch, find_superseded(s), s->err));
    CKPT_TRY(choose_interim_paths(s));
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
    if (s->shards->interim)
        CKPT_TRY(write_index(s, true));
    if (s->index_path)
        CKPT_TRY(write_index(s, false));
    return s->to.dry_run ? CKPT_OK : publish(s);
}

ckpt_status ckpt_shards_write(const char **written, ckpt_doc *doc, ckpt_format format,
                              const ckpt_sharding *sharding, const ckpt_destination *to,
                              ckpt_error *err)
{
    set s = {.doc = doc, .err = err, .format = format, .to = *to, .kept = {&doc->arena}};
    s.to.path = sharding->path;
    s.to.back_up = false;
    CKPT_TRY(ckpt_workload_check_writing(doc, ckpt_format_of(format)->keeps_sharing, err));
    ckpt_doc_doubt(doc);
    CKPT_TRY(fill_shards(&s, sharding->max_size));
    CKPT_TRY(name_files(&s, strcmp(to->path, sharding->path) != 0));
    *written = s.index_path ? s.index_path : s.to.path;
    ckpt_destination whole = {.path = s.to.path, .replace = true, .dry_run = true};
    ckpt_status status = ckpt_draft_open(&s.guard, &whole, err);
    if (status == CKPT_OK)
        status = write_set(&s);
    for (size_t i = 0; i < s.opened; i++)
        ckpt_draft_close(&s.drafts[i]);
    ckpt_draft_close(&s.guard);
    return status;
}
