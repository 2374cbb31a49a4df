/* Whole files in the wrong wrapping. */
#include <stdlib.h>
#include <string.h>

#include "formats/torch/torch.h"
#include "rules/checker.h"
#include "scan/join.h"
#include "util/bytes.h"
#include "util/text.h"

static void repack(ckpt_checker *c, int severity, const char *problem)
{
    if (ckpt_found(c, CKPT_ISSUE(severity, CKPT_FIX_EXACT), CKPT_IN_FILE, "%s", problem))
        ckpt_plan_tell(c->plan, CKPT_IN_FILE, problem, "repacked", false);
}

static ckpt_status detect_packaging(ckpt_checker *c)
{
    const ckpt_doc *doc = c->doc;
    const ckpt_torch_archive *archive = doc->archive;
    if (doc->unwrapped)
        repack(c, CKPT_ERROR, "the checkpoint is packed inside another archive");
    else if (doc->info.format == CKPT_FORMAT_TORCH_UNPACKED)
        repack(c, CKPT_ERROR, "the archive was extracted to a folder");
    else if (archive && !archive->walked && !ckpt_archive_is_tidy(archive))
        repack(c, CKPT_ERROR, "it was zipped again, and its records are not all in one top folder");
    else if (doc->info.format == CKPT_FORMAT_PICKLE) /* pickle.load is its reader */
        repack(c, c->runtime.torch || c->runtime.framework ? CKPT_ERROR : CKPT_NOTE,
               "it is a plain pickle, which torch.load refuses");
    return CKPT_OK;
}

/* With `.format_version`, PyTorch may compute each storage's offset from the one before. */
static bool has_promised_layout(const ckpt_torch_archive *archive, ckpt_checker *c)
{
    const ckpt_extent *previous = NULL;
    uint64_t alignment = archive->alignment ? archive->alignment : 64, expected = 0;
    for (uint32_t i = 0; i < c->doc->storage_count; i++) {
        const ckpt_extent *record = c->doc->storages[i]->record;
        if (!record || record->size >= UINT32_MAX || record->offset >= UINT32_MAX)
            continue;
        if (previous && previous + 1 == record && record->offset != expected)
            return false;
        if (previous && record < previous)
            return false;
        uint64_t data = record->offset + CKPT_ZIP_LOCAL_SIZE + strlen(record->record) + 4;
        expected =
            (data + alignment - 1) / alignment * alignment + record->size + (record->size ? 16 : 0);
        previous = record;
    }
    return true;
}

static ckpt_status detect_mmap_layout(ckpt_checker *c)
{
    const ckpt_torch_archive *archive = c->doc->archive;
    if (!archive || archive->walked || c->doc->info.format != CKPT_FORMAT_TORCH_ZIP)
        return CKPT_OK;
    if (c->doc->info.deflated)
        repack(c, CKPT_WARNING,
               "its tensors are compressed, so torch.load(mmap=True) gives wrong values without an "
               "error");
    else if (ckpt_archive_find(archive, "", ".format_version") && !has_promised_layout(archive, c))
        repack(c, CKPT_WARNING,
               "it was repacked but still promises PyTorch's own layout, so loads that compute "
               "offsets give wrong values");
    return CKPT_OK;
}

static ckpt_status detect_archive_version(ckpt_checker *c)
{
    const ckpt_torch_archive *archive = c->doc->archive;
    /* A cut takes the record with it, and a rewrite makes a new one. */
    if (!archive || (archive->walked && !ckpt_archive_version(archive)))
        return CKPT_OK;
    ckpt_extent *records[] = {ckpt_archive_find(archive, ".data/", "version"),
                              ckpt_archive_find(archive, "", "version")};
    ckpt_extent *record = ckpt_archive_version(archive);
    char text[32] = {0};
    ckpt_error ignored;
    if (record && (ckpt_reader_read(text, &c->doc->reader, record, 0,
                                    ckpt_min(sizeof text - 1, record->size), &ignored) != CKPT_OK ||
                   record->crc_state == CKPT_CRC_WRONG))
        return CKPT_OK; /* damage, which is reported as such */
    long version = record && record->size < sizeof text ? strtol(text, NULL, 10) : 0;
    bool too_new = (version > 7 && ckpt_runtime_lacks(&c->runtime, CKPT_ARCHIVE_VERSION_10)) ||
                   (version > 5 && ckpt_runtime_lacks(&c->runtime, CKPT_ARCHIVE_VERSION_7));
    /* TorchScript's version says what its code means. */
    ckpt_issue issue =
        CKPT_ISSUE(CKPT_ERROR, c->doc->info.constants ? CKPT_FIX_NONE : CKPT_FIX_EXACT);
    if (version >= 1 && version <= 10 && !too_new)
        return CKPT_OK;
    if (record
            ? !ckpt_found(c, issue, CKPT_IN_FILE,
                          "its archive version, %ld, is not one that this PyTorch reads", version)
            : !ckpt_found(c, issue, CKPT_IN_FILE,
                          "it has no `version` record, which PyTorch needs"))
        return CKPT_OK;
    for (size_t i = 0; i < CKPT_COUNT_OF(records); i++)
        if (records[i])
            records[i]->dropped = true;
    ckpt_plan_tell(c->plan, CKPT_IN_FILE, record ? "another archive version" : "no archive version",
                   "version 3", false);
    return CKPT_OK;
}

