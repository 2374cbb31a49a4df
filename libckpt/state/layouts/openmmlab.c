/* MMEngine, and MMCV before it. Both keep their counters in `meta`. */
#include <string.h>

#include "state/finder.h"
#include "state/wrappers.h"
#include "util/text.h"

static int bid_mmengine(const ckpt_doc *doc)
{
    bool named = ckpt_value_at(doc->root, "meta/mmengine_version") ||
                 (ckpt_value_get(doc->root, "meta") && ckpt_value_get(doc->root, "message_hub"));
    return named ? CKPT_BID_NAMED : 0;
}

/* Hooks save no state of their own, but the saved config, which is Python source, names them. */
static const char *configured_hooks(ckpt_doc *doc)
{
    const char *config = ckpt_value_string(ckpt_value_at(doc->root, "meta/cfg"));
    char text[400];
    ckpt_line line = ckpt_line_start(text, sizeof text);
    for (const char *end = config; end && (end = strstr(end, "Hook'")) && !line.cut; end++) {
        const char *start = end;
        while (start > config && start[-1] != '\'')
            start--;
        ckpt_line_print(&line, "%s%.*sHook", line.size ? ", " : "the config names ",
                        (int)(end - start), start);
    }
    return line.size ? ckpt_arena_copy(&doc->arena, text, line.size) : NULL;
}

static void read_mmengine(ckpt_finder *finder)
{
    const ckpt_value *root = finder->doc->root;
    const ckpt_value *live = ckpt_value_get(root, "ema_state_dict");
    finder->found->version = ckpt_value_string(ckpt_value_at(root, "meta/mmengine_version"));
    if (ckpt_value_count(live) > 0) {
        /* EMAHook swaps the two while saving. The live weights sit below "module.", beside its
         * counter. */
        ckpt_role *weights = ckpt_claim(finder, CKPT_ROLE_WEIGHTS, "ema_state_dict");
        ckpt_value *unwrapped = ckpt_map_new(finder->doc);
        for (size_t i = 0; i < ckpt_value_count(weights->tensors); i++) {
            const char *name =
                ckpt_below_module(ckpt_value_string(ckpt_value_key(weights->tensors, i)));
            if (name)
                ckpt_map_add(finder->doc, unwrapped, ckpt_string_new(finder->doc, name),
                             ckpt_value_item(weights->tensors, i));
        }
        if (ckpt_value_count(unwrapped) > 0)
            weights->tensors = unwrapped;
        ckpt_role *average = ckpt_claim(finder, CKPT_ROLE_EMA, "state_dict");
        average->updates = CKPT_COUNTER(live, "steps");
        average->remark =
            "EMAHook swaps the slots: the weights being trained are in ema_state_dict";
    } else {
        ckpt_claim(finder, CKPT_ROLE_WEIGHTS, "state_dict");
    }
    const char *hooks = configured_hooks(finder->doc);
    ckpt_claim(finder, CKPT_ROLE_HOOK, "message_hub")->remark = hooks;
    ckpt_claim(finder, CKPT_ROLE_PROGRESS, "meta");
    ckpt_claim(finder, CKPT_ROLE_CONFIG, "meta/cfg");
}

static int bid_mmcv(const ckpt_doc *doc)
{
    const ckpt_value *meta = ckpt_value_get(doc->root, "meta");
    bool counts = ckpt_value_get(meta, "epoch") && ckpt_value_get(meta, "iter") &&
                  (ckpt_value_get(meta, "env_info") || ckpt_value_get(meta, "hook_msgs") ||
                   ckpt_value_count(doc->root) <= 3);
    return ckpt_value_get(doc->root, "state_dict") &&
                   (ckpt_value_get(meta, "mmcv_version") || counts)
               ? CKPT_BID_STRUCTURE
               : 0;
}

static void read_mmcv(ckpt_finder *finder)
{
    finder->found->version =
        ckpt_value_string(ckpt_value_at(finder->doc->root, "meta/mmcv_version"));
    ckpt_claim(finder, CKPT_ROLE_WEIGHTS, "state_dict");
    ckpt_claim(finder, CKPT_ROLE_SCALER, "meta/fp16/loss_scaler");
    ckpt_claim(finder, CKPT_ROLE_HOOK, "meta/hook_msgs");
    ckpt_claim(finder, CKPT_ROLE_PROGRESS, "meta");
    ckpt_claim(finder, CKPT_ROLE_CONFIG, "meta/config");
}

const ckpt_layout ckpt_layout_mmengine = {"mmengine", "MMEngine", bid_mmengine, read_mmengine};
const ckpt_layout ckpt_layout_mmcv = {"mmcv", "MMCV", bid_mmcv, read_mmcv};
