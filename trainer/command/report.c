/* What a run came to, as text or JSON on standard output. */
#include "base/files.h"
#include "base/json.h"
#include "command/command.h"

#include <inttypes.h>
#include <stdlib.h>

phrase scores_phrase(const scores *results)
{
    phrase list = {""};
    for (size_t i = 0; i < results->count; i++)
        phrase_list(&list, phrase_of("%s %.4f", results->names[i], results->values[i]).text);
    return phrase_of("validation at step %" PRId64 ": %s", results->step, list.text);
}

static const char *outcome(const trainer *run)
{
    if (trainer_has_finished(run))
        return "finished";
    return run->interrupted ? "interrupted" : "stopped";
}

static void print_text(const trainer *run, const char *saved)
{
    printf("%s at step %" PRId64 " of %" PRId64 ": %s\n", outcome(run), run->step, run->steps,
           printable_path(saved).text);
    if (run->validation.step != NO_STEP)
        puts(scores_phrase(&run->validation).text);
    if (!trainer_has_finished(run))
        puts("add --resume to continue");
}

ckpt_status report_json(cJSON *root, ckpt_error *err)
{
    char *text = cJSON_PrintUnformatted(root);
    cJSON_Delete(root);
    if (!text)
        return fail_memory(err);
    puts(text);
    free(text);
    return CKPT_OK;
}

static cJSON *describe_validation(const scores *results)
{
    if (results->step == NO_STEP)
        return cJSON_CreateNull();
    cJSON *json = cJSON_CreateObject();
    return scores_to_json(
        json_if_whole(json, cJSON_AddNumberToObject(json, "step", (double)results->step)), results);
}

static ckpt_status print_json(const trainer *run, const char *saved, ckpt_error *err)
{
    cJSON *root = cJSON_CreateObject();
    bool whole = cJSON_AddStringToObject(root, "status", outcome(run)) &&
                 cJSON_AddNumberToObject(root, "step", (double)run->step) &&
                 cJSON_AddNumberToObject(root, "steps", (double)run->steps) &&
                 cJSON_AddBoolToObject(root, "stopped_early", run->converged) &&
                 cJSON_AddNumberToObject(root, "loss", run->loss) && /* NaN prints as null */
                 json_add_path(root, "checkpoint", saved) &&
                 json_add_path(root, "resumed_from", run->resumed_from.text) &&
                 json_add(root, "validation", describe_validation(&run->validation));
    return report_json(json_if_whole(root, whole), err);
}

ckpt_status report_print(const trainer *run, bool json, ckpt_error *err)
{
    file_path saved = folder_save_path(&run->folder, run->saved_step);
    if (json)
        return print_json(run, saved.text, err);
    print_text(run, saved.text);
    return CKPT_OK;
}
