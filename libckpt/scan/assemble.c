/* Whole tensors from boxes, and from flat partitions. Every piece is read once, front to back. */
#include "scan/assemble.h"

#include <inttypes.h>
#include <stdlib.h>

#include "scan/elements.h"
#include "util/bytes.h"
#include "util/error.h"

/* Interleaved chunks have a reader each, which sums their bytes as they pass. Beyond this many
 * they share, and are read once more to be verified. */
enum { MAX_LANES = 128 };

static ckpt_status provide(ckpt_value *tensor, ckpt_doc *doc, const ckpt_provider *provider,
                           ckpt_error *err)
{
    ckpt_tensor *whole = tensor->tensor;
    whole->storage = ckpt_storage_provided_as(doc, provider, whole->dtype, whole->count);
    return whole->storage ? CKPT_OK : ckpt_doc_exhausted(doc, err);
}

static ckpt_status take_lane(ckpt_reader **out, ckpt_reader *reader, size_t lane,
                             const ckpt_tensor *piece, ckpt_error *err)
{
    *out = ckpt_reader_inner(reader, lane);
    return *out ? CKPT_OK : CKPT_FAIL_MEMORY(err, piece->storage->extent->source->path);
}

/* ---- Boxes ---- */

typedef struct {
    ckpt_provider provider;
    ckpt_tensor whole;
    const ckpt_chunk *chunks; /* in the order of their first elements */
    size_t count;
} assembly;

/* Puts a chunk's elements, as they arrive, in their places in a range of the whole. */
typedef struct {
    const ckpt_tensor *whole;
    const ckpt_chunk *chunk;
    uint8_t *out;
    uint64_t out_first; /* in the whole */
    uint64_t next;      /* in the chunk */
    uint64_t run;       /* elements that are neighbours in both */
} scatter;

static uint64_t place_in_whole(const ckpt_tensor *whole, const ckpt_chunk *chunk, uint64_t index)
{
    uint64_t place = 0;
    for (int i = whole->rank - 1; i >= 0; i--) {
        uint64_t length = (uint64_t)chunk->tensor->shape[i];
        place += ((uint64_t)chunk->origin[i] + index % length) * (uint64_t)whole->strides[i];
        index /= length;
    }
    return place;
}

/* How many of the chunk's elements come before a place in the whole. */
static uint64_t count_before(const ckpt_tensor *whole, const ckpt_chunk *chunk, uint64_t place)
{
    uint64_t before = 0, slab = chunk->tensor->count;
    if (place > chunk->last)
        return slab;
    for (int i = 0; i < whole->rank; i++) {
        int64_t length = chunk->tensor->shape[i];
        int64_t at = (int64_t)place / whole->strides[i] % whole->shape[i] - chunk->origin[i];
        slab /= (uint64_t)length;
        if (at < 0)
            break;
        before += (uint64_t)(at < length ? at : length) * slab;
        if (at >= length)
            break;
    }
    return before;
}

static uint64_t run_length(const ckpt_tensor *whole, const ckpt_chunk *chunk)
{
    uint64_t run = 1;
    for (int i = whole->rank - 1; i >= 0; i--) {
        run *= (uint64_t)chunk->tensor->shape[i];
        if (chunk->tensor->shape[i] != whole->shape[i])
            break;
    }
    return run;
}

static ckpt_status scatter_runs(void *context, const void *elements, size_t size, ckpt_error *err)
{
    (void)err;
    scatter *s = context;
    size_t unit = ckpt_dtype_size(s->whole->dtype);
    for (size_t done = 0, count; done < size; done += count * unit, s->next += count) {
        count = ckpt_min(s->run - s->next % s->run, (size - done) / unit);
        memcpy(s->out + (place_in_whole(s->whole, s->chunk, s->next) - s->out_first) * unit,
               (const uint8_t *)elements + done, count * unit);
    }
    return CKPT_OK;
}

/* Whether all its elements are neighbours in the whole. */
static bool is_unbroken(const ckpt_chunk *chunk)
{
    return chunk->last - chunk->first < chunk->tensor->count;
}

static ckpt_status read_chunk(scatter *s, uint64_t count, ckpt_reader *reader, ckpt_error *err)
{
    const ckpt_tensor *part = s->chunk->tensor;
    if (!is_unbroken(s->chunk))
        return ckpt_elements_stream(part, s->next, count, reader, &(ckpt_sink){scatter_runs, s},
                                    err);
    uint64_t place = s->chunk->first + s->next - s->out_first;
    return ckpt_elements_copy(s->out + place * ckpt_dtype_size(part->dtype), part, s->next, count,
                              reader, err);
}

