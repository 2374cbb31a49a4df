/* NumPy's .npz: a ZIP with a .npy record for each array. */
#include <strings.h>

#include "formats/formats.h"
#include "formats/numpy/numpy.h"
#include "io/cursor.h"
#include "io/zip.h"
#include "util/text.h"

/* By the name of the first record. Only an array can have one too long to be seen here. */
static bool npz_matches(const ckpt_head *head)
{
    ckpt_first_record name = ckpt_head_first_record(head);
    return name.cut || ckpt_name_ends(name.text, CKPT_NPY_SUFFIX) ||
           strcmp(name.text, CKPT_LOSSES_KEY) == 0;
}

/* numpy.load gives any other record as bytes. */
static ckpt_status read_bytes(ckpt_value **out, ckpt_doc *doc, ckpt_extent *record, ckpt_error *err)
{
    char *data = ckpt_arena_alloc(&doc->arena, record->size + 1, 1);
    if (!(*out = ckpt_text_new(doc, CKPT_BYTES, data, record->size)))
        return ckpt_doc_exhausted(doc, err);
    return ckpt_reader_read(data, &doc->reader, record, 0, record->size, err);
}

/* numpy.load goes by a record's first bytes, whatever its name. */
static ckpt_status read_content(ckpt_value **out, ckpt_doc *doc, ckpt_extent *record,
                                ckpt_error *err)
{
    ckpt_head head = {0};
    bool named = ckpt_name_ends(record->record, CKPT_NPY_SUFFIX);
    if (!named)
        CKPT_TRY(ckpt_reader_read(head.bytes, &doc->reader, record, 0,
                                  ckpt_min(record->size, CKPT_NPY_MAGIC_SIZE), err));
    ckpt_status status = named || ckpt_format_npy.matches(&head)
                             ? ckpt_npy_read_array(out, doc, record, err)
                             : read_bytes(out, doc, record, err);
    /* What is now in memory is not read again, and a wrong checksum explains a failure best. */
    if (status != CKPT_OK || (*out)->kind != CKPT_TENSOR || (*out)->recipe)
        CKPT_TRY(ckpt_reader_verify(&doc->reader, record, err));
    return status;
}

static ckpt_status read_record(ckpt_doc *doc, ckpt_extent *record, ckpt_error *err)
{
    const char *name = record->record;
    size_t size =
        strlen(name) - (ckpt_name_ends(name, CKPT_NPY_SUFFIX) ? strlen(CKPT_NPY_SUFFIX) : 0);
    ckpt_value *value = NULL;
    const char *slash = strchr(name, '/');
    if (slash && strcasecmp(slash, "/data.pkl") == 0)
        ckpt_doc_note_flaw(
            doc, "it looks like a NumPy archive, but torch.load would run its %s; do not load it",
            name);
    ckpt_status status = record->unbounded ? CKPT_DAMAGED : read_content(&value, doc, record, err);
    if (status == CKPT_DAMAGED && doc->salvaging) {
        value = ckpt_lost_value(doc);
    } else {
        CKPT_TRY(status);
        ckpt_doc_add_record(doc, record);
    }
    doc->info.deflated |= record->deflated;
    if (ckpt_value_is(value, CKPT_BYTES) && strcmp(name, CKPT_LOSSES_KEY) == 0)
        ckpt_losses_parse(doc, value->text.data);
    else
        ckpt_map_add(
            doc, doc->root,
            ckpt_text_new(doc, CKPT_STRING, ckpt_arena_copy(&doc->arena, name, size), size), value);
    return ckpt_doc_check_whole(doc, err);
}

/* Only the start of the directory tells that no record came after the last one found. */
static ckpt_status reaches_directory(bool *out, ckpt_doc *doc, ckpt_extent *last, ckpt_error *err)
{
    const uint32_t signature = CKPT_ZIP_CENTRAL;
    uint8_t bytes[28]; /* the longest descriptor, and a signature */
    *out = false;
    if (last->unbounded)
        return CKPT_OK;
    CKPT_TRY(ckpt_reader_read(bytes, &doc->reader, last, 0, 0, err)); /* finds its data */
    uint64_t end = doc->reader.data_offset + last->stored_size;
    size_t size = ckpt_min(sizeof bytes, last->source->size - end);
    CKPT_TRY(ckpt_source_read(bytes, last->source, end, size, err));
    *out = memmem(bytes, size, &signature, sizeof signature) != NULL;
    return CKPT_OK;
}

static ckpt_status npz_read(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_zip zip;
    bool complete = true;
    ckpt_status status = ckpt_zip_read(&zip, &doc->arena, &doc->reader, doc->source, err);
    if (status != CKPT_OK && doc->salvaging) {
        CKPT_TRY(ckpt_zip_walk(&zip, &doc->arena, doc->source, err));
        if (zip.count > 0)
            status = reaches_directory(&complete, doc, &zip.records[zip.count - 1], err);
    }
    CKPT_TRY(status);
    doc->info.has_checksums = zip.has_checksums;
    doc->root = ckpt_map_new(doc);
    for (size_t i = 0; i < zip.count; i++)
        CKPT_TRY(read_record(doc, &zip.records[i], err));
    if (!complete)
        ckpt_map_add(doc, doc->root, ckpt_string_new(doc, "(any later arrays)"),
                     ckpt_lost_value(doc));
    return CKPT_OK;
}

const ckpt_format_type ckpt_format_npz = {
    .id = CKPT_FORMAT_NPZ,
    .name = "npz",
    .title = "NumPy archive",
    .bare_arrays = true,
    .matches = npz_matches,
    .read = npz_read,
    .marks_checkpoint = npz_matches,
    .write = ckpt_npz_write,
    .output_endings = CKPT_NAMES(".npz"),
    .holds = ckpt_npz_holds,
    .holds_only = "named arrays of NumPy's types",
    .root = CKPT_ROOT_FLAT,
    .records_losses = true,
};
