/* Finding a ZIP's records when its directory is gone. PyTorch leaves the sizes out of local
 * headers, so a record ends where a descriptor stands that agrees with the bytes before it. */
#include <stdlib.h>

#include "io/zip.h"
#include "util/bytes.h"
#include "util/error.h"

enum {
    SIGNATURE_SIZE = 4,
    LOOKAHEAD = 24 + SIGNATURE_SIZE, /* the longest descriptor, and what follows it */
    MAX_HOLES = 16,                  /* each costs a search to the end of the file */
};

typedef struct {
    const ckpt_source *source;
    ckpt_arena *arena;
    ckpt_error *err;
    uint8_t *buffer; /* a piece of the file, with LOOKAHEAD more bytes or zeros after it */
    uint64_t offset, size;
} walker;

/* Makes the buffer hold `offset`. */
static ckpt_status load(walker *w, uint64_t offset)
{
    if (offset - w->offset < w->size)
        return CKPT_OK;
    size_t available = ckpt_min(CKPT_PIECE + LOOKAHEAD, w->source->size - offset);
    memset(w->buffer + available, 0, CKPT_PIECE + LOOKAHEAD - available);
    w->offset = offset;
    w->size = ckpt_min(CKPT_PIECE, available);
    return ckpt_source_read(w->buffer, w->source, offset, available, w->err);
}

/* Moves `at` to the next signature, or to the end of the file. `crc` may be NULL. */
static ckpt_status seek(walker *w, uint64_t *at, uint32_t signature, uint32_t *crc)
{
    while (*at < w->source->size) {
        CKPT_TRY(load(w, *at));
        const uint8_t *start = w->buffer + (*at - w->offset), *end = w->buffer + w->size;
        const uint8_t *found =
            memmem(start, (size_t)(end - start) + SIGNATURE_SIZE - 1, &signature, SIGNATURE_SIZE);
        size_t passed = (size_t)((found ? found : end) - start);
        if (crc)
            *crc = ckpt_crc32(*crc, start, passed);
        *at += passed;
        if (found)
            break;
    }
    return CKPT_OK;
}

static bool starts_header(const uint8_t *bytes)
{
    uint64_t signature = ckpt_load_le(bytes, SIGNATURE_SIZE);
    return signature == CKPT_ZIP_LOCAL || signature == CKPT_ZIP_CENTRAL;
}

/* Tensor data can hold anything, so besides the length, the checksum or the next header must fit.
 * Leaves the record unbounded if there is no such place. */
static ckpt_status find_descriptor(uint64_t *next, walker *w, ckpt_extent *record, uint64_t data)
{
    uint32_t crc = 0;
    for (uint64_t at = data;; at++) {
        CKPT_TRY(seek(w, &at, CKPT_ZIP_DESCRIPTOR, &crc));
        uint64_t left = w->source->size - at, length = at - data;
        if (left < 16)
            return CKPT_OK;
        const uint8_t *descriptor = w->buffer + (at - w->offset);
        uint32_t declared = (uint32_t)ckpt_load_le(descriptor + 4, 4);
        for (size_t width = 8; width >= 4; width -= 4) {
            uint64_t size = ckpt_load_le(descriptor + 8 + width, width), end = 8 + 2 * width;
            bool followed = starts_header(descriptor + end) || left < end + SIGNATURE_SIZE;
            bool summed = declared == crc && !record->deflated;
            if (left < end || ckpt_load_le(descriptor + 8, width) != length ||
                (!record->deflated && size != length) || !(followed || summed))
                continue;
            *record = (ckpt_extent){.source = record->source,
                                    .record = record->record,
                                    .offset = record->offset,
                                    .behind_header = true,
                                    .deflated = record->deflated,
                                    .stored_size = length,
                                    .size = size,
                                    .crc = declared};
            *next = at + end;
            return CKPT_OK;
        }
        crc = ckpt_crc32(crc, descriptor, 1);
    }
}

/* An archiver that knew the sizes put them in the header, or in its first extra field. */
static ckpt_status read_sizes(uint64_t *next, walker *w, ckpt_extent *record, const uint8_t *header,
                              uint64_t data)
{
    uint64_t stored_size = ckpt_load_le(header + 18, 4), size = ckpt_load_le(header + 22, 4);
    uint8_t field[20];
    uint64_t extra_size = ckpt_load_le(header + 28, 2);
    if (size == UINT32_MAX && extra_size >= sizeof field) {
        CKPT_TRY(ckpt_source_read(field, w->source, data - extra_size, sizeof field, w->err));
        size = ckpt_load_le(field + 4, 8);
        stored_size = ckpt_load_le(field + 12, 8);
    }
    if (stored_size > w->source->size - data || (!record->deflated && size != stored_size))
        return CKPT_OK;
    record->crc = (uint32_t)ckpt_load_le(header + 14, 4);
    record->stored_size = stored_size;
    record->size = size;
    record->unbounded = record->dropped = false;
    *next = data + stored_size;
    return CKPT_OK;
}