static size_t lane_of(const assembly *a, const ckpt_chunk *chunk)
{
    return is_unbroken(chunk) ? 0 : 1 + (size_t)(chunk - a->chunks) % MAX_LANES;
}

static ckpt_status read_assembled(void *out, const ckpt_provider *self, ckpt_reader *reader,
                                  uint64_t offset, size_t size, ckpt_error *err)
{
    const assembly *a = (const assembly *)self;
    size_t unit = ckpt_dtype_size(a->whole.dtype);
    uint64_t first = offset / unit, end = first + size / unit;
    for (const ckpt_chunk *chunk = a->chunks; chunk < a->chunks + a->count && chunk->first < end;
         chunk++) {
        if (chunk->last < first)
            continue;
        uint64_t from = count_before(&a->whole, chunk, first);
        scatter s = {&a->whole, chunk, out, first, from, run_length(&a->whole, chunk)};
        ckpt_reader *lane;
        CKPT_TRY(take_lane(&lane, reader, lane_of(a, chunk), chunk->tensor, err));
        CKPT_TRY(read_chunk(&s, count_before(&a->whole, chunk, end) - from, lane, err));
    }
    return CKPT_OK;
}

static ckpt_status verify_assembled(const ckpt_provider *self, ckpt_reader *reader, ckpt_error *err)
{
    const assembly *a = (const assembly *)self;
    for (const ckpt_chunk *chunk = a->chunks; chunk < a->chunks + a->count; chunk++) {
        ckpt_reader *lane;
        CKPT_TRY(take_lane(&lane, reader, 0, chunk->tensor, err));
        CKPT_TRY(ckpt_tensor_verify(chunk->tensor, lane, err));
    }
    return CKPT_OK;
}

static bool lies_inside(const ckpt_tensor *whole, const ckpt_chunk *chunk)
{
    for (int i = 0; i < whole->rank; i++)
        if (chunk->origin[i] < 0 || chunk->origin[i] > whole->shape[i] - chunk->tensor->shape[i])
            return false;
    return true;
}

static bool meet_along(const ckpt_chunk *a, const ckpt_chunk *b, int axis)
{
    return a->origin[axis] < b->origin[axis] + b->tensor->shape[axis] &&
           b->origin[axis] < a->origin[axis] + a->tensor->shape[axis];
}

static int by_origin(const void *left, const void *right, void *axis)
{
    int64_t a = ((const ckpt_chunk *)left)->origin[*(int *)axis],
            b = ((const ckpt_chunk *)right)->origin[*(int *)axis];
    return (a > b) - (a < b);
}

static int by_first(const void *left, const void *right)
{
    uint64_t a = ((const ckpt_chunk *)left)->first, b = ((const ckpt_chunk *)right)->first;
    return (a > b) - (a < b);
}

/* Sweeps along the most finely cut axis, where each chunk has the fewest others beside it. */
static bool any_overlap(const ckpt_tensor *whole, ckpt_chunk *chunks, size_t count)
{
    if (whole->rank == 0 || count < 2)
        return count > 1;
    int axis = 0;
    double fewest = (double)count;
    for (int i = 0; i < whole->rank; i++) {
        double abreast = 0;
        for (size_t c = 0; c < count; c++)
            abreast += (double)chunks[c].tensor->shape[i] / (double)whole->shape[i];
        if (abreast < fewest) {
            fewest = abreast;
            axis = i;
        }
    }
    qsort_r(chunks, count, sizeof *chunks, by_origin, &axis);
    for (size_t a = 0; a < count; a++)
        for (size_t b = a + 1; b < count && meet_along(&chunks[a], &chunks[b], axis); b++) {
            int met = 0;
            while (met < whole->rank && meet_along(&chunks[a], &chunks[b], met))
                met++;
            if (met == whole->rank)
                return true;
        }
    return false;
}

static ckpt_status check_tiling(const ckpt_doc *doc, const ckpt_tensor *whole, ckpt_chunk *chunks,
                                size_t count, const char *name, ckpt_error *err)
{
    uint64_t covered = 0;
    for (size_t i = 0; i < count; i++) {
        if (!lies_inside(whole, &chunks[i]))
            return CKPT_FAIL(err, CKPT_INCOMPLETE, doc->info.path, "a chunk of %s lies outside it",
                             name);
        covered += chunks[i].tensor->count; /* can wrap only if they overlap */
    }
    if (any_overlap(whole, chunks, count))
        return CKPT_FAIL(err, CKPT_INCOMPLETE, doc->info.path, "the chunks of %s overlap", name);
    if (covered != whole->count)
        return CKPT_FAIL(err, CKPT_INCOMPLETE, doc->info.path,
                         "the chunks of %s cover %" PRIu64 " of its %" PRIu64 " elements", name,
                         covered, whole->count);
    return CKPT_OK;
}

