/* DeepSpeed as we consolidate it: the weights, beside "optimizer" and the engine's own state. */
#include "core/walk.h"
#include "state/finder.h"
#include "util/error.h"

bool ckpt_is_deepspeed(const ckpt_value *value)
{
    return ckpt_value_at(value, "deepspeed/global_steps") != NULL;
}

static int bid(const ckpt_doc *doc)
{
    return ckpt_is_deepspeed(doc->root) ? CKPT_BID_NAMED : 0;
}

void ckpt_claim_deepspeed(ckpt_finder *finder, ckpt_value *save, const char *path,
                          bool with_weights)
{
    static const struct {
        ckpt_role_kind kind;
        const char *key;
    } parts[] = {{CKPT_ROLE_SCHEDULER, "lr_scheduler"},
                 {CKPT_ROLE_SCALER, "loss_scaler"},
                 {CKPT_ROLE_CONFIG, "ds_config"}};
    const ckpt_value *engine = ckpt_value_get(save, "deepspeed");
    ckpt_role weights = {.kind = CKPT_ROLE_WEIGHTS, .name = path, .path = path, .value = save};
    ckpt_mark_claimed(finder, save);
    weights.tensors = with_weights ? ckpt_weights_flatten(finder->doc, save) : NULL;
    if (ckpt_value_count(weights.tensors) > 0)
        ckpt_weights_add(finder, &weights)->remark =
            ckpt_value_get(engine, "module")
                ? "those that zero_to_fp32.py leaves out are in deepspeed/module"
                : NULL;
    for (size_t i = 0; i < CKPT_COUNT_OF(parts); i++) {
        ckpt_value *part = ckpt_value_get(engine, parts[i].key);
        if (ckpt_value_kind(part) != CKPT_NONE)
            ckpt_role_add(finder, parts[i].kind, part,
                          ckpt_path_below(finder->doc, path, "deepspeed/%s", parts[i].key),
                          parts[i].key);
    }
    finder->found->step = CKPT_COUNTER(engine, "global_steps");
    finder->found->epoch = CKPT_COUNTER(engine, "epoch");
}

static void read_roles(ckpt_finder *finder)
{
    ckpt_value *root = finder->doc->root;
    finder->found->version = ckpt_value_string(ckpt_value_at(root, "deepspeed/ds_version"));
    ckpt_claim_deepspeed(finder, root, "", true);
}

const ckpt_layout ckpt_layout_deepspeed = {"deepspeed", "DeepSpeed", bid, read_roles};
