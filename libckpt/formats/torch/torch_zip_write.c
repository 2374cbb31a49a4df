/* Writing torch.save's ZIP. The pickle comes first, so that a cut file still tells what it held;
 * the records of the source archive follow in their old order, then new storages. */
#include <stdio.h>

#include "core/dtype.h"
#include "formats/formats.h"
#include "formats/pickle/pickle.h"
#include "formats/torch/torch.h"
#include "util/text.h"

enum { DEFAULT_ALIGNMENT = 64, RECORD_OVERHEAD = 256 };

/* Records that are written afresh, or that would no longer be true. `.format_version` promises
 * PyTorch's exact layout, on which some loads compute offsets instead of reading them. */
static const char *const replaced[] = {
    "data.pkl",        "constants.pkl",          "byteorder",        ".storage_alignment",
    ".format_version", ".data/serialization_id", CKPT_LOSSES_RECORD, NULL};

bool ckpt_archive_remakes(const char *record)
{
    const char *name = strchr(record, '/') ? strchr(record, '/') + 1 : record;
    return ckpt_name_among(name, replaced) || strcmp(name, "version") == 0;
}

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    const ckpt_torch_archive *source; /* or NULL */
    ckpt_arena arena;                 /* for this write alone */
    ckpt_zip_writer zip;
    const char *prefix;
    const char *folder; /* for new storages of the pickle being written */
    const char **names; /* by storage index: its record's, without the prefix; NULL if unused */
    uint64_t next_key, storage_bytes;
    bool big_endian;
} writer;

static const char *without_prefix(const writer *w, const ckpt_extent *record)
{
    return record->record + strlen(w->source->prefix);
}

static bool has_source_record(const writer *w, const ckpt_storage *storage)
{
    return w->source && (uintptr_t)storage->record - (uintptr_t)w->source->zip.records <
                            w->source->zip.count * sizeof(ckpt_extent);
}

/* A storage keeps its key, since records that we do not understand may refer to it. */
static const char *key_for(void *context, ckpt_storage *storage)
{
    writer *w = context;
    const char **name = &w->names[storage->index];
    if (!*name) {
        char key[24];
        bool keeps_key = has_source_record(w, storage);
        if (!keeps_key)
            do
                snprintf(key, sizeof key, "%ju", (uintmax_t)w->next_key++);
            while (w->source && ckpt_archive_find(w->source, w->folder, key));
        *name = keeps_key ? without_prefix(w, storage->record)
                          : ckpt_arena_print(&w->arena, "%s%s", w->folder, key);
        w->storage_bytes += storage->extent->size + RECORD_OVERHEAD;
    }
    return *name ? strchr(*name, '/') + 1 : NULL;
}

static ckpt_status begin(uint32_t **crc, writer *w, const char *name, uint64_t size)
{
    size_t prefix_size = strlen(w->prefix), name_size = strlen(name);
    char *full = ckpt_arena_alloc(&w->arena, prefix_size + name_size + 1, 1);
    if (full)
        memcpy(mempcpy(full, w->prefix, prefix_size), name, name_size + 1);
    *crc = full ? ckpt_zip_begin(&w->zip, full, size) : NULL;
    return *crc ? CKPT_OK : CKPT_FAIL_MEMORY(w->err, w->doc->info.path);
}

static ckpt_status write_text(writer *w, const char *name, const char *text)
{
    uint32_t *crc;
    CKPT_TRY(begin(&crc, w, name, 0));
    ckpt_output_write(w->zip.output, text, strlen(text));
    *crc = ckpt_crc32(0, text, strlen(text));
    ckpt_zip_end(&w->zip);
    return CKPT_OK;
}

static ckpt_status write_pickle(writer *w, const char *name, const char *folder,
                                const ckpt_value *root, bool for_torchscript)
{
    uint32_t *crc;
    ckpt_pickle_target target = {w->zip.output, key_for, w, for_torchscript,
                                 root == w->doc->root ? w->doc->discarded_calls : NULL};
    w->folder = folder;
    CKPT_TRY(begin(&crc, w, name, 0));
    CKPT_TRY(ckpt_pickle(crc, w->doc, root, &target, w->err));
    ckpt_zip_end(&w->zip);
    return CKPT_OK;
}

/* Bytes that had a checksum keep it, and the output verifies it, so damage never gets a fresh one.
 */
