/* Reading a ZIP's central directory. Offsets within headers follow PKWARE's APPNOTE, section 4.3.
 */
#include <stdlib.h>

#include "io/cursor.h"
#include "io/zip.h"
#include "util/text.h"

enum {
    TAIL_SIZE = UINT16_MAX + CKPT_ZIP_END_SIZE, /* the end record and its longest comment */
    END64_AND_LOCATOR = CKPT_ZIP_END64_SIZE + CKPT_ZIP_LOCATOR_SIZE,
    FLAG_ENCRYPTED = 1,
    FLAGS_NEVER_SET = 0x2060, /* patched data, and two further kinds of encryption */
    ATTRIBUTE_FOLDER = 0x10,
    MAX_DEFLATE_RATIO = 1032,
};

typedef struct {
    uint64_t offset, size, count;
    uint64_t end; /* where the first end record starts */
} directory;

/* `out` is left alone if the last `most` bytes have no end record. */
static ckpt_status search_tail(uint64_t *out, ckpt_reader *reader, ckpt_extent *file, size_t most,
                               ckpt_error *err)
{
    size_t size = ckpt_min(most, file->size), back = CKPT_ZIP_END_SIZE;
    uint8_t *tail = malloc(most);
    ckpt_status status = tail ? ckpt_reader_read(tail, reader, file, file->size - size, size, err)
                              : CKPT_FAIL_MEMORY(err, file->source->path);
    while (status == CKPT_OK && back <= size && ckpt_load_le(tail + size - back, 4) != CKPT_ZIP_END)
        back++;
    free(tail);
    if (status == CKPT_OK && back <= size)
        *out = file->size - back;
    return status;
}

/* Replaces the classic end record's figures, if a locator stands before it. */
static ckpt_status read_end64(directory *out, bool *consistent, ckpt_reader *reader,
                              ckpt_extent *file, ckpt_error *err)
{
    uint8_t record[END64_AND_LOCATOR];
    const uint8_t *locator = record + CKPT_ZIP_END64_SIZE;
    if (out->end < sizeof record)
        return CKPT_OK;
    uint64_t offset = out->end - sizeof record;
    CKPT_TRY(ckpt_reader_read(record, reader, file, offset, sizeof record, err));
    if (ckpt_load_le(locator, 4) != CKPT_ZIP_LOCATOR)
        return CKPT_OK;
    *out = (directory){ckpt_load_le(record + 48, 8), ckpt_load_le(record + 40, 8),
                       ckpt_load_le(record + 32, 8), offset};
    *consistent =
        ckpt_load_le(locator + 8, 8) == offset && ckpt_load_le(locator + 16, 4) == 1 /* disk */ &&
        ckpt_load_le(record, 4) == CKPT_ZIP_END64 &&
        ckpt_load_le(record + 4, 8) == CKPT_ZIP_END64_SIZE - 12 &&
        ckpt_load_le(record + 16, 8) == 0 /* disks */ && ckpt_load_le(record + 24, 8) == out->count;
    return CKPT_OK;
}

/* It goes through the reader, so that one system call serves the whole end of the file. */
static ckpt_status find_directory(directory *out, ckpt_reader *reader, ckpt_extent *file,
                                  ckpt_error *err)
{
    const ckpt_source *source = file->source;
    uint64_t end = UINT64_MAX;
    uint8_t record[CKPT_ZIP_END_SIZE];
    /* Nearly always it is the last thing in the file, so look at a little first. */
    CKPT_TRY(search_tail(&end, reader, file, END64_AND_LOCATOR + sizeof record, err));
    if (end == UINT64_MAX)
        CKPT_TRY(search_tail(&end, reader, file, TAIL_SIZE, err));
    if (end == UINT64_MAX)
        return CKPT_FAIL(err, CKPT_TRUNCATED, source->path,
                         "the ZIP directory that should end it is missing");
    CKPT_TRY(ckpt_reader_read(record, reader, file, end, sizeof record, err));
    *out = (directory){ckpt_load_le(record + 16, 4), ckpt_load_le(record + 12, 4),
                       ckpt_load_le(record + 10, 2), end};
    bool consistent =
        ckpt_load_le(record + 4, 4) == 0 /* disks */ && ckpt_load_le(record + 8, 2) == out->count;
    CKPT_TRY(read_end64(out, &consistent, reader, file, err));
    if (!consistent)
        return CKPT_FAIL(err, CKPT_DAMAGED, source->path,
                         "the end of its ZIP directory is garbled");
    if (out->offset > end || out->size > end - out->offset ||
        out->count > out->size / CKPT_ZIP_CENTRAL_SIZE)
        return CKPT_FAIL(err, CKPT_DAMAGED, source->path, "its ZIP directory lies outside it");
    /* Python's zipfile and miniz 3.1 would take the gap for a prefix, and shift every offset. */
    if (out->offset + out->size != out->end)
        return CKPT_FAIL(err, CKPT_DAMAGED, source->path,
                         "its ZIP directory is not where its end says, as when files are joined");
    return CKPT_OK;
}

