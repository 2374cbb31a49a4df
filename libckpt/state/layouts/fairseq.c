/* fairseq, which keeps its counters with its data iterator and its history of optimizers. */
#include "state/finder.h"

static int bid(const ckpt_doc *doc)
{
    return ckpt_value_get(doc->root, "optimizer_history") && ckpt_value_get(doc->root, "model")
               ? CKPT_BID_NAMED
               : 0;
}

static void read_roles(ckpt_finder *finder)
{
    const ckpt_value *root = finder->doc->root,
                     *history = ckpt_value_get(root, "optimizer_history");
    finder->found->step =
        CKPT_COUNTER(ckpt_value_item(history, ckpt_value_count(history) - 1), "num_updates");
    finder->found->epoch = CKPT_COUNTER(ckpt_value_at(root, "extra_state/train_iterator"), "epoch");
    ckpt_claim(finder, CKPT_ROLE_WEIGHTS, "model");
    ckpt_claim(finder, CKPT_ROLE_EMA, "extra_state/ema");
    ckpt_claim(finder, CKPT_ROLE_PROGRESS, "extra_state");
}

const ckpt_layout ckpt_layout_fairseq = {"fairseq", "fairseq", bid, read_roles};