ckpt_status ckpt_tensor_assemble(ckpt_value **out, ckpt_doc *doc, const ckpt_tensor *view,
                                 ckpt_chunk *chunks, size_t count, const char *name,
                                 ckpt_error *err)
{
    assembly *a = ckpt_arena_alloc(&doc->arena, 1, sizeof *a);
    if (!a || !(*out = ckpt_value_new(doc, CKPT_NONE)))
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(ckpt_tensor_init(doc, *out, view, err));
    *a = (assembly){{read_assembled, verify_assembled, true}, *(*out)->tensor, chunks, count};
    CKPT_TRY(check_tiling(doc, &a->whole, chunks, count, name, err));
    for (size_t i = 0; i < count; i++) {
        a->provider.divisible &= ckpt_tensor_is_divisible(chunks[i].tensor);
        chunks[i].first = place_in_whole(&a->whole, &chunks[i], 0);
        chunks[i].last = place_in_whole(&a->whole, &chunks[i], chunks[i].tensor->count - 1);
    }
    qsort(chunks, count, sizeof *chunks, by_first);
    return provide(*out, doc, &a->provider, err);
}

/* ---- Flat partitions ---- */

typedef struct {
    ckpt_provider provider;
    ckpt_windows windows;
    uint64_t count;
} joining;

/* What one part gives to a range of the joined windows. */
typedef struct {
    const ckpt_tensor *part;
    uint64_t first, count;
} share;

/* Moves `range` past the share of the part. */
static share next_share(const ckpt_windows *windows, size_t index, share *range)
{
    const ckpt_tensor *part = windows->parts[index];
    uint64_t length =
        ckpt_min(windows->length, part->count - ckpt_min(windows->start, part->count));
    uint64_t skipped = ckpt_min(range->first, length);
    share given = {part, windows->start + skipped, ckpt_min(range->count, length - skipped)};
    range->first -= skipped;
    range->count -= given.count;
    return given;
}

static ckpt_status read_joined(void *out, const ckpt_provider *self, ckpt_reader *reader,
                               uint64_t offset, size_t size, ckpt_error *err)
{
    const ckpt_windows *windows = &((const joining *)self)->windows;
    size_t unit = ckpt_dtype_size(windows->parts[0]->dtype);
    share range = {.first = windows->skipped + offset / unit, .count = size / unit};
    for (size_t i = 0; i < windows->count && range.count > 0; i++) {
        share given = next_share(windows, i, &range);
        ckpt_reader *lane;
        CKPT_TRY(take_lane(&lane, reader, 0, given.part, err));
        CKPT_TRY(ckpt_elements_copy(out, given.part, given.first, given.count, lane, err));
        out = (uint8_t *)out + given.count * unit;
    }
    return CKPT_OK;
}

static ckpt_status verify_joined(const ckpt_provider *self, ckpt_reader *reader, ckpt_error *err)
{
    const joining *j = (const joining *)self;
    share range = {.first = j->windows.skipped, .count = j->count};
    for (size_t i = 0; i < j->windows.count && range.count > 0; i++) {
        share given = next_share(&j->windows, i, &range);
        ckpt_reader *lane;
        CKPT_TRY(take_lane(&lane, reader, 0, given.part, err));
        if (given.count > 0)
            CKPT_TRY(ckpt_tensor_verify(given.part, lane, err));
    }
    return CKPT_OK;
}

ckpt_status ckpt_tensor_join(ckpt_value **out, ckpt_doc *doc, const ckpt_tensor *view,
                             const ckpt_windows *windows, const char *name, ckpt_error *err)
{
    joining *j = ckpt_arena_alloc(&doc->arena, 1, sizeof *j);
    if (!j || !(*out = ckpt_value_new(doc, CKPT_NONE)))
        return ckpt_doc_exhausted(doc, err);
    ckpt_tensor whole = {
        .dtype = windows->parts[0]->dtype, .rank = view->rank, .shape = view->shape};
    CKPT_TRY(ckpt_tensor_init(doc, *out, &whole, err));
    *j = (joining){{read_joined, verify_joined, true}, *windows, (*out)->tensor->count};
    share range = {.first = windows->skipped, .count = j->count};
    for (size_t i = 0; i < windows->count; i++) {
        j->provider.divisible &= ckpt_tensor_is_divisible(windows->parts[i]);
        next_share(windows, i, &range);
    }
    if (range.count > 0)
        return CKPT_FAIL(err, CKPT_INCOMPLETE, doc->info.path,
                         "the ranks hold %" PRIu64 " of the %" PRIu64 " elements of %s",
                         j->count - range.count, j->count, name);
    return provide(*out, doc, &j->provider, err);
}