/* Replaces each 32-bit field that is all ones by its 64-bit value. Only the first field of those
 * counts, as in miniz. */
static ckpt_status read_extra_fields(ckpt_extent *record, ckpt_cursor *cursor, uint64_t left)
{
    for (uint64_t id = 0, size; left >= 4 && id != CKPT_ZIP_FIELD64;) {
        CKPT_TRY(ckpt_cursor_integer(&id, cursor, 2));
        CKPT_TRY(ckpt_cursor_integer(&size, cursor, 2));
        size = ckpt_min(size, left - 4);
        left -= 4 + size;
        uint64_t *wide[] = {&record->size, &record->stored_size, &record->offset};
        for (size_t i = 0; i < CKPT_COUNT_OF(wide) && id == CKPT_ZIP_FIELD64; i++)
            if (*wide[i] == UINT32_MAX && size >= 8) {
                CKPT_TRY(ckpt_cursor_integer(wide[i], cursor, 8));
                size -= 8;
            }
        CKPT_TRY(ckpt_cursor_skip(cursor, size));
    }
    return ckpt_cursor_skip(cursor, left);
}

static ckpt_status check_entry(const ckpt_extent *record, const uint8_t *entry, uint64_t data_end,
                               ckpt_error *err)
{
    const char *path = record->source->path;
    uint64_t method = ckpt_load_le(entry + 10, 2);
    bool encoded = (ckpt_load_le(entry + 8, 2) & FLAG_ENCRYPTED) ||
                   (method != 0 && method != CKPT_ZIP_DEFLATE);
    /* Encoding changes a record's size, so equal sizes mean that the claim itself is damage. */
    if (encoded && record->stored_size != record->size)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, path,
                         "record %s is encrypted, or compressed in a way that PyTorch cannot read; "
                         "unpack the archive, and pack it again with `zip -0 -r`",
                         record->record);
    if (encoded || (ckpt_load_le(entry + 8, 2) & FLAGS_NEVER_SET) ||
        ckpt_load_le(entry + 34, 2) > 1 /* its disk */)
        return CKPT_FAIL(err, CKPT_DAMAGED, path, "the directory's entry for %s is garbled",
                         record->record);
    if ((ckpt_load_le(entry + 38, 4) & ATTRIBUTE_FOLDER) || ckpt_name_ends(record->record, "/"))
        return CKPT_FAIL(err, CKPT_DAMAGED, path,
                         "record %s is marked as a folder, so PyTorch would not read its bytes",
                         record->record);
    if (record->offset > data_end || record->stored_size > data_end - record->offset)
        return CKPT_FAIL(err, CKPT_DAMAGED, path, "record %s lies outside the archive",
                         record->record);
    if (record->deflated ? record->size / MAX_DEFLATE_RATIO > record->stored_size
                         : record->size != record->stored_size)
        return CKPT_FAIL(err, CKPT_DAMAGED, path, "the two sizes of record %s disagree",
                         record->record);
    return CKPT_OK;
}

/* `first_name` starts NULL. */
static ckpt_status read_entry(ckpt_zip *zip, const char **first_name, ckpt_arena *arena,
                              ckpt_cursor *cursor)
{
    const ckpt_source *source = cursor->extent->source;
    uint8_t entry[CKPT_ZIP_CENTRAL_SIZE];
    CKPT_TRY(ckpt_cursor_read(entry, cursor, sizeof entry));
    if (ckpt_load_le(entry, 4) != CKPT_ZIP_CENTRAL)
        return CKPT_FAIL(cursor->err, CKPT_DAMAGED, source->path, "its ZIP directory is garbled");
    char *name;
    size_t name_size = ckpt_load_le(entry + 28, 2);
    CKPT_TRY(ckpt_cursor_copy(&name, cursor, arena, name_size));
    if (!name)
        return CKPT_FAIL_MEMORY(cursor->err, source->path);

    ckpt_extent *record = &zip->records[zip->count];
    *record = (ckpt_extent){
        .source = source,
        .record = name,
        .behind_header = true,
        .deflated = ckpt_load_le(entry + 10, 2) == CKPT_ZIP_DEFLATE,
        .crc = (uint32_t)ckpt_load_le(entry + 16, 4),
        .stored_size = ckpt_load_le(entry + 20, 4),
        .size = ckpt_load_le(entry + 24, 4),
        .offset = ckpt_load_le(entry + 42, 4),
    };
    CKPT_TRY(read_extra_fields(record, cursor, ckpt_load_le(entry + 30, 2)));
    CKPT_TRY(ckpt_cursor_skip(cursor, ckpt_load_le(entry + 32, 2)));
    *first_name = *first_name ? *first_name : name;
    zip->scattered |= strncmp(name, *first_name, strcspn(*first_name, "/") + 1) != 0;
    if (record->size == 0 && ckpt_name_ends(name, "/"))
        return CKPT_OK;
    CKPT_TRY(check_entry(record, entry, cursor->extent->offset, cursor->err));

    void **known = ckpt_table_at(&zip->by_name, name, name_size);
    if (!known)
        return CKPT_FAIL_MEMORY(cursor->err, source->path);
    if (*known || strlen(name) != name_size || name_size > CKPT_ZIP_MAX_NAME)
        return CKPT_FAIL(cursor->err, CKPT_DAMAGED, source->path,
                         "the name of record %s is garbled or used twice", name);
    *known = record;
    zip->count++;
    /* torch.serialization.set_crc32_options(False) writes zero for every record. */
    zip->has_checksums |= record->crc != 0;
    return CKPT_OK;
}

