/* Writing a ZIP front to back, without seeking. */
#include "io/zip.h"
#include "util/bytes.h"
#include "util/error.h"

enum {
    VERSION_PLAIN = 20,
    VERSION_ZIP64 = 45,
    FLAGS = 0x0808,         /* names are UTF-8; a descriptor follows the data */
    FIRST_DAY = 0x21,       /* 1980-01-01: equal contents give equal files */
    FIELD_PADDING = 0x4246, /* "FB", as PyTorch names it */
};

struct ckpt_zip_written {
    struct ckpt_zip_written *next;
    const char *name;
    uint64_t offset, data_offset, size;
    uint32_t crc;
    bool wide; /* its local header announced 64-bit sizes */
};

typedef struct {
    uint64_t value;
    size_t size;
} field;

#define PUT(zip, ...)                                                                              \
    put(zip, (const field[]){__VA_ARGS__}, CKPT_COUNT_OF(((const field[]){__VA_ARGS__})))

static inline void put(ckpt_zip_writer *zip, const field *fields, size_t count)
{
    uint8_t bytes[CKPT_ZIP_END64_SIZE + 8], *at = bytes;
    for (size_t i = 0; i < count; i++) {
        ckpt_store_le(at, fields[i].value, 8);
        at += fields[i].size;
    }
    ckpt_output_write(zip->output, bytes, (size_t)(at - bytes));
}

static uint64_t narrow(uint64_t value)
{
    return ckpt_min(value, UINT32_MAX);
}

uint32_t *ckpt_zip_begin(ckpt_zip_writer *zip, const char *name, uint64_t least_size)
{
    struct ckpt_zip_written *record = ckpt_arena_alloc(zip->arena, 1, sizeof *record);
    if (!record)
        return NULL;
    *(zip->last ? &zip->last->next : &zip->first) = record;
    zip->last = record;
    zip->count++;
    record->name = name;
    record->offset = ckpt_output_position(zip->output);
    record->wide = least_size >= UINT32_MAX;

    size_t name_size = strlen(name), extra = record->wide ? 24 : 4;
    uint64_t unpadded = record->offset + CKPT_ZIP_LOCAL_SIZE + name_size + extra;
    size_t padding = (zip->alignment - unpadded % zip->alignment) % zip->alignment;
    record->data_offset = unpadded + padding;
    PUT(zip, {CKPT_ZIP_LOCAL, 4}, {record->wide ? VERSION_ZIP64 : VERSION_PLAIN, 2}, {FLAGS, 2},
        {0, 4} /* method, time */, {FIRST_DAY, 2}, {0, 4} /* CRC */,
        {record->wide ? UINT64_MAX : 0, 8} /* sizes */, {name_size, 2}, {extra + padding, 2});
    ckpt_output_write(zip->output, name, name_size);
    if (record->wide)
        PUT(zip, {CKPT_ZIP_FIELD64, 2}, {16, 2}, {0, 8}, {0, 8});
    PUT(zip, {FIELD_PADDING, 2}, {padding, 2});
    ckpt_output_repeat(zip->output, 'Z', padding);
    return &record->crc;
}

void ckpt_zip_end(ckpt_zip_writer *zip)
{
    struct ckpt_zip_written *record = zip->last;
    record->size = ckpt_output_position(zip->output) - record->data_offset;
    size_t width = record->wide || record->size >= UINT32_MAX ? 8 : 4;
    PUT(zip, {CKPT_ZIP_DESCRIPTOR, 4});
    ckpt_output_put_crc(zip->output, &record->crc);
    PUT(zip, {record->size, width}, {record->size, width});
}

static void put_entry(ckpt_zip_writer *zip, const struct ckpt_zip_written *record)
{
    size_t name_size = strlen(record->name);
    size_t size_width = record->size >= UINT32_MAX ? 8 : 0,
           offset_width = record->offset >= UINT32_MAX ? 8 : 0;
    size_t wide = 2 * size_width + offset_width;
    PUT(zip, {CKPT_ZIP_CENTRAL, 4}, {VERSION_ZIP64, 2}, {wide ? VERSION_ZIP64 : VERSION_PLAIN, 2},
        {FLAGS, 2}, {0, 4} /* method, time */, {FIRST_DAY, 2}, {record->crc, 4},
        {narrow(record->size), 4}, {narrow(record->size), 4}, {name_size, 2},
        {wide ? 4 + wide : 0, 2}, {0, 6} /* comment, disk, internal attributes */,
        {0, 4} /* external attributes */, {narrow(record->offset), 4});
    ckpt_output_write(zip->output, record->name, name_size);
    if (wide)
        PUT(zip, {CKPT_ZIP_FIELD64, 2}, {wide, 2}, {record->size, size_width},
            {record->size, size_width}, {record->offset, offset_width});
}

void ckpt_zip_finish(ckpt_zip_writer *zip)
{
    ckpt_output_wait(zip->output);
    uint64_t start = ckpt_output_position(zip->output);
    for (const struct ckpt_zip_written *record = zip->first; record; record = record->next)
        put_entry(zip, record);
    uint64_t end = ckpt_output_position(zip->output),
             short_count = ckpt_min(zip->count, UINT16_MAX);
    PUT(zip, {CKPT_ZIP_END64, 4}, {CKPT_ZIP_END64_SIZE - 12, 8}, {VERSION_ZIP64, 2},
        {VERSION_ZIP64, 2}, {0, 8} /* disks */, {zip->count, 8}, {zip->count, 8}, {end - start, 8},
        {start, 8});
    PUT(zip, {CKPT_ZIP_LOCATOR, 4}, {0, 4}, {end, 8}, {1, 4} /* disks */);
    PUT(zip, {CKPT_ZIP_END, 4}, {0, 4} /* disks */, {short_count, 2}, {short_count, 2},
        {narrow(end - start), 4}, {narrow(start), 4}, {0, 2} /* comment */);
}
