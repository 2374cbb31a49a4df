/* Names the things that people mistake for checkpoints. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "formats/formats.h"
#include "util/bytes.h"
#include "util/error.h"

static const char lfs_pointer[] =
    "this is a Git LFS pointer, not the checkpoint; run `git lfs pull`";
static const char annex_pointer[] =
    "this is a git-annex pointer, not the checkpoint; run `git annex get`";
static const char web_page[] =
    "this is a web page, not a checkpoint: the download failed; fetch it again";

static const struct {
    const char *start, *explanation;
} signatures[] = {
    {"version https://git-lfs", lfs_pointer},
    {"/annex/objects/", annex_pointer},
    {"<!doctype", web_page},
    {"<html", web_page},
    {"<?xml", web_page},
    {"\x1f\x8b", "this is compressed with gzip; unpack it first"},
    {"BZh", "this is compressed with bzip2; unpack it first"},
    {"\xfd\x37zXZ", "this is compressed with xz; unpack it first"},
    {"\x28\xb5\x2f\xfd", "this is compressed with zstd; unpack it first"},
    {"7z\xbc\xaf", "this is a 7-Zip archive; unpack it first"},
    {"Rar!", "this is a RAR archive; unpack it first"},
    {"GGUF", "this is a GGUF model, which ckpt does not read; use the checkpoint it was made from"},
    {"\x89HDF", "this is an HDF5 file, which ckpt does not read; open it with Keras or h5py"},
};

static const char *explain(const char *head, size_t size)
{
    if (size == 0)
        return "the file is empty: its save or download never began; fetch it again, or use an "
               "earlier save";
    const char *start = head + (strncmp(head, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    start += strspn(start, " \t\r\n");
    for (size_t i = 0; i < CKPT_COUNT_OF(signatures); i++)
        if (strncasecmp(start, signatures[i].start, strlen(signatures[i].start)) == 0)
            return signatures[i].explanation;
    if (size < 9)
        return "the file is cut short, or is not a checkpoint: it has only a few bytes; fetch it "
               "again, or use an earlier save";
    size_t zeros = 0, printable = 0;
    for (size_t i = 0; i < size; i++) {
        zeros += head[i] == 0;
        printable += (uint8_t)head[i] >= ' ' || (head[i] >= '\t' && head[i] <= '\r');
    }
    if (zeros == size)
        return "the file begins with zeros: its data never reached the disk; fetch it again, or "
               "use an earlier save";
    if (printable == size)
        return "this is text, not a checkpoint; check the path";
    return "this is not a checkpoint in any format that ckpt reads; check the path, or fetch it "
           "again";
}

ckpt_status ckpt_explain_foreign(const ckpt_doc *doc, ckpt_error *err)
{
    char head[513] = {0};
    size_t size = ckpt_min(sizeof head - 1, doc->source->size);
    CKPT_TRY(ckpt_source_read(head, doc->source, 0, size, err));
    const char *explanation = explain(head, size), *hash = strstr(head, "oid sha256:"),
               *length = strstr(head, "\nsize ");
    if (explanation == lfs_pointer && hash && length)
        return CKPT_FAIL(err, CKPT_POINTER, doc->info.path, "%s to fetch its %llu bytes (%.71s)",
                         explanation, strtoull(length + strlen("\nsize "), NULL, 10),
                         hash + strlen("oid "));
    return CKPT_FAIL(
        err,
        (explanation == lfs_pointer || explanation == annex_pointer ? CKPT_POINTER : CKPT_FOREIGN),
        doc->info.path, "%s", explanation);
}