/* Records that share their bytes let a small file stand for any amount of data. */
static bool has_room(const ckpt_zip *zip, uint64_t room)
{
    for (size_t i = 0; i < zip->count; i++)
        if (__builtin_sub_overflow(room, CKPT_ZIP_LOCAL_SIZE + zip->records[i].stored_size, &room))
            return false;
    return true;
}

ckpt_status ckpt_zip_read(ckpt_zip *out, ckpt_arena *arena, ckpt_reader *reader,
                          const ckpt_source *source, ckpt_error *err)
{
    directory place;
    ckpt_extent *file = ckpt_extent_new(arena, source, 0, source->size);
    if (!file)
        return CKPT_FAIL_MEMORY(err, source->path);
    CKPT_TRY(find_directory(&place, reader, file, err));
    *out = (ckpt_zip){.records = ckpt_arena_alloc(arena, place.count, sizeof *out->records),
                      .by_name = {.arena = arena}};
    ckpt_extent *extent = ckpt_extent_new(arena, source, place.offset, place.size);
    if (!out->records || !extent || !ckpt_table_reserve(&out->by_name, place.count))
        return CKPT_FAIL_MEMORY(err, source->path);

    ckpt_cursor cursor;
    ckpt_cursor_start(&cursor, reader, extent, "its ZIP directory", err);
    const char *first_name = NULL;
    for (uint64_t i = 0; i < place.count; i++)
        CKPT_TRY(read_entry(out, &first_name, arena, &cursor));
    if (ckpt_cursor_left(&cursor) >= CKPT_ZIP_CENTRAL_SIZE)
        return CKPT_FAIL(err, CKPT_DAMAGED, source->path,
                         "its ZIP directory has more entries than it declares");
    if (!has_room(out, place.offset))
        return CKPT_FAIL(err, CKPT_DAMAGED, source->path, "its records overlap");
    for (size_t i = 0; i < out->count && out->has_checksums; i++)
        atomic_init(&out->records[i].crc_state, CKPT_CRC_UNCHECKED);
    return CKPT_OK;
}

/* PyTorch goes by the directory, and tools that read front to back by the local header. There a
 * figure that is given elsewhere is zero or all ones. */
static bool agrees(const ckpt_extent *record, const uint8_t *header)
{
    const uint64_t figures[] = {record->crc, record->stored_size, record->size};
    bool same = ckpt_load_le(header + 8, 2) == (record->deflated ? CKPT_ZIP_DEFLATE : 0) &&
                !(ckpt_load_le(header + 6, 2) & FLAG_ENCRYPTED);
    for (size_t i = 0; i < CKPT_COUNT_OF(figures); i++) {
        uint64_t local = ckpt_load_le(header + 14 + 4 * i, 4);
        same &= local == figures[i] || local == 0 || local == UINT32_MAX ||
                (ckpt_load_le(header + 6, 2) & CKPT_ZIP_FLAG_DESCRIPTOR);
    }
    return same;
}

ckpt_status ckpt_zip_locate(uint64_t *out, const ckpt_extent *record, const uint8_t *header,
                            ckpt_error *err)
{
    *out = record->offset + CKPT_ZIP_LOCAL_SIZE + ckpt_load_le(header + 26, 2) +
           ckpt_load_le(header + 28, 2);
    size_t name_size = strlen(record->record);
    bool named_alike =
        record->renamed || (ckpt_load_le(header + 26, 2) == name_size &&
                            memcmp(header + CKPT_ZIP_LOCAL_SIZE, record->record, name_size) == 0);
    if (ckpt_load_le(header, 4) != CKPT_ZIP_LOCAL || !named_alike ||
        (!record->unbounded && !agrees(record, header)) ||
        *out + record->stored_size > record->source->size)
        return CKPT_FAIL(err, CKPT_DAMAGED, record->source->path,
                         "the header of record %s is garbled", record->record);
    return CKPT_OK;
}
