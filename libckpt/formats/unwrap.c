/* A checkpoint inside a gzip file, or alone inside a ZIP. Readers need to seek, so it is unpacked
 * to a nameless temporary file. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "formats/formats.h"
#include "io/zip.h"
#include "util/bytes.h"
#include "util/error.h"
#include "util/text.h"

/* Tensors hardly compress, so more than this is not worth a disk's space. */
enum { MAX_RATIO = 50, ALLOWANCE = 64 << 20 };

static ckpt_status not_wrapped(const ckpt_source *outer, ckpt_error *err)
{
    return CKPT_FAIL(err, CKPT_FOREIGN, outer->path,
                     "it does not wrap one checkpoint; unpack it by hand");
}

static ckpt_status unpack_gzip(ckpt_output *output, const ckpt_source *outer, ckpt_error *err)
{
    gzFile stream = gzopen(outer->path, "rbe");
    uint8_t piece[32 << 10];
    int size = -1, problem = Z_OK;
    while (stream && (size = gzread(stream, piece, sizeof piece)) > 0 &&
           ckpt_output_position(output) < ALLOWANCE + MAX_RATIO * outer->size)
        ckpt_output_write(output, piece, (size_t)size);
    if (stream)
        problem = gzclose_r(stream);
    return size == 0 && problem == Z_OK ? CKPT_OK : not_wrapped(outer, err);
}

static ckpt_status unpack_zip(ckpt_output *output, ckpt_doc *doc, const ckpt_source *outer,
                              ckpt_error *err)
{
    ckpt_zip zip;
    ckpt_extent *only = NULL;
    size_t count = 0;
    CKPT_TRY(ckpt_zip_read(&zip, &doc->arena, &doc->reader, outer, err));
    for (size_t i = 0; i < zip.count; i++)
        if (!ckpt_name_starts(zip.records[i].record, "__MACOSX/") && count++ == 0)
            only = &zip.records[i];
    if (count != 1 || only->size > ALLOWANCE + MAX_RATIO * outer->size)
        return not_wrapped(outer, err);
    ckpt_output_copy(output, (ckpt_copy){only, 0, only->size});
    return CKPT_OK;
}

ckpt_status ckpt_unwrap(const ckpt_source **out, ckpt_doc *doc, const ckpt_source *outer,
                        ckpt_error *err)
{
    static const char action[] = "unpack it in the temporary folder";
    uint8_t magic[2];
    CKPT_TRY(ckpt_source_read(magic, outer, 0, sizeof magic, err));
    bool gzip = magic[0] == 0x1F && magic[1] == 0x8B;
    if (!gzip && (magic[0] != 'P' || magic[1] != 'K'))
        return not_wrapped(outer, err);
    const char *folder = secure_getenv("TMPDIR");
    ckpt_source *inner = ckpt_source_slice(&doc->arena, outer, 0, 0);
    if (!inner)
        return CKPT_FAIL_MEMORY(err, outer->path);
    if ((inner->fd =
             open(folder && *folder ? folder : P_tmpdir, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600)) < 0)
        return CKPT_FAIL_ERRNO(err, outer->path, action, errno);
    doc->unwrapped = inner;
    ckpt_output *output = ckpt_output_new(inner->fd, outer->path, action);
    if (!output)
        return CKPT_FAIL_MEMORY(err, outer->path);
    ckpt_status status =
        gzip ? unpack_gzip(output, outer, err) : unpack_zip(output, doc, outer, err);
    inner->size = ckpt_output_position(output);
    *out = inner;
    return ckpt_output_finish(output, status, err);
}