static ckpt_status detect_byte_order(ckpt_checker *c)
{
    ckpt_torch_archive *archive = c->doc->archive;
    ckpt_issue issue = CKPT_ISSUE(
        ckpt_if_it_stops(c->runtime.torch, ckpt_runtime_lacks(&c->runtime, CKPT_BYTE_ORDER)),
        CKPT_FIX_EXACT);
    if (archive && archive->big_endian &&
        ckpt_found(
            c, issue, CKPT_IN_FILE,
            "it is big-endian, which torch before 2.1 loads as wrong values without an error")) {
        CKPT_PLAN_ASSIGN(c->plan, archive->big_endian, false);
        ckpt_plan_tell(c->plan, CKPT_IN_FILE, "big-endian", "little-endian", false);
    }
    return CKPT_OK;
}

static bool has_spare_bytes(const ckpt_storage *storage)
{
    return storage->record && !storage->lost && storage->extent->size > storage->size;
}

static void trim(ckpt_checker *c, ckpt_storage *storage)
{
    ckpt_join_part *kept = ckpt_arena_alloc(&c->doc->arena, 1, sizeof *kept);
    if (!kept)
        return;
    *kept = (ckpt_join_part){storage->extent, 0, storage->size};
    const ckpt_storage *trimmed = ckpt_storage_joined(c->doc, kept, 1);
    if (trimmed)
        CKPT_PLAN_ASSIGN(c->plan, storage->extent, trimmed->extent);
}

/* torch.save writes a buffer whole, but counts only the whole elements of the type that views it.
 */
static ckpt_status detect_spare_bytes(ckpt_checker *c)
{
    ckpt_doc *doc = c->doc;
    uint32_t count = doc->storage_count, first = 0;
    while (first < count && !has_spare_bytes(doc->storages[first]))
        first++;
    ckpt_issue issue = CKPT_ISSUE(
        ckpt_if_it_stops(c->runtime.torch, ckpt_runtime_has(&c->runtime, CKPT_REFUSES_SPARE_BYTES)),
        CKPT_FIX_EXACT);
    if (first == count || doc->info.constants /* torch.jit.load does not mind */ ||
        !ckpt_found(c, issue, CKPT_IN_FILE,
                    "record %s ends in bytes that its tensors cannot reach, which torch refuses "
                    "from 2.10 on",
                    doc->storages[first]->record->record))
        return CKPT_OK;
    for (uint32_t i = first; i < count; i++)
        if (has_spare_bytes(doc->storages[i]))
            trim(c, doc->storages[i]);
    ckpt_plan_tell(c->plan, CKPT_IN_FILE, "records with spare bytes", "trimmed", false);
    return ckpt_doc_check_whole(doc, c->err);
}

const ckpt_rule ckpt_rule_not_a_checkpoint = {
    {"not-a-checkpoint", "The file is empty, a web page, or some other kind of file",
     "Check the path, and fetch the file again.",
     CKPT_SYMPTOMS("invalid load key, '<'", "Unsupported operand 60", "Invalid magic number",
                   "header too large", "HeaderTooLarge", "HeaderTooSmall", "EOFError")},
    .on_error = CKPT_WILL_NOT_LOAD,
};

const ckpt_rule ckpt_rule_lfs_pointer = {
    {"lfs-pointer", "The file is a Git LFS or git-annex pointer to the checkpoint",
     "Run `git lfs pull` or `git annex get`.",
     CKPT_SYMPTOMS("invalid load key, 'v'", "Unsupported operand 118", "header too large")},
    .on_error = CKPT_WILL_NOT_LOAD,
};

const ckpt_rule ckpt_rule_unreadable = {
    {"unreadable", "ckpt cannot read it, or it is past a limit, so nothing can be promised of it",
     "Do not load it unless you trust its author.", CKPT_NO_SYMPTOMS},
    .on_error = CKPT_WILL_NOT_LOAD,
};

const ckpt_rule ckpt_rule_packaging = {
    {"packaging", "The checkpoint was extracted, zipped again or packed inside another archive",
     "`ckpt repair` repacks it without loss.",
     CKPT_SYMPTOMS("not in a subdirectory", "IsADirectoryError", "Invalid magic number",
                   "invalid load key, '\\x1f'", "Unsupported operand 31")},
    detect_packaging,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
};

const ckpt_rule ckpt_rule_mmap_layout = {
    {"mmap-layout",
     "An archiver compressed or moved the records, so mapped loads read the wrong bytes",
     "`ckpt repair --fix mmap-layout` repacks it without loss.", CKPT_NO_SYMPTOMS},
    detect_mmap_layout,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
};

const ckpt_rule ckpt_rule_archive_version = {
    {"archive-version", "The archive's `version` record is missing, or too new for the release",
     "Version 3 is read by every release, and plain checkpoints need no more.",
     CKPT_SYMPTOMS("maximum supported version for reading", "hasRecord(\"version\")",
                   "failed locating file version")},
    detect_archive_version,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
};

const ckpt_rule ckpt_rule_byte_order = {
    {"byte-order", "The tensors are big-endian", "Swapping the bytes loses nothing.",
     CKPT_NO_SYMPTOMS},
    detect_byte_order,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
};

const ckpt_rule ckpt_rule_spare_bytes = {
    {"spare-bytes", "A record is longer than its storage, as when bytes are viewed as a wider type",
     "`ckpt repair --fix spare-bytes` trims it, and changes no tensor.",
     CKPT_SYMPTOMS("does not match expected size")},
    detect_spare_bytes,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
};
