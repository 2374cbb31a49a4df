/* timm's CheckpointSaver. Its keys say what they are, so only the name is ours to add. */
#include "state/finder.h"

static int bid(const ckpt_doc *doc)
{
    /* PyTorch's ImageNet example has "arch" and "state_dict" too, but no "version". */
    bool matches = ckpt_value_get(doc->root, "arch") && ckpt_value_get(doc->root, "state_dict") &&
                   CKPT_COUNTER(doc->root, "version") == 2;
    return matches ? CKPT_BID_STRUCTURE : 0;
}

const ckpt_layout ckpt_layout_timm = {"timm", "timm", bid, NULL};
