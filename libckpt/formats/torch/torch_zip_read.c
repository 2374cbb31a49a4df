/* torch.save's ZIP, and TorchScript's: one folder with data.pkl and a record for each storage. */
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "formats/formats.h"
#include "formats/pickle/pickle.h"
#include "formats/pt2/pt2.h"
#include "formats/torch/torch.h"
#include "util/text.h"

/* PyTorch lists records through a buffer of 512 bytes, and its top folder is a file's name. */
enum { MAX_ALIGNMENT = 32768, MAX_PREFIX = 480, SETTING_SIZE = 16 };

typedef struct {
    ckpt_doc *doc;
    const char *folder; /* of the pickle's storages */
    ckpt_value **known; /* for each record, what its id was last resolved to */
} pickle_place;

static bool torch_zip_matches(const ckpt_head *head)
{
    uint64_t signature = ckpt_load_le(head->bytes, 4);
    return signature == CKPT_ZIP_LOCAL || signature == CKPT_ZIP_END || signature == CKPT_ZIP_END64;
}

static ckpt_extent *find_any(const ckpt_torch_archive *archive, const char *folder,
                             const char *name)
{
    char full[8192];
    if (strlen(archive->prefix) + strlen(folder) + strlen(name) >= sizeof full)
        return NULL;
    const char *end = stpcpy(stpcpy(stpcpy(full, archive->prefix), folder), name);
    return ckpt_table_find(&archive->zip.by_name, full, (size_t)(end - full));
}

ckpt_extent *ckpt_archive_find(const ckpt_torch_archive *archive, const char *folder,
                               const char *name)
{
    ckpt_extent *record = find_any(archive, folder, name);
    return record && !record->dropped ? record : NULL;
}

bool ckpt_archive_is_tidy(const ckpt_torch_archive *archive)
{
    return !archive->zip.scattered && *archive->prefix && !strchr(archive->prefix, '/')[1];
}

ckpt_extent *ckpt_archive_version(const ckpt_torch_archive *archive)
{
    ckpt_extent *newer = ckpt_archive_find(archive, ".data/", "version");
    return newer ? newer : ckpt_archive_find(archive, "", "version");
}

static ckpt_status explain_other_zip(const ckpt_doc *doc, ckpt_error *err)
{
    const ckpt_zip *zip = &doc->archive->zip;
    const char *path = doc->info.path;
    for (size_t i = 0; i < zip->count; i++) {
        const char *name = zip->records[i].record;
        if (ckpt_name_ends(name, "/extern_modules"))
            return CKPT_FAIL(err, CKPT_UNSUPPORTED, path,
                             "this is a torch.package archive, which ckpt does not "
                             "read; save a state dict with torch.save");
    }
    bool ours = zip->count > 0;
    for (size_t i = 0; i < zip->count; i++)
        ours &= ckpt_name_ends(zip->records[i].record, "version") ||
                ckpt_name_ends(zip->records[i].record, "/serialization_id") ||
                ckpt_name_ends(zip->records[i].record, "/byteorder");
    if (ours)
        return CKPT_FAIL(err, CKPT_DAMAGED, path,
                         "it has no data.pkl, as when torch.save fails while pickling");
    return CKPT_FAIL(
        err, CKPT_FOREIGN, path,
        "this is a ZIP archive of other files; unpack it, and name a checkpoint in it");
}

/* PyTorch takes the first record's folder. A file zipped again by hand may have none, or several.
 */
static ckpt_status find_prefix(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_torch_archive *archive = doc->archive;
    size_t candidates = 0;
    for (size_t i = 0; i < archive->zip.count; i++) {
        const char *name = archive->zip.records[i].record, *slash = strrchr(name, '/');
        size_t size = slash ? (size_t)(slash + 1 - name) : 0;
        if (strcmp(name + size, "data.pkl") != 0)
            continue;
        if (!(archive->prefix = ckpt_arena_copy(&doc->arena, name, size)))
            return ckpt_doc_exhausted(doc, err);
        if (slash == strchr(name, '/') && strncmp(archive->zip.records[0].record, name, size) == 0)
            return CKPT_OK;
        candidates++;
    }
    return candidates == 1 ? CKPT_OK : explain_other_zip(doc, err);
}

