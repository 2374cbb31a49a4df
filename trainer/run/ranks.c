/* Makes sure that all ranks start from the same run. */
#include "run/ranks.h"

#include "data/table.h"
#include "run/checkpoint.h"
#include "run/hook.h"
#include "team/exchange.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <unistd.h>

static bool add_text(cJSON *to, const char *key, const char *text)
{
    return !text || cJSON_AddStringToObject(to, key, text);
}

static bool describe_options(cJSON *to, const trainer *run)
{
    const run_options *given = &run->options;
    phrase hooks = {""};
    for (size_t i = 0; i < given->hook_count; i++)
        phrase_list(&hooks, given->hooks[i].type->name);
    return add_text(to, "the release of ckpt", ckpt_version()) &&
           add_text(to, "--out", given->out) && add_text(to, "--init", given->init) &&
           add_text(to, "--resume", given->resume_path) &&
           add_text(to, "--device", run->machine.backend->name) &&
           add_text(to, "the list of hooks", hooks.text) &&
           cJSON_AddNumberToObject(to, "--save-every", (double)given->save_every) &&
           (given->stop_at == NO_STEP ||
            cJSON_AddNumberToObject(to, "--stop-at", (double)given->stop_at));
}

/* The samples take the place of the keys that say where they are. */
static bool describe_data(cJSON *to, const char *key, const dataset *set)
{
    static const char *const places[] = {EVERY_SOURCE(SOURCE_KEY)};
    cJSON *described = cJSON_GetObjectItemCaseSensitive(to, key);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(described, places[i]);
    bool whole = true;
    for (const data_array *array = set->arrays; array < set->arrays + set->array_count; array++)
        whole &= !array->used || add_text(to, phrase_of("\"%s\" in %s", array->name, key).text,
                                          phrase_of("%" PRId64 " samples with checksum %08" PRIx32,
                                                    array->count, array->checksum)
                                              .text);
    return whole;
}

static bool describe_hooks_data(cJSON *to, const trainer *run)
{
    bool whole = true;
    for (const hook *each = run->hooks; each < run->hooks + run->hook_count; each++)
        whole &=
            !each->type->data || describe_data(to, each->type->name, each->type->data(each->self));
    return whole;
}

/* Of what no save carries: the model's constants, and the sums that the ranks must make together.
 */
static uint32_t model_checksum(const trainer *run)
{
    uint32_t checksum = 0;
    for (const node *at = run->graph.nodes; at < run->graph.nodes + run->graph.count; at++)
        if (at->kind == NODE_CONSTANT && at->start.kind == INIT_VALUES)
            checksum = crc32_gzip_refl(checksum, (const void *)at->start.values,
                                       (size_t)at->start.value_count * sizeof(float));
    for (size_t i = 0; i < run->machine.program_count; i++) {
        const program *code = run->machine.programs[i];
        for (const kernel *job = code->kernels; job < code->kernels + code->kernel_count; job++) {
            const size_t size = tensor_size(job->outputs);
            if (job->kind == KERNEL_ALL_REDUCE)
                checksum = crc32_gzip_refl(checksum, (const void *)&size, sizeof size);
        }
    }
    return checksum;
}

ckpt_status ranks_check_alike(const trainer *run, ckpt_error *err)
{
    if (!run->options.team)
        return CKPT_OK;
    cJSON *own = cJSON_Duplicate(run->config.json, true);
    bool whole =
        own && describe_options(own, run) && describe_data(own, "data", &run->training.data) &&
        describe_hooks_data(own, run) &&
        add_text(own, "the model's checksum", phrase_of("%08" PRIx32, model_checksum(run)).text);
    ckpt_status status = team_compare(run->options.team, whole ? own : NULL, err);
    cJSON_Delete(own);
    return status;
}

ckpt_status ranks_load_save(trainer *run, const char *path, ckpt_error *err)
{
    int copy;
    ckpt_status status = team_copy_file(&copy, run->options.team, path, err);
    if (status == CKPT_OK)
        status =
            checkpoint_load(run, copy < 0 ? path : phrase_of("/proc/self/fd/%d", copy).text, err);
    if (copy >= 0)
        close(copy);
    return status;
}

ckpt_status ranks_share_tensors(trainer *run, ckpt_error *err)
{
    machine *on = &run->machine;
    size_t end = 0; /* what follows the weights may differ between ranks */
    for (const weight *each = run->weights.entries;
         each < run->weights.entries + run->weights.count; each++)
        if (each->value.offset + tensor_size(&each->value) > end)
            end = each->value.offset + tensor_size(&each->value);
    TRY(team_broadcast(on->mirror, end, run->options.team, err));
    machine_upload(on);
    return CKPT_OK;
}
