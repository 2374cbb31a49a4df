/* Weights split over safetensors or PyTorch files, with a JSON index from each name to its file. */
#include <stdlib.h>
#include <string.h>

#include "formats/folders/members.h"
#include "util/text.h"

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    const char *folder, *index_name;
    const ckpt_value *weight_map;
    ckpt_table homes; /* a tensor's name -> its file's name, until the tensor is found */
    ckpt_table files; /* the set of `shards` */
    ckpt_value *shards;
} shard_set;

static bool index_matches(const ckpt_head *head)
{
    char text[sizeof head->bytes + 1] = {0};
    memcpy(text, head->bytes, head->size);
    return text[strspn(text, "\xef\xbb\xbf \t\r\n")] == '{' &&
           (strstr(text, "\"weight_map\"") ||
            (strstr(text, "\"metadata\"") && strstr(text, "\"total_size\"")));
}

/* transformers takes a single model.safetensors before any index. */
static bool sharded_matches(const char *folder)
{
    return ckpt_folder_has_match(folder, "@(" CKPT_INDEX_NAMES "|" CKPT_SHARD_NAMES ")") &&
           !ckpt_folder_has(folder, CKPT_MODEL_FILE) &&
           !(ckpt_folder_has(folder, "pytorch_model.bin") &&
             !ckpt_folder_has_match(folder, CKPT_SHARD_NAMES));
}

static int by_name(const void *left, const void *right)
{
    return strverscmp((*(ckpt_value *const *)left)->text.data,
                      (*(ckpt_value *const *)right)->text.data);
}

static ckpt_status read_index(shard_set *set, const ckpt_source *index)
{
    ckpt_doc *doc = set->doc;

    ckpt_value *json;
    CKPT_TRY(ckpt_json_read(&json, doc, index, set->err));
    set->index_name = basename(index->path);
    set->folder = ckpt_folder_of(&doc->arena, index->path);
    set->weight_map = ckpt_value_get(json, "weight_map");
    set->shards = ckpt_list_new(doc);
    set->homes.arena = set->files.arena = &doc->arena;
    if (!ckpt_value_key(set->weight_map, 0))
        return CKPT_FAIL(set->err, CKPT_DAMAGED, index->path, "its weight_map lists no tensors");
    ckpt_table_reserve(&set->homes, ckpt_value_count(set->weight_map));
    for (size_t i = 0; i < ckpt_value_count(set->weight_map); i++) {
        const ckpt_value *name = ckpt_value_key(set->weight_map, i);
        ckpt_value *file = ckpt_value_item(set->weight_map, i);
        if (file->kind != CKPT_STRING || strlen(file->text.data) != file->text.size)
            return CKPT_FAIL(set->err, CKPT_DAMAGED, index->path, "it names no file for %s",
                             name->text.data);
        void **home = ckpt_table_at(&set->homes, name->text.data, name->text.size);
        void **known = ckpt_table_at(&set->files, file->text.data, file->text.size);
        if (!home || !known || (!*known && !ckpt_value_append(doc, set->shards, file)))
            return ckpt_doc_exhausted(doc, set->err);
        *home = *known = file;
    }
    qsort((void *)set->shards->items.slots, set->shards->items.used, sizeof(ckpt_value *), by_name);
    return ckpt_doc_check_whole(doc, set->err);
}

static bool has_any_shard(const shard_set *set)
{
    for (size_t i = 0; i < ckpt_value_count(set->shards); i++)
        if (ckpt_folder_has(*set->folder ? set->folder : ".",
                            ckpt_value_item(set->shards, i)->text.data))
            return true;
    return false;
}

static ckpt_status read_shard(ckpt_value **out, shard_set *set, const char *file)
{
    ckpt_doc *doc = set->doc;
    const ckpt_source *source;
    ckpt_doc_info info;
    CKPT_TRY(ckpt_member_open(&source, doc, set->folder, file, set->err));
    CKPT_TRY(ckpt_read_member(out, &info, doc, source, set->err));
    if (!doc->info.metadata)
        doc->info.metadata = info.metadata;
    if (!ckpt_value_key(*out, 0))
        return CKPT_FAIL(set->err, CKPT_INCOMPLETE, doc->info.path, "%s holds no named tensors",
                         file);
    for (size_t i = 0; i < ckpt_value_count(*out); i++) {
        const ckpt_value *key = ckpt_value_key(*out, i);
        const char *name = ckpt_value_string(key);
        void **home = name ? ckpt_table_at(&set->homes, name, key->text.size) : NULL;
        if (!home || !ckpt_value_equals(*home, file))
            return CKPT_FAIL(set->err, CKPT_INCOMPLETE, doc->info.path,
                             "%s holds %s, which %s does not list there", file,
                             name ? name : "an entry", set->index_name);
        *home = NULL;
    }
    return CKPT_OK;
}

