/* The layout that ckpt_state_build writes. */
#include <inttypes.h>

#include "state/finder.h"

static int bid(const ckpt_doc *doc)
{
    bool ours = ckpt_value_is(ckpt_value_get(doc->root, "schema"), CKPT_INT) &&
                ckpt_value_get(doc->root, "optimizers") && ckpt_value_get(doc->root, "progress");
    return ours ? CKPT_BID_NAMED : 0;
}

static void read_roles(ckpt_finder *finder)
{
    const ckpt_value *root = finder->doc->root;
    finder->found->version = ckpt_arena_print(&finder->doc->arena, "schema %" PRId64,
                                              ckpt_value_get(root, "schema")->integer);
    ckpt_claim(finder, CKPT_ROLE_WEIGHTS, "model");
    ckpt_claim(finder, CKPT_ROLE_EMA, "ema/model")->updates =
        CKPT_COUNTER(ckpt_value_get(root, "ema"), "updates");
    ckpt_claim_each(finder, CKPT_ROLE_SCHEDULER, "schedulers");
    ckpt_claim_each(finder, CKPT_ROLE_HOOK, "hooks");
    ckpt_claim(finder, CKPT_ROLE_SCALER, "scaler");
    ckpt_claim(finder, CKPT_ROLE_RNG, "rng");
    ckpt_claim(finder, CKPT_ROLE_PROGRESS, "progress");
    ckpt_claim(finder, CKPT_ROLE_CONFIG, "config");
}

const ckpt_layout ckpt_layout_own = {"ckpt", "ckpt", bid, read_roles};
