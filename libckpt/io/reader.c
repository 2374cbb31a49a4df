/* Reading extents: read-ahead, inflation and checksums. */
#include "io/reader.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <zlib.h>

#include "io/zip.h"
#include "util/bytes.h"
#include "util/error.h"

enum { WINDOW_SIZE = 32 << 10, SMALL_READ = 4 << 10, LAVISH_READERS = 4 };

/* Spares a system call for each of many small neighbours. */
struct ckpt_window {
    const ckpt_source *source;
    uint64_t offset, size;
    uint8_t bytes[WINDOW_SIZE];
};

struct ckpt_inflater {
    z_stream stream;
    const ckpt_extent *extent;
    uint8_t input[WINDOW_SIZE];
};

void *ckpt_piece_new(size_t size)
{
    enum { CACHE_LINE = 64, WORTH_ALIGNING = 16 << 10 };
    return size < WORTH_ALIGNING
               ? malloc(size)
               : aligned_alloc(CACHE_LINE, (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE);
}

uint32_t ckpt_crc32(uint32_t crc, const void *data, size_t size)
{
    return crc32_gzip_refl(crc, data, size);
}

static ckpt_status read_source(void *out, ckpt_reader *reader, const ckpt_source *source,
                               uint64_t offset, size_t size, ckpt_error *err)
{
    if (size > SMALL_READ || source->fd < 0 || offset > source->size ||
        size > source->size - offset)
        return ckpt_source_read(out, source, offset, size, err);
    if (!reader->window && !(reader->window = calloc(1, sizeof *reader->window)))
        return CKPT_FAIL_MEMORY(err, source->path);
    struct ckpt_window *window = reader->window;
    if (window->source != source || offset < window->offset ||
        offset + size > window->offset + window->size) {
        /* Read far ahead only while the reads move forward in small steps. */
        bool onward =
            window->source == source && offset - window->offset < window->size + SMALL_READ;
        window->source = NULL;
        window->offset = offset;
        window->size = ckpt_min(onward ? WINDOW_SIZE : SMALL_READ, source->size - offset);
        CKPT_TRY(ckpt_source_read(window->bytes, source, offset, window->size, err));
        window->source = source;
    }
    memcpy(out, window->bytes + (offset - window->offset), size);
    return CKPT_OK;
}

static ckpt_status select_extent(ckpt_reader *reader, ckpt_extent *extent, ckpt_error *err)
{
    if (reader->extent == extent)
        return CKPT_OK;
    reader->extent = NULL;
    reader->data_offset = extent->offset;
    if (extent->behind_header) {
        uint8_t header[CKPT_ZIP_LOCAL_SIZE + CKPT_ZIP_MAX_NAME];
        CKPT_TRY(read_source(header, reader, extent->source, extent->offset,
                             CKPT_ZIP_LOCAL_SIZE + (extent->renamed ? 0 : strlen(extent->record)),
                             err));
        CKPT_TRY(ckpt_zip_locate(&reader->data_offset, extent, header, err));
    }
    reader->extent = extent;
    reader->summed = reader->crc = 0;
    return CKPT_OK;
}

static ckpt_status need_scratch(ckpt_reader *reader, const ckpt_extent *extent, ckpt_error *err)
{
    if (!reader->scratch && !(reader->scratch = ckpt_piece_new(CKPT_PIECE)))
        return CKPT_FAIL_MEMORY(err, extent->source->path);
    return CKPT_OK;
}

#define SEGMENT_KNOWN ((uint64_t)1 << 32) /* set beside a segment's checksum */

static uint64_t segment_count(const ckpt_extent *extent)
{
    return (extent->size + CKPT_SEGMENT - 1) / CKPT_SEGMENT;
}

void ckpt_extent_divide(ckpt_extent *record, ckpt_arena *arena)
{
    if (record->size > CKPT_SEGMENT && !record->deflated && !record->unbounded)
        record->segments = ckpt_arena_alloc(arena, segment_count(record), sizeof *record->segments);
}

static void judge(ckpt_extent *extent, uint32_t crc)
{
    extent->crc_state = crc == extent->crc ? CKPT_CRC_SOUND : CKPT_CRC_WRONG;
}

static void judge_if_whole(ckpt_extent *extent)
{
    uint64_t count = segment_count(extent);
    /* Reading goes forward, so a gap is found soonest from the end. */
    for (uint64_t i = count; i > 0; i--)
        if (!extent->segments[i - 1])
            return;
    uLong crc = 0;
    for (uint64_t i = 0; i < count; i++)
        crc = crc32_combine(crc, (uint32_t)extent->segments[i],
                            (z_off_t)ckpt_min(CKPT_SEGMENT, extent->size - i * CKPT_SEGMENT));
    judge(extent, (uint32_t)crc);
}

/* Takes bytes of the segment [start, end) into its checksum if they continue what that covers. */
static void sum_within(ckpt_reader *reader, const uint8_t *bytes, uint64_t offset, size_t size,
                       uint64_t start, uint64_t end)
{
    ckpt_extent *extent = reader->extent;
    if (extent->segments && extent->segments[start / CKPT_SEGMENT])
        return;
    if (offset == start && (reader->summed <= start || reader->summed >= end)) {
        reader->summed = start;
        reader->crc = 0;
    }
    if (offset > reader->summed || offset + size <= reader->summed)
        return;
    size_t known = reader->summed - offset;
    reader->crc = ckpt_crc32(reader->crc, bytes + known, size - known);
    reader->summed = offset + size;
    if (reader->summed < end)
        return;
    if (extent->segments) {
        extent->segments[start / CKPT_SEGMENT] = SEGMENT_KNOWN | reader->crc;
        judge_if_whole(extent);
    } else {
        judge(extent, reader->crc);
    }
}

static void sum(ckpt_reader *reader, const uint8_t *bytes, uint64_t offset, size_t size)
{
    const ckpt_extent *extent = reader->extent;
    for (size_t length;
         size > 0 && offset < extent->size && extent->crc_state == CKPT_CRC_UNCHECKED;
         bytes += length, offset += length, size -= length) {
        uint64_t start = extent->segments ? offset - offset % CKPT_SEGMENT : 0;
        uint64_t end =
            extent->segments ? ckpt_min(start + CKPT_SEGMENT, extent->size) : extent->size;
        length = ckpt_min(size, end - offset);
        sum_within(reader, bytes, offset, length, start, end);
    }
}

/* `size` is at most CKPT_PIECE. */
static ckpt_status inflate_next(uint8_t *out, ckpt_reader *reader, size_t size, ckpt_error *err)
{
    const ckpt_extent *extent = reader->extent;
    z_stream *stream = &reader->inflater->stream;
    uint64_t offset = stream->total_out;
    stream->next_out = out;
    stream->avail_out = (uInt)size;
    while (stream->avail_out > 0) {
        if (stream->avail_in == 0) {
            size_t more = ckpt_min(WINDOW_SIZE, extent->stored_size - stream->total_in);
            CKPT_TRY(read_source(reader->inflater->input, reader, extent->source,
                                 reader->data_offset + stream->total_in, more, err));
            stream->next_in = reader->inflater->input;
            stream->avail_in = (uInt)more;
        }
        int result = inflate(stream, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return CKPT_FAIL_MEMORY(err, extent->source->path);
        if (result != Z_OK && !(result == Z_STREAM_END && stream->avail_out == 0))
            return CKPT_FAIL(err, CKPT_DAMAGED, extent->source->path,
                             "record %s cannot be decompressed", extent->record);
    }
    sum(reader, out, offset, size);
    return CKPT_OK;
}

static ckpt_status inflate_up_to(ckpt_reader *reader, uint64_t offset, ckpt_error *err)
{
    if (!reader->inflater) {
        struct ckpt_inflater *fresh = calloc(1, sizeof *fresh);
        if (!fresh || inflateInit2(&fresh->stream, -MAX_WBITS) != Z_OK) {
            free(fresh);
            return CKPT_FAIL_MEMORY(err, reader->extent->source->path);
        }
        reader->inflater = fresh;
    }
    z_stream *stream = &reader->inflater->stream;
    if (reader->inflater->extent != reader->extent || stream->total_out > offset) {
        inflateReset(stream);
        stream->avail_in = 0;
        reader->inflater->extent = reader->extent;
    }
    while (stream->total_out < offset) {
        CKPT_TRY(need_scratch(reader, reader->extent, err));
        CKPT_TRY(inflate_next(reader->scratch, reader,
                              ckpt_min(CKPT_PIECE, offset - stream->total_out), err));
    }
    return CKPT_OK;
}

/* Reading a few bytes that come before the data spares a second pass for the checksum. */
static ckpt_status sum_header(ckpt_reader *reader, size_t size, ckpt_error *err)
{
    uint8_t header[SMALL_READ];
    CKPT_TRY(read_source(header, reader, reader->extent->source, reader->data_offset, size, err));
    sum(reader, header, 0, size);
    return CKPT_OK;
}

ckpt_status ckpt_reader_read(void *out, ckpt_reader *reader, ckpt_extent *extent, uint64_t offset,
                             size_t size, ckpt_error *err)
{
    if (extent->provider)
        return extent->provider->read(out, extent->provider, reader, offset, size, err);
    if (extent->source->fd < 0 && !extent->record) /* leaves the reader's place in a file alone */
        return ckpt_source_read(out, extent->source, extent->offset + offset, size, err);
    CKPT_TRY(select_extent(reader, extent, err));
    if (extent->deflated)
        CKPT_TRY(inflate_up_to(reader, offset, err));
    else if (extent->crc_state == CKPT_CRC_UNCHECKED && reader->summed == 0 && offset > 0 &&
             offset <= SMALL_READ)
        CKPT_TRY(sum_header(reader, offset, err));
    for (size_t done = 0; done < size; done += CKPT_PIECE) {
        uint8_t *piece = (uint8_t *)out + done;
        size_t length = ckpt_min(CKPT_PIECE, size - done);
        if (extent->deflated) {
            CKPT_TRY(inflate_next(piece, reader, length, err));
        } else {
            CKPT_TRY(read_source(piece, reader, extent->source, reader->data_offset + offset + done,
                                 length, err));
            sum(reader, piece, offset + done, length);
        }
    }
    return CKPT_OK;
}

/* Reads the segment [start, end), but for what the reader has summed of it. */
static ckpt_status finish_segment(ckpt_reader *reader, ckpt_extent *extent, uint64_t start,
                                  uint64_t end, ckpt_error *err)
{
    CKPT_TRY(select_extent(reader, extent, err));
    CKPT_TRY(need_scratch(reader, extent, err));
    for (uint64_t at = reader->summed > start && reader->summed < end ? reader->summed : start;
         at < end; at += CKPT_PIECE)
        CKPT_TRY(ckpt_reader_read(reader->scratch, reader, extent, at,
                                  ckpt_min(CKPT_PIECE, end - at), err));
    return CKPT_OK;
}

static ckpt_status finish_sum(ckpt_reader *reader, ckpt_extent *extent, ckpt_error *err)
{
    if (!extent->segments) {
        CKPT_TRY(finish_segment(reader, extent, 0, extent->size, err));
        if (extent->size == 0)
            judge(extent, 0);
        return CKPT_OK;
    }
    for (uint64_t start = 0; start < extent->size; start += CKPT_SEGMENT)
        if (!extent->segments[start / CKPT_SEGMENT])
            CKPT_TRY(finish_segment(reader, extent, start,
                                    ckpt_min(start + CKPT_SEGMENT, extent->size), err));
    judge_if_whole(extent);
    return CKPT_OK;
}

ckpt_status ckpt_reader_verify(ckpt_reader *reader, ckpt_extent *extent, ckpt_error *err)
{
    if (extent->provider)
        return extent->provider->verify(extent->provider, reader, err);
    if (extent->crc_state == CKPT_CRC_UNCHECKED)
        CKPT_TRY(finish_sum(reader, extent, err));
    if (extent->crc_state != CKPT_CRC_SOUND && extent->crc_state != CKPT_CRC_ABSENT)
        return CKPT_FAIL(err, CKPT_DAMAGED, extent->source->path,
                         "record %s does not match its checksum", extent->record);
    return CKPT_OK;
}

ckpt_reader *ckpt_reader_inner(ckpt_reader *reader, size_t index)
{
    if (index >= reader->inner_count) {
        ckpt_reader **longer =
            (ckpt_reader **)realloc((void *)reader->inner, (index + 1) * sizeof(ckpt_reader *));
        if (!longer)
            return NULL;
        reader->inner = longer;
        while (reader->inner_count <= index)
            longer[reader->inner_count++] = NULL;
    }
    if (!reader->inner[index] && (reader->inner[index] = calloc(1, sizeof(ckpt_reader))))
        reader->inner[index]->frugal = reader->frugal || index >= LAVISH_READERS;
    return reader->inner[index];
}

void ckpt_reader_free(ckpt_reader *reader)
{
    for (size_t i = 0; i < reader->inner_count; i++) {
        if (reader->inner[i])
            ckpt_reader_free(reader->inner[i]);
        free(reader->inner[i]);
    }
    free((void *)reader->inner);
    if (reader->inflater)
        inflateEnd(&reader->inflater->stream);
    free(reader->inflater);
    free(reader->window);
    free(reader->scratch);
    free(reader->gathering);
    *reader = (ckpt_reader){0};
}
