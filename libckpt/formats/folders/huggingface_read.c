/* The folders of Hugging Face's Trainer, Accelerate's save_state, and save_pretrained: a map from
 * the name of each file to its content. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "formats/folders/members.h"
#include "util/text.h"

#define WEIGHT_FILES "@(*.safetensors|@(pytorch_model|adapter_model|diffusion_pytorch_model)*.bin)"
#define OPTIMIZER_FILES "?(rank*-)optimizer?(_+([0-9])).@(pt|bin)"
#define SCHEDULER_FILES "scheduler?(_+([0-9])).@(pt|bin)"
#define TRAINER_RNG_FILES "rng_state?(_+([0-9])).pth"
#define ACCELERATE_RNG_FILES "random_states_+([0-9]).pkl"
#define SAVE_FOLDERS "?(tmp-)checkpoint-+([0-9])"

static bool is_named_like_a_save(const char *folder)
{
    char full[PATH_MAX];
    return realpath(folder, full) && ckpt_name_matches(basename(full), SAVE_FOLDERS);
}

/* The Trainer writes the weights, training_args.bin, the optimizer, the scheduler, the random
 * state and last trainer_state.json. Its final model, elsewhere, has only the first two. */
static bool is_trainer_save(const char *folder)
{
    if (ckpt_folder_has(folder, "trainer_state.json"))
        return ckpt_folder_has_match(folder, WEIGHT_FILES) ||
               !ckpt_folder_has_match(folder, SAVE_FOLDERS);
    if (ckpt_folder_has(folder, "training_args.bin"))
        return is_named_like_a_save(folder) ||
               ckpt_folder_has_match(folder, "@(optimizer.pt|scheduler.pt|" TRAINER_RNG_FILES ")");
    return is_named_like_a_save(folder) &&
           !ckpt_folder_has_match(folder, "!(config.json|generation_config.json|README.md)");
}

static bool is_accelerate_save(const char *folder)
{
    return ckpt_folder_has_match(folder, ACCELERATE_RNG_FILES) ||
           (ckpt_folder_has(folder, "optimizer.bin") &&
            ckpt_folder_has_match(folder, "@(model.safetensors|pytorch_model.bin)"));
}

static bool huggingface_save_matches(const char *folder)
{
    return is_trainer_save(folder) || is_accelerate_save(folder);
}

/* A model that was exported into a run's folder does not make the run's saves its own. */
static bool huggingface_model_matches(const char *folder)
{
    return !ckpt_folder_has_match(folder, "*@([0-9]|last|latest|best|checkpoint).@(pt|pth|ckpt)") &&
           (ckpt_folder_has(folder, "config.json") ||
            ckpt_folder_has(folder, "adapter_config.json")) &&
           ckpt_folder_has_match(folder, "?(pytorch_|adapter_|diffusion_pytorch_)model"
                                         "?(.+([a-z0-9_])).@(safetensors|bin)");
}

/* Under FSDP and DeepSpeed, and for each network of a diffusion model, a save has folders in it. */
static bool is_part_of_a_save(const ckpt_folder_entry *entry)
{
    return entry->is_folder && entry->name[0] != '.' &&
           !ckpt_name_matches(entry->name, SAVE_FOLDERS) &&
           !huggingface_save_matches(entry->path) &&
           ckpt_recognise_folder(entry->path)->id != CKPT_FORMAT_FILES;
}

static bool huggingface_reads(const char *folder, const ckpt_folder_entry *entry)
{
    return !entry->is_folder || (huggingface_save_matches(folder) && is_part_of_a_save(entry));
}

static ckpt_status add_folders(size_t *count, ckpt_doc *doc, ckpt_error *err)
{
    ckpt_folder folder;
    CKPT_TRY(ckpt_folder_list(&folder, &doc->arena, doc->info.path, err));
    for (const ckpt_folder_entry *entry = folder.entries; entry < folder.entries + folder.count;
         entry++) {
        ckpt_value *content;
        if (!is_part_of_a_save(entry))
            continue;
        CKPT_TRY(ckpt_read_member_folder(&content, doc, entry->path, err));
        ckpt_map_add(doc, doc->root, ckpt_string_new(doc, entry->name), content);
        ++*count;
    }
    return CKPT_OK;
}

static ckpt_status add_settings(ckpt_doc *doc, ckpt_error *err)
{
    static const char *const names[] = {"config.json", "adapter_config.json", "trainer_state.json"};
    for (size_t i = 0; i < CKPT_COUNT_OF(names); i++) {
        ckpt_value *content;
        CKPT_TRY(ckpt_json_load(&content, doc, names[i], err));
        if (content)
            ckpt_value_set(doc, doc->root, names[i], content);
    }
    doc->model_config = ckpt_value_get(doc->root, "config.json");
    return CKPT_OK;
}

/* What a save lacks, or NULL. One with neither optimizer nor scheduler is `save_only_model`. */
static const char *find_gap(const char *folder, bool has_folders)
{
    bool trainer = is_trainer_save(folder);
    bool optimizer = ckpt_folder_has_match(folder, OPTIMIZER_FILES);
    bool scheduler = ckpt_folder_has_match(folder, SCHEDULER_FILES);
    if (!has_folders && !ckpt_folder_has_match(folder, WEIGHT_FILES))
        return "it has no weights";
    if (trainer && !ckpt_folder_has(folder, "trainer_state.json"))
        return "trainer_state.json, which the Trainer writes last, is missing";
    if (!trainer && !ckpt_folder_has(folder, "random_states_0.pkl"))
        return "random_states_0.pkl, which Accelerate writes last, is missing";
    if (!optimizer && !has_folders &&
        (scheduler || ckpt_folder_has_match(folder, TRAINER_RNG_FILES)))
        return trainer ? "optimizer.pt is missing (the weights can still be read from their file)"
                       : "optimizer.bin is missing (the weights can still be read from their file)";
    if (trainer && optimizer && !scheduler)
        return "scheduler.pt is missing, so the Trainer would not load the optimizer either";
    return NULL;
}

static ckpt_status huggingface_read(ckpt_doc *doc, ckpt_error *err)
{
    const char *folder = doc->info.path;
    CKPT_TRY(ckpt_members_read(doc,
                               "@(" WEIGHT_FILES "|" OPTIMIZER_FILES "|" SCHEDULER_FILES
                               "|" ACCELERATE_RNG_FILES "|training_args.bin)",
                               err));
    if (huggingface_save_matches(folder)) {
        size_t folders = 0;
        CKPT_TRY(add_folders(&folders, doc, err));
        const char *gap = find_gap(folder, folders > 0);
        if (gap)
            return CKPT_FAIL(err, CKPT_INCOMPLETE, folder, "%s", gap);
    }
    return add_settings(doc, err);
}

const ckpt_format_type ckpt_format_huggingface_save = {
    .id = CKPT_FORMAT_HUGGINGFACE,
    .name = "huggingface",
    .title = "Hugging Face folder",
    .matches_folder = huggingface_save_matches,
    .read = huggingface_read,
    .reads = huggingface_reads,
};

const ckpt_format_type ckpt_format_huggingface_model = {
    .id = CKPT_FORMAT_HUGGINGFACE,
    .matches_folder = huggingface_model_matches,
    .read = huggingface_read,
};