/* Whether the two are NAME-K-of-N.EXTENSION and differ at most in K. */
static bool are_siblings(const char *a, const char *b)
{
    const char *rest = strstr(a, "-of-"), *number = rest;
    while (number && number > a && number[-1] >= '0' && number[-1] <= '9')
        number--;
    size_t stem = (size_t)(number - a);
    return number != rest && strncmp(a, b, stem) == 0 &&
           strcmp(b + stem + strspn(b + stem, "0123456789"), rest) == 0;
}

static ckpt_status check_nothing_is_left(const shard_set *set)
{
    ckpt_doc *doc = set->doc;
    for (size_t i = 0; i < ckpt_value_count(set->weight_map); i++) {
        const ckpt_value *name = ckpt_value_key(set->weight_map, i);
        const ckpt_value *file = ckpt_table_find(&set->homes, name->text.data, name->text.size);
        if (file)
            return CKPT_FAIL(set->err, CKPT_INCOMPLETE, doc->info.path,
                             "%s lists %s in %s, which does not hold it", set->index_name,
                             name->text.data, file->text.data);
    }
    ckpt_folder folder;
    CKPT_TRY(ckpt_folder_list(&folder, &doc->arena, set->folder, set->err));
    for (size_t i = 0; i < folder.count; i++) {
        const char *name = folder.entries[i].name;
        if (are_siblings(ckpt_value_item(set->shards, 0)->text.data, name) &&
            !ckpt_table_find(&set->files, name, strlen(name)))
            return CKPT_FAIL(set->err, CKPT_INCOMPLETE, doc->info.path,
                             "%s lists nothing in the shard %s", set->index_name, name);
    }
    return CKPT_OK;
}

static ckpt_status add_shards(ckpt_value *files, shard_set *set)
{
    for (size_t i = 0; i < ckpt_value_count(set->shards); i++) {
        ckpt_value *name = ckpt_value_item(set->shards, i), *shard;
        CKPT_TRY(read_shard(&shard, set, name->text.data));
        ckpt_map_add(set->doc, files, name, shard);
    }
    return check_nothing_is_left(set);
}

ckpt_status ckpt_shards_add(ckpt_value *files, ckpt_doc *doc, const ckpt_source *index,
                            bool optional, ckpt_error *err)
{
    shard_set set = {.doc = doc, .err = err};
    CKPT_TRY(read_index(&set, index));
    return optional && !has_any_shard(&set) ? CKPT_OK : add_shards(files, &set);
}

ckpt_status ckpt_index_is_missing(const ckpt_doc *doc, const char *shard, ckpt_error *err)
{
    if (ckpt_name_matches(shard, "shard-+([0-9])-model-*"))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "%s holds one rank's pieces of the tensors, and nothing describes the "
                         "whole; join them with PyTorch's consolidate_safetensors_files",
                         shard);
    return CKPT_FAIL(err, CKPT_INCOMPLETE, doc->info.path, "no index lists the shard %s", shard);
}

/* In the order of transformers: safetensors first, and a variant such as fp16 only on request. */
static int preference(const char *name)
{
    return 2 * ckpt_name_ends(name, CKPT_INDEX_SUFFIX) + (strstr(name, ".safetensors.") != NULL);
}

/* Downloads often fetch every index and one kind of shard, so an index without any comes last.
 * Leaves `out->shards` NULL if two sets have an equal claim. */
static ckpt_status choose_index(shard_set *out, ckpt_doc *doc, ckpt_error *err)
{
    enum { HAS_SHARDS = 4 };
    ckpt_folder folder;
    CKPT_TRY(ckpt_folder_list(&folder, &doc->arena, doc->info.path, err));
    const char *shard = "";
    bool tied = false;
    int best = -1;
    for (size_t i = 0; i < folder.count; i++) {
        const char *name = folder.entries[i].name;
        if (!*shard && ckpt_name_matches(name, CKPT_SHARD_NAMES))
            shard = name;
        if (!ckpt_name_matches(name, CKPT_INDEX_NAMES))
            continue;
        const ckpt_source *index;
        shard_set set = {.doc = doc, .err = err};
        CKPT_TRY(ckpt_member_open(&index, doc, doc->info.path, name, err));
        CKPT_TRY(read_index(&set, index));
        int rank = preference(name) + HAS_SHARDS * has_any_shard(&set);
        if (rank > best)
            *out = set;
        tied = rank == best || (tied && rank < best);
        best = rank > best ? rank : best;
    }
    if (best < 0)
        return ckpt_index_is_missing(doc, shard, err);
    if (tied && best >= HAS_SHARDS)
        out->shards = NULL;
    return CKPT_OK;
}

