/* Folders: sets that lack a part, and JSON files that do not fit the weights or the loader. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "rules/checker.h"
#include "util/text.h"

enum { MAX_LAYERS = 4096 };

/* Other models share layers or pad their vocabulary, in ways that only their code tells. */
static const char *const plain_models[] = {
    "bert",    "bloom",   "falcon", "gemma", "gemma2", "gpt2",  "gpt_neox", "gptj",    "llama",
    "mistral", "mixtral", "olmo2",  "opt",   "phi3",   "qwen2", "qwen3",    "roberta", NULL};

typedef struct {
    const ckpt_value *embedding;
    bool embedding_is_nested; /* in a base model, as it is in one with a head */
    bool has_head, has_layers;
    bool layers[MAX_LAYERS];
} inventory;

static void note_layer(inventory *found, const char *name)
{
    static const char *const lists[] = {"layers.", "layer.", "h."};
    for (const char *at = name; at; at = strchr(at, '.') ? strchr(at, '.') + 1 : NULL)
        for (size_t i = 0; i < CKPT_COUNT_OF(lists); i++) {
            char *end = NULL;
            unsigned long index =
                ckpt_name_starts(at, lists[i]) ? strtoul(at + strlen(lists[i]), &end, 10) : 0;
            if (end && *end == '.' && index < MAX_LAYERS)
                found->has_layers = found->layers[index] = true;
        }
}

static void take_inventory(inventory *found, const ckpt_value *weights)
{
    for (size_t i = 0; i < ckpt_value_count(weights); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(weights, i));
        if (!name)
            continue;
        note_layer(found, name);
        found->has_head |= strstr(name, "lm_head") || strstr(name, "embed_out");
        if (ckpt_name_matches(name, "?(*.)@(embed_tokens|embed_in|wte|word_embeddings).weight")) {
            found->embedding = ckpt_value_item(weights, i);
            found->embedding_is_nested = ckpt_name_matches(name, "@(model|transformer|gpt_neox).*");
        }
    }
}

static void compare_embeddings(ckpt_checker *c, const ckpt_value *config, const inventory *found)
{
    const ckpt_tensor *embedding = ckpt_value_tensor(found->embedding);
    int64_t words = CKPT_COUNTER(config, "vocab_size");
    if (embedding && embedding->rank == 2 && words > 0 && embedding->shape[0] != words)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(found->embedding, NULL),
                   "it has %" PRId64 " rows, and config.json has a vocab_size of %" PRId64,
                   embedding->shape[0], words);
    const char *class =
        ckpt_value_string(ckpt_value_item(ckpt_value_get(config, "architectures"), 0));
    bool tied = true;
    ckpt_value_bool(&tied, ckpt_value_get(config, "tie_word_embeddings"));
    if (!class || !ckpt_name_matches(class, "*@(ForCausalLM|LMHeadModel)"))
        return;
    if (!tied && !found->has_head && found->embedding_is_nested)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                   "it has no lm_head.weight, and config.json does not tie it to the embedding, so "
                   "it would be random");
    if (!embedding && !found->has_head && found->has_layers)
        ckpt_found(
            c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
            "it has neither the token embedding nor lm_head.weight, so both would be random");
}

static ckpt_status detect_config_mismatch(ckpt_checker *c)
{
    const ckpt_value *config = c->doc->model_config;
    const ckpt_role *weights = ckpt_nth_role(c, CKPT_ROLE_WEIGHTS, 0);
    const char *type = ckpt_value_string(ckpt_value_get(config, "model_type"));
    if (!weights || !type || !ckpt_name_among(type, plain_models) ||
        ckpt_value_get(config, "auto_map") || ckpt_value_get(config, "quantization_config") ||
        ckpt_value_get(c->doc->root, "adapter_config.json"))
        return CKPT_OK;
    inventory found = {0};
    take_inventory(&found, weights->tensors);
    int64_t layers = CKPT_COUNTER(config, "num_hidden_layers", "n_layer");
    for (int64_t i = 0; found.has_layers && i < layers && i < MAX_LAYERS; i++)
        if (!found.layers[i]) {
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                       "config.json has %" PRId64 " layers, and layer %" PRId64 " has no weights",
                       layers, i);
            break;
        }
    compare_embeddings(c, config, &found);
    return CKPT_OK;
}

static ckpt_status detect_misencoded(ckpt_checker *c)
{
    for (size_t i = 0; i < ckpt_value_count(c->doc->misencoded); i++)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                   "%s begins with a byte order mark or is not UTF-8, so transformers refuses it",
                   ckpt_show(c, ckpt_value_item(c->doc->misencoded, i)));
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_json_encoding = {
    {"json-encoding", "An editor saved one of its JSON files in a way that Python's json refuses",
     "Save that file again as UTF-8, without a byte order mark (BOM).",
     CKPT_SYMPTOMS("Unexpected UTF-8 BOM", "'utf-8' codec can't decode")},
    detect_misencoded,
    .on_error = CKPT_WILL_NOT_LOAD,
};

const ckpt_rule ckpt_rule_incomplete = {
    {"incomplete", "A folder lacks a rank, a shard or a file, or its parts do not fit together",
     "Wait if the save is still running. Otherwise fetch the rest, from the other nodes' disks if "
     "need be, or use an earlier save.",
     CKPT_SYMPTOMS("trainer_state.json", "Can't find a valid checkpoint", ".distcp", "/.metadata",
                   "_optim_states.pt", "does not contain tensor", "-of-000")},
    .on_error = CKPT_WILL_NOT_LOAD,
};

const ckpt_rule ckpt_rule_model_config = {
    {"model-config", "The weights do not fit the config.json beside them",
     "Use the config.json that was saved with these weights, or save the model again.",
     CKPT_SYMPTOMS("newly initialized", "ignore_mismatched_sizes")},
    detect_config_mismatch,
    .on_error = CKPT_WILL_NOT_LOAD,
};
