/* PyTorch Lightning, from before it saved its version. */
#include "core/walk.h"
#include "state/finder.h"

static const char *version_of(const ckpt_value *root)
{
    const ckpt_value *version = ckpt_value_get(root, "pytorch-lightning_version");
    return ckpt_value_string(
        version ? version
                : ckpt_value_get(root, "pytorch-ligthning_version")); /* an early misspelling */
}

static int bid(const ckpt_doc *doc)
{
    if (version_of(doc->root))
        return CKPT_BID_NAMED;
    return ckpt_value_get(doc->root, "optimizer_states") && ckpt_value_get(doc->root, "state_dict")
               ? CKPT_BID_STRUCTURE
               : 0;
}

/* StochasticWeightAveraging and the common EMA callbacks keep their average in their own state. */
static void claim_callback_averages(ckpt_finder *finder)
{
    const ckpt_value *callbacks = ckpt_value_get(finder->doc->root, "callbacks");
    const ckpt_path top = {.part = "callbacks"};
    for (size_t i = 0; i < ckpt_value_count(callbacks); i++) {
        const ckpt_value *state = ckpt_value_item(callbacks, i);
        ckpt_path callback = {.parent = &top, .key = ckpt_value_key(callbacks, i), .index = i};
        for (size_t j = 0; j < ckpt_value_count(state); j++) {
            ckpt_path entry = {.parent = &callback, .key = ckpt_value_key(state, j), .index = j};
            ckpt_value *average = ckpt_value_item(state, j);
            ckpt_value *tensors = ckpt_name_says_average(ckpt_path_name(&entry))
                                      ? ckpt_weights_flatten(finder->doc, average)
                                      : NULL;
            if (ckpt_value_count(tensors) == 0)
                continue;
            ckpt_role *role = ckpt_role_add_at(finder, CKPT_ROLE_EMA, average, &entry);
            role->tensors = tensors;
            role->updates = ckpt_average_updates(state);
        }
    }
}

static void read_roles(ckpt_finder *finder)
{
    const ckpt_value *root = finder->doc->root;
    finder->found->version = version_of(root);
    if (ckpt_value_get(root, "current_model_state")) {
        ckpt_claim(finder, CKPT_ROLE_WEIGHTS, "current_model_state");
        ckpt_role *average = ckpt_claim(finder, CKPT_ROLE_EMA, "state_dict");
        average->updates = ckpt_average_updates(ckpt_value_get(root, "averaging_state"));
        average->remark = "WeightAveraging saves the average in state_dict";
        ckpt_claim(finder, CKPT_ROLE_HOOK, "averaging_state");
    } else {
        ckpt_claim(finder, CKPT_ROLE_WEIGHTS, "state_dict");
    }
    claim_callback_averages(finder);
    ckpt_claim_each(finder, CKPT_ROLE_HOOK, "callbacks");
    ckpt_claim(finder, CKPT_ROLE_PROGRESS, "loops");
}

const ckpt_layout ckpt_layout_lightning = {"lightning", "Lightning", bid, read_roles};
