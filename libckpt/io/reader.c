/* Reading extents: read-ahead, inflation and checksums. */
#include "io/reader.h"

#include <stdlib.h>
#include <zlib.h>

#include "io/zip.h"
#include "util/bytes.h"
#include "util/error.h"

enum {
    WINDOW_SIZE = 32 << 10,
    SMALL_READ = 4 << 10,
    SMALL_RECORD = 64 << 10,
    LAVISH_READERS = 4,
    CACHE_LINE = 64
};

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

struct ckpt_piece {
    struct ckpt_piece *next;
    size_t size;
    _Alignas(CACHE_LINE) uint8_t bytes[];
};

void *ckpt_piece_take(ckpt_reader *reader, size_t size)
{
    struct ckpt_piece *piece = reader->spare;
    reader->spare = piece ? piece->next : NULL;
    if (piece && piece->size >= size)
        return piece->bytes;
    free(piece);
    size = (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    if (!(piece = aligned_alloc(CACHE_LINE, sizeof *piece + size)))
        return NULL;
    piece->size = size;
    return piece->bytes;
}

void ckpt_piece_give_back(ckpt_reader *reader, void *bytes)
{
    struct ckpt_piece *piece = bytes ? (struct ckpt_piece *)bytes - 1 : NULL;
    if (!piece || reader->frugal) {
        free(piece);
        return;
    }
    piece->next = reader->spare;
    reader->spare = piece;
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
        window->offset = source->size <= SMALL_READ ? 0 : offset;
        window->size = ckpt_min(onward ? WINDOW_SIZE : SMALL_READ, source->size - window->offset);
        CKPT_TRY(ckpt_source_read(window->bytes, source, window->offset, window->size, err));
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
    reader->front = (ckpt_summed_run){0};
    return CKPT_OK;
}

void ckpt_extent_divide(ckpt_extent *record, ckpt_arena *arena)
{
    bool worthwhile = record->size > SMALL_RECORD && !record->deflated && !record->unbounded;
    record->sums = worthwhile ? ckpt_sums_new(arena, record->size) : NULL;
}

void ckpt_extent_doubt(ckpt_extent *record)
{
    if (record->crc_state != CKPT_CRC_SOUND && record->crc_state != CKPT_CRC_UNCHECKED)
        return;
    if (record->sums)
        ckpt_sums_forget(record->sums);
    record->crc_state = CKPT_CRC_UNCHECKED;
}

bool ckpt_extent_is_divisible(const ckpt_extent *extent)
{
    return extent->provider ? extent->provider->divisible : !extent->deflated;
}

/* How far the reader's extent is summed from its start. Judges it if that is to its end. */
static ckpt_summed_run take_stock(ckpt_reader *reader, uint64_t *gap_end)
{
    ckpt_extent *extent = reader->extent;
    *gap_end = extent->size;
    ckpt_summed_run front = extent->sums ? ckpt_sums_front(extent->sums, gap_end) : reader->front;
    if (front.end == extent->size)
        extent->crc_state = front.crc == extent->crc ? CKPT_CRC_SOUND : CKPT_CRC_WRONG;
    return front;
}

static void sum(ckpt_reader *reader, const uint8_t *bytes, uint64_t offset, size_t size)
{
    const ckpt_extent *extent = reader->extent;
    ckpt_summed_run *front = &reader->front;
    uint64_t end = ckpt_min(offset + size, extent->size), ignored;
    if (extent->crc_state != CKPT_CRC_UNCHECKED)
        return;
    if (extent->sums) {
        ckpt_sums_add(extent->sums, bytes, offset, size);
    } else if (offset <= front->end && front->end < end) {
        front->crc = ckpt_crc32(front->crc, bytes + (front->end - offset), end - front->end);
        front->end = end;
    }
    take_stock(reader, &ignored);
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
    if (stream->total_out == offset)
        return CKPT_OK;
    uint8_t *skipped = ckpt_piece_take(reader, CKPT_PIECE);
    ckpt_status status = skipped ? CKPT_OK : CKPT_FAIL_MEMORY(err, reader->extent->source->path);
    while (status == CKPT_OK && stream->total_out < offset)
        status =
            inflate_next(skipped, reader, ckpt_min(CKPT_PIECE, offset - stream->total_out), err);
    ckpt_piece_give_back(reader, skipped);
    return status;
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
    else if (extent->crc_state == CKPT_CRC_UNCHECKED && !extent->sums && reader->front.end == 0 &&
             offset > 0 && offset <= SMALL_READ)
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

static ckpt_status finish_sum(ckpt_reader *reader, ckpt_extent *extent, ckpt_error *err)
{
    CKPT_TRY(select_extent(reader, extent, err));
    uint8_t *piece = ckpt_piece_take(reader, CKPT_PIECE);
    ckpt_status status = piece ? CKPT_OK : CKPT_FAIL_MEMORY(err, extent->source->path);
    while (status == CKPT_OK) {
        uint64_t gap_end, at = take_stock(reader, &gap_end).end;
        if (extent->crc_state != CKPT_CRC_UNCHECKED)
            break;
        status =
            ckpt_reader_read(piece, reader, extent, at, ckpt_min(CKPT_PIECE, gap_end - at), err);
    }
    ckpt_piece_give_back(reader, piece);
    return status;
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
    for (struct ckpt_piece *next; reader->spare; reader->spare = next) {
        next = reader->spare->next;
        free(reader->spare);
    }
    free(reader->gathering);
    *reader = (ckpt_reader){0};
}
