/* Files that no framework claims. The search by structure does all the work. */
#include "formats/formats.h"
#include "state/finder.h"

static int bid_pytorch(const ckpt_doc *doc)
{
    if (doc->info.format == CKPT_FORMAT_SAFETENSORS)
        return ckpt_value_equals(ckpt_value_get(doc->info.metadata, "format"), "pt")
                   ? CKPT_BID_FORMAT
                   : 0;
    /* In msgpack, what Flax's layout does not claim has the dotted names of a state dict. */
    if (ckpt_format_of(doc->info.format)->bare_arrays && doc->info.format != CKPT_FORMAT_MSGPACK)
        return 0;
    bool has_torch_tensors = doc->info.format != CKPT_FORMAT_PICKLE;
    for (uint32_t i = 0; i < doc->storage_count; i++)
        has_torch_tensors |= !doc->storages[i]->host_only;
    return has_torch_tensors ? CKPT_BID_FORMAT : 0;
}

static int bid_generic(const ckpt_doc *doc)
{
    (void)doc;
    return CKPT_BID_FALLBACK;
}

const ckpt_layout ckpt_layout_pytorch = {"pytorch", "PyTorch", bid_pytorch, NULL};
const ckpt_layout ckpt_layout_generic = {"generic", "unknown", bid_generic, NULL};
