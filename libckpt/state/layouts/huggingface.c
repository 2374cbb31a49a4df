/* Hugging Face's Trainer, Accelerate and save_pretrained, whose root is keyed by file name. */
#include <string.h>

#include "formats/folders/shards.h"
#include "state/finder.h"
#include "util/text.h"

#define SHARD "?(" CKPT_SHARD_NUMBERS ")"

static int bid(const ckpt_doc *doc)
{
    return doc->info.format == CKPT_FORMAT_HUGGINGFACE ||
                   ckpt_value_get(doc->root, "trainer_state.json") ||
                   ckpt_value_get(doc->root, "random_states_0.pkl") ||
                   ckpt_value_get(doc->root, "config.json") ||
                   ckpt_value_get(doc->root, "adapter_config.json")
               ? CKPT_BID_NAMED
               : 0;
}

static bool is_named(const ckpt_value *root, size_t index, const char *pattern)
{
    const char *name = ckpt_value_string(ckpt_value_key(root, index));
    return name && ckpt_name_matches(name, pattern);
}

/* Shards that an index lists come first, so one with another total is left from an older save. */
static bool is_of_same_set(const char *first, const char *name)
{
    const char *total = strstr(first, "-of-");
    return total && ckpt_name_ends(name, total);
}

/* Several files are the shards of one model. Returns whether there is any. With `shadowed`, they
 * are another copy of a model that has its role already. */
static bool claim_model(ckpt_finder *finder, const char *pattern, bool shadowed)
{
    ckpt_doc *doc = finder->doc;
    ckpt_value *files = ckpt_list_new(doc), *united = ckpt_map_new(doc);
    ckpt_role role = {.kind = CKPT_ROLE_WEIGHTS};
    for (size_t i = 0; united && i < ckpt_value_count(doc->root); i++) {
        ckpt_value *file = ckpt_value_item(doc->root, i);
        if (!is_named(doc->root, i, pattern) || file->kind != CKPT_MAP)
            continue;
        const char *name = ckpt_value_key(doc->root, i)->text.data;
        ckpt_mark_claimed(finder, file);
        if (role.path && !is_of_same_set(role.path, name))
            continue;
        ckpt_value_append(doc, files, file);
        ckpt_value_extend(doc, united, file->items.slots, file->items.used);
        if (!role.path)
            role.path = role.name = name;
    }
    bool sharded = ckpt_value_count(files) > 1;
    role.value = sharded ? united : ckpt_value_item(files, 0);
    role.tensors = shadowed ? NULL : ckpt_weights_flatten(doc, role.value);
    ckpt_role *added = ckpt_value_count(role.tensors) ? ckpt_weights_add(finder, &role) : NULL;
    if (added && sharded) {
        added->shards = files;
        added->remark = "together with the other shards";
    }
    return role.value != NULL;
}

static void claim_files(ckpt_finder *finder, ckpt_role_kind kind, const char *pattern)
{
    const ckpt_value *root = finder->doc->root;
    for (size_t i = 0; i < ckpt_value_count(root); i++)
        if (is_named(root, i, pattern))
            ckpt_role_add_at(finder, kind, ckpt_value_item(root, i),
                             &(ckpt_path){.key = ckpt_value_key(root, i), .index = i});
}

/* The first of the patterns, which end with NULL, that any file has. */
static bool claim_preferred(ckpt_finder *finder, const char *const *patterns)
{
    bool found = false;
    for (; *patterns; patterns++)
        found |= claim_model(finder, *patterns, found);
    return found;
}

/* The same model again: a variant, for another framework, or as FSDP saves it for resuming. */
static void pass_over_copies(ckpt_finder *finder)
{
    const ckpt_value *root = finder->doc->root;
    for (size_t i = 0; i < ckpt_value_count(root); i++)
        if (is_named(root, i,
                     "@(?(pytorch_|adapter_|diffusion_pytorch_)model.*.@(safetensors|bin)|"
                     "?(diffusion_)flax_model" SHARD ".msgpack|rust_model.ot|"
                     "consolidated*.@(safetensors|pth)|pytorch_model_fsdp@(.bin|_0))"))
            ckpt_mark_claimed(finder, ckpt_value_item(root, i));
}

static void read_roles(ckpt_finder *finder)
{
    const ckpt_value *root = finder->doc->root, *state = ckpt_value_get(root, "trainer_state.json");
    /* In the order in which transformers looks for them. An adapter is a model of its own. */
    bool found = claim_preferred(
        finder, CKPT_NAMES("?(diffusion_pytorch_)model.safetensors",
                           "?(diffusion_pytorch_)model" SHARD ".safetensors",
                           "?(diffusion_)pytorch_model.bin", "pytorch_model" SHARD ".bin"));
    found |= claim_preferred(finder, CKPT_NAMES("adapter_model.safetensors", "adapter_model.bin"));
    if (found)
        pass_over_copies(finder);
    for (size_t i = 0; i < ckpt_value_count(root); i++)
        if (is_named(root, i, "*") && ckpt_is_deepspeed(ckpt_value_item(root, i)))
            ckpt_claim_deepspeed(finder, ckpt_value_item(root, i),
                                 ckpt_value_key(root, i)->text.data, !found);
    claim_files(finder, CKPT_ROLE_SCHEDULER, "scheduler?(_+([0-9])).@(pt|bin)");
    claim_files(finder, CKPT_ROLE_RNG, "@(rng_state*.pth|random_states_*.pkl)");
    claim_files(finder, CKPT_ROLE_PROGRESS,
                "@(trainer_state.json|sampler*.bin|dl_state_dict*.bin)");
    claim_files(finder, CKPT_ROLE_CONFIG, "@(?(adapter_)config.json|training_args.bin)");
    finder->found->version =
        ckpt_value_string(ckpt_value_at(root, "config.json/transformers_version"));
    if (!state)
        return;
    double epoch; /* the Trainer counts fractions */
    finder->found->step = CKPT_COUNTER(state, "global_step");
    if (ckpt_value_float(&epoch, ckpt_value_get(state, "epoch")) && epoch >= 0 && epoch < 0x1p53)
        finder->found->epoch = (int64_t)epoch;
}

const ckpt_layout ckpt_layout_huggingface = {"huggingface", "Hugging Face", bid, read_roles};