/* A record of a few characters; empty if absent. `out` has room for SETTING_SIZE. */
static ckpt_status read_setting(char *out, ckpt_doc *doc, const char *name, ckpt_error *err)
{
    ckpt_extent *record = ckpt_archive_find(doc->archive, "", name);
    memset(out, 0, SETTING_SIZE);
    if (!record)
        return CKPT_OK;
    CKPT_TRY(ckpt_reader_read(out, &doc->reader, record, 0,
                              ckpt_min(SETTING_SIZE - 1, record->size), err));
    if (!*out || strlen(out) != record->size)
        ckpt_doc_note_flaw(doc, "its record %s is garbled", record->record);
    return ckpt_reader_verify(&doc->reader, record, err);
}

static ckpt_status read_settings(ckpt_doc *doc, ckpt_error *err)
{
    char text[SETTING_SIZE], *end;
    CKPT_TRY(read_setting(text, doc, "byteorder", err));
    doc->archive->big_endian = strcmp(text, "big") == 0;
    if (!doc->archive->big_endian && *text && strcmp(text, "little") != 0)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "its byte order is '%s'", text);
    CKPT_TRY(read_setting(text, doc, ".storage_alignment", err));
    unsigned long alignment = strtoul(text, &end, 10);
    if (end[strspn(end, " \r\n")])
        ckpt_doc_note_flaw(doc, "its alignment is '%s'", text);
    doc->archive->alignment = alignment <= MAX_ALIGNMENT ? alignment : 0;
    return CKPT_OK;
}

static ckpt_status resolve_lost(ckpt_value **out, ckpt_doc *doc, const ckpt_storage_id *id,
                                ckpt_error *err)
{
    ckpt_value *unshared = NULL;
    CKPT_TRY(ckpt_storage_id_resolve(out, doc, id, &unshared,
                                     ckpt_extent_new(&doc->arena, doc->source, 0, 0), err));
    if (id->size > 0)
        ckpt_storage_lose((*out)->tensor->storage);
    return CKPT_OK;
}

static ckpt_status resolve(ckpt_value **out, void *context, ckpt_value *id, ckpt_error *err)
{
    const pickle_place *place = context;
    ckpt_doc *doc = place->doc;
    ckpt_storage_id storage;
    CKPT_TRY(ckpt_storage_id_read(&storage, doc, id, 5, err));
    ckpt_extent *record = find_any(doc->archive, place->folder, storage.key->text.data);
    if (record && record->unbounded)
        CKPT_TRY(ckpt_zip_bound(record, storage.size, doc->archive->zip.has_checksums, err));
    if (doc->salvaging && (!record || record->unbounded || record->size < storage.size)) {
        if (record)
            record->dropped = true;
        return resolve_lost(out, doc, &storage, err);
    }
    if (!record)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "record %s%s%s is missing",
                         doc->archive->prefix, place->folder, storage.key->text.data);
    if (record->size < storage.size)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                         "record %s has %" PRIu64 " bytes of the %" PRIu64 " that its tensors need",
                         record->record, record->size, storage.size);
    /* torch.save itself can leave part of an element, for which there is a rule. */
    if (record->size - storage.size >= ckpt_dtype_size(storage.class->dtype))
        ckpt_doc_note_flaw(doc, "record %s is longer than its storage, which torch 2.13 refuses",
                           record->record);
    size_t index = (size_t)(record - doc->archive->zip.records);
    CKPT_TRY(ckpt_storage_id_resolve(out, doc, &storage, &place->known[index], record, err));
    ckpt_storage *made = doc->archive->storages[index] = (*out)->tensor->storage;
    made->record = record;
    made->big_endian = doc->archive->big_endian;
    doc->info.deflated |= record->deflated;
    return CKPT_OK;
}