static ckpt_status copy(writer *w, const char *name, ckpt_extent *extent, size_t swap_unit)
{
    uint32_t *crc;
    CKPT_TRY(begin(&crc, w, name, extent->size));
    bool sum_again = swap_unit > 1 || extent->crc_state == CKPT_CRC_ABSENT;
    *crc = sum_again ? 0 : extent->crc;
    ckpt_output_copy(w->zip.output, (ckpt_copy){extent, 0, extent->size, sum_again ? crc : NULL,
                                                swap_unit, w->doc->onlooker});
    ckpt_zip_end(&w->zip);
    return CKPT_OK;
}

static ckpt_status copy_storage(writer *w, const ckpt_storage *storage)
{
    const char *name = w->names[storage->index];
    return name ? copy(w, name, storage->extent,
                       storage->big_endian != w->big_endian ? storage->number_size : 0)
                : CKPT_OK;
}

static ckpt_status copy_source_records(writer *w)
{
    for (size_t i = 0; w->source && i < w->source->zip.count; i++) {
        ckpt_extent *record = &w->source->zip.records[i];
        const ckpt_storage *storage = w->source->storages[i];
        if (storage)
            CKPT_TRY(copy_storage(w, storage));
        else if (!record->dropped && ckpt_name_starts(record->record, w->source->prefix) &&
                 !ckpt_name_among(without_prefix(w, record), replaced))
            CKPT_TRY(copy(w, without_prefix(w, record), record, 0));
    }
    return CKPT_OK;
}

static ckpt_status write_records(writer *w, bool torchscript)
{
    ckpt_doc *doc = w->doc;
    if (!(w->names = ckpt_arena_alloc(&w->arena, doc->storage_count, sizeof *w->names)))
        return CKPT_FAIL_MEMORY(w->err, doc->info.path);
    CKPT_TRY(write_pickle(w, "data.pkl", "data/", doc->root, torchscript));
    if (torchscript)
        CKPT_TRY(write_pickle(w, "constants.pkl", "constants/", doc->info.constants, true));
    ckpt_output_expect(w->zip.output, ckpt_output_position(w->zip.output) + w->storage_bytes);

    /* Ahead of the tensors, so that a second cut cannot hide the first. */
    const char *losses = ckpt_losses_print(doc);
    if (losses)
        CKPT_TRY(write_text(w, CKPT_LOSSES_RECORD, losses));
    CKPT_TRY(write_text(w, "byteorder", w->big_endian ? "big" : "little"));
    if (w->zip.alignment != DEFAULT_ALIGNMENT) {
        char text[24];
        snprintf(text, sizeof text, "%zu", w->zip.alignment);
        CKPT_TRY(write_text(w, ".storage_alignment", text));
    }
    CKPT_TRY(copy_source_records(w));
    for (uint32_t i = 0; i < doc->storage_count; i++)
        if (!has_source_record(w, doc->storages[i]))
            CKPT_TRY(copy_storage(w, doc->storages[i]));
    if (!w->source || !ckpt_archive_version(w->source))
        CKPT_TRY(write_text(w, "version", "3\n"));
    ckpt_zip_finish(&w->zip);
    return CKPT_OK;
}

/* PyTorch needs exactly one folder, and itself avoids names that are not ASCII. */
static bool is_usable_prefix(const char *prefix)
{
    size_t size = 0;
    while (prefix[size] >= ' ' && prefix[size] <= '~' && prefix[size] != '/')
        size++;
    return size > 0 && strcmp(prefix + size, "/") == 0;
}

static ckpt_status write_archive(ckpt_output *output, ckpt_doc *doc, bool torchscript,
                                 ckpt_error *err)
{
    const ckpt_torch_archive *source = doc->archive;
    if (torchscript != (doc->info.constants != NULL))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "a TorchScript archive and a plain checkpoint cannot be saved as each "
                         "other; keep the format");
    writer w = {
        .doc = doc, .err = err, .source = source, .big_endian = source && source->big_endian};
    w.prefix = source && is_usable_prefix(source->prefix) ? source->prefix : "archive/";
    bool wider = source && source->alignment > 0 && source->alignment % DEFAULT_ALIGNMENT == 0;
    w.zip = (ckpt_zip_writer){.output = output,
                              .arena = &w.arena,
                              .alignment = wider ? source->alignment : DEFAULT_ALIGNMENT};
    ckpt_status status = write_records(&w, torchscript);
    ckpt_output_wait(output);
    ckpt_arena_free(&w.arena);
    return status;
}

ckpt_status ckpt_torch_zip_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err)
{
    return write_archive(output, doc, false, err);
}

ckpt_status ckpt_torchscript_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err)
{
    return write_archive(output, doc, true, err);
}
