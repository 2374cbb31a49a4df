/* A provider that joins runs of bytes. */
#include "scan/join.h"

#include "util/bytes.h"
#include "util/error.h"

typedef struct {
    ckpt_provider provider;
    const char *path;
    const ckpt_join_part *parts;
    size_t count;
    uint64_t ends[]; /* of each part, within the whole */
} join;

static size_t part_at(const join *j, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = j->count - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (j->ends[middle] > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static ckpt_status read_joined(void *out, const ckpt_provider *self, ckpt_reader *reader,
                               uint64_t offset, size_t size, ckpt_error *err)
{
    const join *j = (const join *)self;
    ckpt_reader *inner = ckpt_reader_inner(reader, 0);
    if (!inner)
        return CKPT_FAIL_MEMORY(err, j->path);
    for (size_t i = part_at(j, offset), done = 0, length; done < size; done += length, i++) {
        const ckpt_join_part *part = &j->parts[i];
        uint64_t left = j->ends[i] - offset - done;
        length = ckpt_min(left, size - done);
        CKPT_TRY(ckpt_reader_read((uint8_t *)out + done, inner, part->extent,
                                  part->offset + part->size - left, length, err));
    }
    return CKPT_OK;
}

static ckpt_status verify_joined(const ckpt_provider *self, ckpt_reader *reader, ckpt_error *err)
{
    const join *j = (const join *)self;
    ckpt_reader *inner = ckpt_reader_inner(reader, 0);
    if (!inner)
        return CKPT_FAIL_MEMORY(err, j->path);
    for (size_t i = 0; i < j->count; i++)
        CKPT_TRY(ckpt_reader_verify(inner, j->parts[i].extent, err));
    return CKPT_OK;
}

ckpt_storage *ckpt_storage_joined(ckpt_doc *doc, const ckpt_join_part *parts, size_t count)
{
    join *j = ckpt_arena_alloc(&doc->arena, 1, sizeof *j + count * sizeof *j->ends);
    if (!j)
        return NULL;
    *j = (join){{read_joined, verify_joined, true}, doc->info.path, parts, count};
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        j->provider.divisible &= ckpt_extent_is_divisible(parts[i].extent);
        j->ends[i] = size += parts[i].size;
    }
    ckpt_storage *storage = ckpt_storage_provided(doc, &j->provider, size);
    if (storage)
        storage->extent->deflated = parts[0].extent->deflated;
    return storage;
}