static ckpt_status read_pickle(ckpt_value **out, ckpt_doc *doc, ckpt_extent *record,
                               const char *folder, ckpt_error *err)
{
    ckpt_cursor cursor;
    size_t known_size = doc->archive->zip.count * sizeof(ckpt_value *);
    pickle_place place = {doc, folder, (ckpt_value **)ckpt_arena_alloc(&doc->arena, known_size, 1)};
    ckpt_doc_charge(doc, record->size); /* opcodes take time, even those that build nothing */
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    ckpt_cursor_start(&cursor, &doc->reader, record, record->record, err);
    ckpt_status status = ckpt_unpickle(out, doc, &cursor, &(ckpt_resolver){resolve, &place});
    ckpt_arena_abandon((void *)place.known, known_size);
    /* A wrong checksum explains a failure better than the parser can. */
    CKPT_TRY(ckpt_reader_verify(&doc->reader, record, err));
    return status;
}

static ckpt_status read_losses(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_extent *record = ckpt_archive_find(doc->archive, "", CKPT_LOSSES_RECORD);
    char *text = record ? ckpt_arena_alloc(&doc->arena, record->size + 1, 1) : NULL;
    if (!text)
        return ckpt_doc_check_whole(doc, err);
    CKPT_TRY(ckpt_reader_read(text, &doc->reader, record, 0, record->size, err));
    ckpt_losses_parse(doc, text);
    return CKPT_OK;
}

/* What archivers add on their own is no loss. */
static void note_stray_records(ckpt_doc *doc)
{
    const ckpt_torch_archive *archive = doc->archive;
    for (size_t i = 0; i < archive->zip.count; i++) {
        const char *name = archive->zip.records[i].record;
        if (!ckpt_name_starts(name, archive->prefix) && !ckpt_name_starts(name, "__MACOSX/") &&
            !ckpt_name_ends(name, ".DS_Store"))
            ckpt_doc_add_leftover(
                doc,
                ckpt_arena_print(
                    &doc->arena,
                    "record %s, outside the checkpoint's folder, where PyTorch refuses it", name));
    }
}

static bool has_capitals(const char *name)
{
    while (*name && (*name < 'A' || *name > 'Z'))
        name++;
    return *name != '\0';
}

/* Whether PyTorch looks for a record of this name, or a rewrite may add one. */
static bool is_reserved(const char *name)
{
    const char *key = ckpt_name_starts(name, "data/") ? name + strlen("data/") : "";
    return (*key && key[strspn(key, "0123456789")] == '\0') ||
           ckpt_name_among(name,
                           CKPT_NAMES("constants.pkl", "byteorder", "version", ".data/version",
                                      ".storage_alignment", ".format_version", CKPT_LOSSES_RECORD));
}

/* PyTorch finds records whatever their case, so it could read another than we did. */
static ckpt_status check_case(ckpt_doc *doc, ckpt_error *err)
{
    const ckpt_torch_archive *archive = doc->archive;
    ckpt_table folded = {.arena = &doc->arena};
    size_t prefix_size = strlen(archive->prefix);
    for (size_t i = 0; i < archive->zip.count; i++) {
        const char *name = archive->zip.records[i].record;
        if (strncmp(name, archive->prefix, prefix_size) == 0
                ? !has_capitals(name + prefix_size)
                : strncasecmp(name, archive->prefix, prefix_size) != 0)
            continue;
        char *lower = ckpt_arena_copy(&doc->arena, name + prefix_size, strlen(name + prefix_size));
        for (char *at = lower; at && *at; at++)
            *at = (char)(*at >= 'A' && *at <= 'Z' ? *at | 0x20 : *at);
        void **seen = lower ? ckpt_table_at(&folded, lower, strlen(lower)) : NULL;
        if (!seen)
            return ckpt_doc_exhausted(doc, err);
        if (*seen || find_any(archive, "", lower) || is_reserved(lower))
            return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                             "record %s differs only in case from another name, so PyTorch may "
                             "read something other than it seems to; do not load it",
                             name);
        *seen = lower;
    }
    return CKPT_OK;
}