/* Neither is a weight, but checking needs the first, and must see what the second calls. */
static ckpt_status read_settings(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_value *unused;
    CKPT_TRY(ckpt_json_load(&doc->model_config, doc, "config.json", err));
    return ckpt_folder_has(doc->info.path, "training_args.bin")
               ? ckpt_member_load(&unused, doc, "training_args.bin", err)
               : CKPT_OK;
}

static ckpt_status sharded_read(ckpt_doc *doc, ckpt_error *err)
{
    shard_set set = {.doc = doc, .err = err};
    bool by_folder = ckpt_doc_is_folder(doc);
    CKPT_TRY(by_folder ? choose_index(&set, doc, err) : read_index(&set, doc->source));
    if (!set.shards) {
        doc->info.format = CKPT_FORMAT_FILES;
        return ckpt_format_files.read(doc, err);
    }
    ckpt_value *files = ckpt_map_new(doc);
    CKPT_TRY(add_shards(files, &set));
    doc->root = ckpt_map_new(doc);
    for (size_t i = 0; doc->root && i < ckpt_value_count(files); i++) {
        const ckpt_value *shard = ckpt_value_item(files, i);
        ckpt_value_extend(doc, doc->root, shard->items.slots, shard->items.used);
    }
    return by_folder ? read_settings(doc, err) : CKPT_OK;
}

/* Another set of shards is left to its own index. */
static bool sharded_reads(const char *folder, const ckpt_folder_entry *entry)
{
    if (!ckpt_name_matches(entry->name, CKPT_INDEX_NAMES))
        return ckpt_name_matches(entry->name, "@(training_args.bin|" CKPT_SHARD_NAMES ")");
    ckpt_doc *doc = ckpt_doc_new();
    ckpt_error ignored;
    const ckpt_source *index;
    shard_set chosen = {0}, own = {.doc = doc, .err = &ignored};
    if (doc)
        doc->info.path = folder;
    bool other = doc && choose_index(&chosen, doc, &ignored) == CKPT_OK && chosen.shards &&
                 strcmp(chosen.index_name, entry->name) != 0 &&
                 ckpt_doc_open_file(&index, doc, entry->path, &ignored) == CKPT_OK &&
                 read_index(&own, index) == CKPT_OK && has_any_shard(&own);
    ckpt_doc_close(doc);
    return !other;
}

static bool agrees_with_shard(const shard_set *set, const char *file, const ckpt_value *content)
{
    size_t listed = 0, found = 0;
    for (size_t i = 0; i < ckpt_value_count(set->weight_map); i++)
        listed += ckpt_value_equals(ckpt_value_item(set->weight_map, i), file);
    for (size_t i = 0; ckpt_value_key(content, i); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(content, i));
        found += name && ckpt_value_equals(ckpt_table_find(&set->homes, name, strlen(name)), file);
    }
    return listed == 0 || (found == listed && found == ckpt_value_count(content));
}

const char *ckpt_index_at_odds(ckpt_doc *doc)
{
    const char *file = basename(doc->info.path),
               *home = ckpt_folder_of(&doc->arena, doc->info.path);
    ckpt_doc *scratch = ckpt_doc_new();
    ckpt_folder folder = {0};
    ckpt_error ignored;
    if (!scratch || !home || ckpt_folder_list(&folder, &doc->arena, home, &ignored) != CKPT_OK)
        folder.count = 0;
    const char *at_odds = NULL;
    for (size_t i = 0; i < folder.count && !at_odds; i++) {
        const ckpt_folder_entry *entry = &folder.entries[i];
        const ckpt_source *index;
        shard_set set = {.doc = scratch, .err = &ignored};
        if (ckpt_name_matches(entry->name, CKPT_INDEX_NAMES) &&
            ckpt_doc_open_file(&index, scratch, entry->path, &ignored) == CKPT_OK &&
            read_index(&set, index) == CKPT_OK && !agrees_with_shard(&set, file, doc->root))
            at_odds = entry->name;
    }
    ckpt_doc_close(scratch);
    return at_odds;
}

/* Shards are opened by their folder or by their index. */
const ckpt_format_type ckpt_format_sharded = {
    .id = CKPT_FORMAT_SHARDED,
    .name = "sharded",
    .title = "shards with an index",
    .matches = index_matches,
    .matches_folder = sharded_matches,
    .read = sharded_read,
    .reads = sharded_reads,
    .marks_checkpoint = index_matches,
};
