/* Reads IDX, the format of MNIST: two zero bytes, an element type, a rank, big-endian sizes, and
 * the elements. ISA-L inflates gzipped files straight into the array. */
#include "base/files.h"
#include "data/source.h"

#include <endian.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <string.h>

enum { IDX_UNSIGNED_BYTE = 0x08, DEFLATE_MAX_RATIO = 1032, MAX_PIECE = 1 << 30 };

typedef struct {
    uint8_t *next;
    size_t left;
    struct inflate_state *gzip; /* NULL for a plain file */
    bool damaged;
} stream;

static uint32_t piece_of(size_t size)
{
    return size < MAX_PIECE ? (uint32_t)size : MAX_PIECE;
}

/* Makes one call to the inflater, and returns the bytes that it gave. */
static size_t inflate_some(uint8_t *out, stream *in, size_t size)
{
    struct inflate_state *gzip = in->gzip;
    if (gzip->block_state == ISAL_BLOCK_FINISH) { /* gzip files may be concatenated */
        isal_inflate_reset(gzip);
        gzip->crc_flag = ISAL_GZIP;
    }
    gzip->next_in = in->next;
    gzip->avail_in = piece_of(in->left);
    gzip->next_out = out;
    gzip->avail_out = piece_of(size);
    in->damaged = isal_inflate(gzip) != ISAL_DECOMP_OK;
    in->left -= (size_t)(gzip->next_in - in->next);
    in->next = gzip->next_in;
    return (size_t)(gzip->next_out - out);
}

static bool take(void *out, stream *in, size_t size)
{
    if (!in->gzip) {
        if (size > in->left)
            return false;
        memcpy(out, in->next, size);
        in->next += size;
        in->left -= size;
        return true;
    }
    for (size_t done = 0; done < size;) {
        size_t before = in->left;
        if (!before && in->gzip->block_state == ISAL_BLOCK_FINISH)
            return false;
        size_t got = inflate_some((uint8_t *)out + done, in, size - done);
        if (in->damaged || (!got && in->left == before))
            return false;
        done += got;
    }
    return true;
}

/* Reading on to the end also makes the inflater compare its checksum. */
static bool ends_here(stream *in)
{
    uint8_t extra;
    return !take(&extra, in, 1) && !in->damaged &&
           (!in->gzip || in->gzip->block_state == ISAL_BLOCK_FINISH);
}

static ckpt_status fail_broken(const data_array *array, ckpt_error *err)
{
    return ckpt_fail(err, CKPT_DAMAGED, "%s: is cut short or damaged; fetch the file again",
                     array->path);
}

static ckpt_status read_header(shape *out, const data_array *array, stream *in, ckpt_error *err)
{
    uint8_t magic[4];
    if (!take(magic, in, sizeof magic))
        return fail_broken(array, err);
    if (magic[0] || magic[1] || magic[2] != IDX_UNSIGNED_BYTE || !magic[3] || magic[3] > MAX_RANK)
        return ckpt_fail(err, CKPT_FOREIGN,
                         "%s: is not an IDX file of unsigned bytes; convert it to one",
                         array->path);
    out->rank = magic[3];
    for (int i = 0; i < out->rank; i++) {
        uint32_t size;
        if (!take(&size, in, sizeof size))
            return fail_broken(array, err);
        if (size == 0)
            return ckpt_fail(err, CKPT_INVALID, "%s: holds no data; use another file", array->path);
        out->sizes[i] = be32toh(size);
    }
    return CKPT_OK;
}

static ckpt_status read_array(data_array *array, stream *in, size_t largest, ckpt_error *err)
{
    shape all = {0};
    TRY(read_header(&all, array, in, err));
    size_t count = 1;
    for (int i = 0; i < all.rank; i++)
        if (__builtin_mul_overflow(count, all.sizes[i], &count) || count > largest)
            return fail_broken(array, err);
    shape sample = {all.rank - 1, {0}};
    memcpy(sample.sizes, all.sizes + 1, (MAX_RANK - 1) * sizeof *all.sizes);
    array->pixels = sample.rank > 0;
    array->image = sample.rank > 1;
    TRY(array_allocate(array, CELL_BYTE, all.sizes[0], sample, err));
    return take(array->values, in, count) && ends_here(in) ? CKPT_OK : fail_broken(array, err);
}

static ckpt_status decode(data_array *array, const char *file, size_t size, ckpt_error *err)
{
    stream in = {.next = (uint8_t *)file, .left = size};
    if (size < 2 || memcmp(file, "\x1f\x8b", 2) != 0)
        return read_array(array, &in, size, err);
    struct inflate_state gzip;
    isal_inflate_init(&gzip);
    gzip.crc_flag = ISAL_GZIP;
    in.gzip = &gzip;
    return read_array(array, &in, size * DEFLATE_MAX_RATIO, err);
}

static ckpt_status add_file(dataset *set, const section *files, const char *name, ckpt_error *err)
{
    char *path;
    TRY(source_path(&path, files, name, err));
    ckpt_status status = source_add_array(set, name, path, err);
    free(path);
    return status;
}

static ckpt_status list(dataset *set, ckpt_error *err)
{
    section files;
    TRY(section_object(&files, &set->place, "files", SECTION_REQUIRED, err));
    if (!files.json->child)
        return section_fail(&files, NULL, err, "is empty; map the model's inputs to IDX files");
    for (const cJSON *item = files.json->child; item; item = item->next)
        TRY(add_file(set, &files, item->string, err));
    return allow_only_arrays(&files, set->original ? set->original : set, err);
}

static ckpt_status load(dataset *set, ckpt_error *err)
{
    for (size_t i = 0; i < set->array_count; i++) {
        char *file;
        size_t size;
        if (file_read(&file, &size, set->arrays[i].path, err) != CKPT_OK)
            return source_fail_missing(set, err);
        ckpt_status status = decode(&set->arrays[i], file, size, err);
        free(file);
        TRY(status);
    }
    return CKPT_OK;
}

const data_source source_files = {"files", list, load};