ckpt_status ckpt_archive_read(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_torch_archive *archive = doc->archive;
    doc->info.has_checksums = archive->zip.has_checksums;
    if (!(archive->storages = (ckpt_storage **)ckpt_arena_alloc(&doc->arena, archive->zip.count,
                                                                sizeof(ckpt_storage *))))
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(find_prefix(doc, err));
    if (strlen(archive->prefix) > MAX_PREFIX)
        ckpt_doc_note_flaw(doc, "the name of its top folder is too long for PyTorch");
    CKPT_TRY(check_case(doc, err));
    CKPT_TRY(read_settings(doc, err));
    CKPT_TRY(read_losses(doc, err));
    note_stray_records(doc);

    ckpt_extent *constants = ckpt_archive_find(archive, "", "constants.pkl");
    if (constants) {
        doc->info.format = CKPT_FORMAT_TORCHSCRIPT;
        CKPT_TRY(read_pickle(&doc->info.constants, doc, constants, "constants/", err));
    }
    CKPT_TRY(read_pickle(&doc->root, doc, find_any(archive, "", "data.pkl"), "data/", err));
    if (archive->walked && !constants && doc->root->recipe &&
        ckpt_name_starts(ckpt_value_class(doc->root), "__torch__."))
        return CKPT_FAIL(err, CKPT_TRUNCATED, doc->info.path, "its TorchScript code is missing");

    for (size_t i = 0; i < archive->zip.count; i++)
        ckpt_doc_add_record(doc, &archive->zip.records[i]);
    return CKPT_OK;
}

static ckpt_status torch_zip_read(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_torch_archive *archive = doc->archive = ckpt_arena_alloc(&doc->arena, 1, sizeof *archive);
    if (!archive)
        return ckpt_doc_exhausted(doc, err);
    /* Once anything is wrong the directory is suspect too, while each record vouches for itself. */
    archive->walked = doc->salvaging;
    CKPT_TRY(archive->walked
                 ? ckpt_zip_walk(&archive->zip, &doc->arena, doc->source, err)
                 : ckpt_zip_read(&archive->zip, &doc->arena, &doc->reader, doc->source, err));
    if (ckpt_pt2_matches(&archive->zip))
        return ckpt_pt2_read(doc, &archive->zip, err);
    CKPT_TRY(ckpt_archive_read(doc, err));
    uint32_t start;
    CKPT_TRY(ckpt_source_read(&start, doc->source, 0, sizeof start, err));
    if (start != CKPT_ZIP_LOCAL && !archive->walked)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                         "it does not start with a record, so PyTorch takes it for no ZIP");
    return CKPT_OK;
}

static bool starts_with_pickle(const ckpt_head *head)
{
    return memmem(head->bytes, head->size, "/data.pkl", strlen("/data.pkl")) != NULL;
}

const ckpt_format_type ckpt_format_torch_zip = {
    .id = CKPT_FORMAT_TORCH_ZIP,
    .name = "torch-zip",
    .title = "PyTorch ZIP",
    .matches = torch_zip_matches,
    .read = torch_zip_read,
    .marks_checkpoint = starts_with_pickle,
    .checkpoint_endings = CKPT_NAMES(".pt", ".pth", ".ckpt", ".th", ".pt.tar", ".pth.tar"),
    .write = ckpt_torch_zip_write,
    .output_endings = CKPT_NAMES(".pt", ".pth", ".ckpt", ".bin", ".tar", ".th"),
    .root = CKPT_ROOT_TREE,
    .keeps_sharing = true,
    .records_losses = true,
    .shards = true,
};

/* Reading a ZIP finds out that it is this. */
const ckpt_format_type ckpt_format_torchscript = {
    .id = CKPT_FORMAT_TORCHSCRIPT,
    .name = "torchscript",
    .title = "TorchScript archive",
    .write = ckpt_torchscript_write,
    .root = CKPT_ROOT_TREE,
    .keeps_sharing = true,
    .records_losses = true,
};
