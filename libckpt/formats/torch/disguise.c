/* Files that are valid in one format, and that torch.load reads as another. It takes what starts
 * like a ZIP as one, else what tarfile opens as a tar, and unpickles the rest from the first byte.
 */
#include "formats/pickle/pickle.h"
#include "formats/torch/torch.h"
#include "io/zip.h"

static ckpt_status could_import(bool *out, ckpt_doc *doc, const ckpt_head *head, ckpt_error *err)
{
    /* These fail on an empty stack. Many a safetensors length starts with one. */
    if (strchr("0Php", head->bytes[0]))
        return CKPT_OK;
    size_t imports;
    ckpt_extent *whole = ckpt_extent_new(&doc->arena, doc->source, 0, doc->source->size);
    if (!whole)
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(ckpt_pickle_count_imports(&imports, &doc->reader, whole, err));
    *out = imports > 0;
    return CKPT_OK;
}

ckpt_status ckpt_note_disguise(ckpt_doc *doc, const ckpt_head *head, ckpt_error *err)
{
    ckpt_format format = doc->info.format;
    bool zip = ckpt_load_le(head->bytes, 4) == CKPT_ZIP_LOCAL, tar = false, pickle = false;
    if (zip && format != CKPT_FORMAT_SAFETENSORS)
        return CKPT_OK;
    if (format != CKPT_FORMAT_TORCH_TAR)
        CKPT_TRY(ckpt_tar_opens(&tar, doc->source, head, err));
    if (format != CKPT_FORMAT_TORCH_LEGACY && format != CKPT_FORMAT_PICKLE)
        CKPT_TRY(could_import(&pickle, doc, head, err));
    if (zip || tar || pickle)
        ckpt_doc_note_flaw(
            doc, "it looks like the %s format, but torch.load would read it as %s; do not load it",
            ckpt_format_name(format),
            zip   ? "a ZIP"
            : tar ? "a tar"
                  : "a pickle that imports code");
    return CKPT_OK;
}