/* Leaves `record->record` NULL if the header is cut or garbled. */
static ckpt_status read_record(ckpt_extent *record, uint64_t *next, walker *w)
{
    uint64_t offset = *next, left = w->source->size - offset;
    uint8_t header[CKPT_ZIP_LOCAL_SIZE];
    *next = offset + 1;
    *record = (ckpt_extent){.source = w->source,
                            .offset = offset,
                            .behind_header = true,
                            .unbounded = true,
                            .dropped = true};
    if (left < sizeof header)
        return CKPT_OK;
    CKPT_TRY(ckpt_source_read(header, w->source, offset, sizeof header, w->err));
    uint64_t name_size = ckpt_load_le(header + 26, 2), method = ckpt_load_le(header + 8, 2);
    uint64_t header_size = sizeof header + name_size + ckpt_load_le(header + 28, 2);
    if (header_size > left || name_size == 0 || name_size > CKPT_ZIP_MAX_NAME ||
        (method != 0 && method != CKPT_ZIP_DEFLATE))
        return CKPT_OK;
    char *name = ckpt_arena_alloc(w->arena, name_size + 1, 1);
    if (!name)
        return CKPT_FAIL_MEMORY(w->err, w->source->path);
    CKPT_TRY(ckpt_source_read(name, w->source, offset + sizeof header, name_size, w->err));
    if (strlen(name) != name_size)
        return CKPT_OK;
    record->record = name;
    record->deflated = method == CKPT_ZIP_DEFLATE;
    record->size = record->stored_size = left - header_size;
    if (ckpt_load_le(header + 6, 2) & CKPT_ZIP_FLAG_DESCRIPTOR)
        return find_descriptor(next, w, record, offset + header_size);
    return read_sizes(next, w, record, header, offset + header_size);
}

static ckpt_status collect(ckpt_zip *zip, walker *w)
{
    for (uint64_t next = 0, holes = 0; holes < MAX_HOLES;) {
        CKPT_TRY(seek(w, &next, CKPT_ZIP_LOCAL, NULL));
        if (next == w->source->size)
            break;
        ckpt_extent *records = ckpt_arena_grow(w->arena, zip->records, zip->count, sizeof *records);
        if (!records)
            return CKPT_FAIL_MEMORY(w->err, w->source->path);
        zip->records = records;
        ckpt_extent *record = &records[zip->count];
        CKPT_TRY(read_record(record, &next, w));
        holes += record->unbounded;
        zip->has_checksums |= record->crc != 0;
        zip->count += record->record && record->record[strlen(record->record) - 1] != '/';
    }
    return CKPT_OK;
}

ckpt_status ckpt_zip_walk(ckpt_zip *out, ckpt_arena *arena, const ckpt_source *source,
                          ckpt_error *err)
{
    *out = (ckpt_zip){.by_name = {.arena = arena}};
    walker w = {
        .source = source, .arena = arena, .err = err, .buffer = malloc(CKPT_PIECE + LOOKAHEAD)};
    ckpt_status status = w.buffer ? collect(out, &w) : CKPT_FAIL_MEMORY(err, source->path);
    free(w.buffer);
    CKPT_TRY(status);
    for (ckpt_extent *record = out->records; record < out->records + out->count; record++) {
        void **known = ckpt_table_at(&out->by_name, record->record, strlen(record->record));
        if (!known)
            return CKPT_FAIL_MEMORY(err, source->path);
        if (*known) /* which of the two is meant cannot be told */
            return CKPT_FAIL(err, CKPT_DAMAGED, source->path, "the name of record %s is used twice",
                             record->record);
        *known = record;
        if (out->has_checksums && !record->unbounded)
            atomic_init(&record->crc_state, CKPT_CRC_UNCHECKED);
    }
    return CKPT_OK;
}

ckpt_status ckpt_zip_bound(ckpt_extent *record, uint64_t size, bool has_checksums, ckpt_error *err)
{
    if (record->deflated || size > record->size)
        return CKPT_OK;
    uint32_t descriptor[2] = {CKPT_ZIP_DESCRIPTOR,
                              0}; /* its signature and checksum, as far as they survive */
    size_t left = ckpt_min(sizeof descriptor, record->size - size);
    CKPT_TRY(ckpt_source_read(descriptor, record->source,
                              record->source->size - record->size + size, left, err));
    if (descriptor[0] != CKPT_ZIP_DESCRIPTOR)
        return CKPT_OK;
    record->size = record->stored_size = size;
    record->crc = descriptor[1];
    record->crc_state =
        has_checksums && left == sizeof descriptor ? CKPT_CRC_UNCHECKED : CKPT_CRC_ABSENT;
    record->unbounded = record->dropped = false;
    return CKPT_OK;
}
