/* The part of ZIP that checkpoints use: stored and deflated records, with zip64. It is our own
 * because libraries give neither data offsets nor alignment. */
#ifndef CKPT_ZIP_H
#define CKPT_ZIP_H

#include "io/output.h"
#include "io/reader.h"
#include "util/table.h"

enum {
    CKPT_ZIP_LOCAL = 0x04034B50,
    CKPT_ZIP_DESCRIPTOR = 0x08074B50,
    CKPT_ZIP_CENTRAL = 0x02014B50,
    CKPT_ZIP_END64 = 0x06064B50,
    CKPT_ZIP_LOCATOR = 0x07064B50,
    CKPT_ZIP_END = 0x06054B50,

    CKPT_ZIP_LOCAL_SIZE = 30,
    CKPT_ZIP_CENTRAL_SIZE = 46,
    CKPT_ZIP_END64_SIZE = 56,
    CKPT_ZIP_LOCATOR_SIZE = 20,
    CKPT_ZIP_END_SIZE = 22,

    CKPT_ZIP_DEFLATE = 8,
    CKPT_ZIP_FLAG_DESCRIPTOR = 8, /* the checksum and sizes follow the data */
    CKPT_ZIP_MAX_NAME = 4096,
    CKPT_ZIP_FIELD64 = 1, /* the extra field that holds 64-bit sizes and offsets */
};

typedef struct {
    ckpt_extent *records; /* in the directory's order, without folders */
    size_t count;
    ckpt_table by_name;
    bool has_checksums;
    bool scattered; /* its entries, folders among them, do not all start with one top folder */
} ckpt_zip;

/* Reads the central directory only. */
ckpt_status ckpt_zip_read(ckpt_zip *out, ckpt_arena *arena, ckpt_reader *reader,
                          const ckpt_source *source, ckpt_error *err);
/* Finds the records without the directory, by walking their local headers. */
ckpt_status ckpt_zip_walk(ckpt_zip *out, ckpt_arena *arena, const ckpt_source *source,
                          ckpt_error *err);
/* Gives an unbounded record its size, if that many bytes are there and what follows them is as it
 * should be. Otherwise it stays unbounded. */
ckpt_status ckpt_zip_bound(ckpt_extent *record, uint64_t size, bool has_checksums, ckpt_error *err);
/* Finds a record's data, given its local header and as many more bytes as its name has. */
ckpt_status ckpt_zip_locate(uint64_t *out, const ckpt_extent *record, const uint8_t *header,
                            ckpt_error *err);

/* Writes stored records in PyTorch's manner: padded to an alignment, and followed by their sizes.
 * Set the first three fields and zero the rest. Failures are kept by the output and the arena. The
 * arena must last until ckpt_output_wait. */
typedef struct {
    ckpt_output *output;
    ckpt_arena *arena;
    size_t alignment; /* at most 32768 */
    struct ckpt_zip_written *first, *last;
    uint64_t count;
} ckpt_zip_writer;

/* The caller then writes the data to the output. `name` is borrowed, and shorter than 64 KiB.
 * `least_size` tells if the record will need zip64. Returns where the caller keeps the data's
 * CRC-32, which starts as 0; or NULL when out of memory. */
uint32_t *ckpt_zip_begin(ckpt_zip_writer *zip, const char *name, uint64_t least_size);
void ckpt_zip_end(ckpt_zip_writer *zip);
void ckpt_zip_finish(ckpt_zip_writer *zip);

#endif
