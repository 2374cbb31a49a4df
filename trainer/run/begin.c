/* Decides where a run starts, so that no earlier work is overwritten or silently passed over. */
#include "base/files.h"
#include "run/checkpoint.h"
#include "run/hook.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

static bool same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static ckpt_status load_file(trainer *run, const char *path, checkpoint_loader *load,
                             ckpt_error *err)
{
    TRY(load(run, path, err));
    snprintf(run->resumed_from.text, sizeof run->resumed_from.text, "%s", path);
    return CKPT_OK;
}

/* Passes over damaged saves only, and counts them. A sound save that does not fit is an error. */
static ckpt_status load_newest(size_t *damaged, trainer *run, const folder *from,
                               checkpoint_loader *load, ckpt_error *err)
{
    for (*damaged = 0; *damaged < from->save_count; ++*damaged) {
        ckpt_status status =
            load_file(run, folder_save_path(from, from->saves[*damaged]).text, load, err);
        if (status != CKPT_DAMAGED && status != CKPT_TRUNCATED && status != CKPT_FOREIGN)
            return status;
        trainer_note(run, "warning: skipping a damaged save: %s", err->message);
    }
    if (!from->save_count)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: holds no step_N.pth; name a file, such as the one that `ckpt latest` "
                         "prints",
                         from->path);
    return ckpt_fail(err, CKPT_DAMAGED,
                     "%s: holds no good save; restore one, or start a new run in another folder",
                     from->path);
}

static ckpt_status take_initial_weights(trainer *run, ckpt_error *err)
{
    if (!run->options.init)
        return CKPT_OK;
    TRY(checkpoint_load_path(run, run->options.init, checkpoint_load_initial, err));
    trainer_note(run, "starting from the weights of %s", run->resumed_from.text);
    run->resumed_from = (file_path){""};
    return CKPT_OK;
}

static ckpt_status start_afresh(trainer *run, ckpt_error *err)
{
    TRY(take_initial_weights(run, err));
    TRY(folder_claim(&run->folder, err));
    if (run->folder.save_count || log_has_lines(&run->folder))
        return ckpt_fail(
            err, CKPT_EXISTS,
            "%s: already holds a run; continue it with --resume or choose another --out",
            run->folder.path);
    return CKPT_OK;
}

/* Saves are ordered by name, so one with too high a number would outlive those that follow it. */
static ckpt_status continue_from_save(trainer *run, int64_t named_step, ckpt_error *err)
{
    if (run->step != named_step)
        return ckpt_fail(err, CKPT_MISMATCH,
                         "%s: is at step %" PRId64 ", unlike its name; rename it to step_%" PRId64
                         ".pth, or resume it into another --out",
                         run->resumed_from.text, run->step, run->step);
    run->saved_step = named_step;
    return CKPT_OK;
}

static ckpt_status resume_own_folder(trainer *run, ckpt_error *err)
{
    folder *own = &run->folder;
    TRY(folder_claim(own, err));
    if (!own->save_count && folder_has_foreign_saves(own))
        return ckpt_fail(
            err, CKPT_EXISTS,
            "%s: holds checkpoints, but none named step_N.pth; name one after --resume, "
            "or choose another --out",
            own->path);
    /* The first save is written in the background, and the second waits for it. */
    if (!own->save_count && !log_is_foreign(own) && log_passes(own, 2 * run->longest_save_gap))
        return ckpt_fail(
            err, CKPT_EXISTS,
            "%s: holds no save, though its log is long enough for several; put one back, "
            "or remove log.jsonl to start over",
            own->path);
    if (!own->save_count) {
        trainer_note(run, "%s has no save yet; starting from step 0", own->path);
        TRY(weights_initialize(&run->weights, &run->machine, run->seed, err));
        return take_initial_weights(run, err);
    }
    size_t damaged;
    TRY(load_newest(&damaged, run, own, checkpoint_load, err));
    TRY(continue_from_save(run, own->saves[damaged], err));
    for (size_t i = 0; i < damaged; i++) {
        TRY(folder_set_aside(own, own->saves[i], err));
        trainer_note(run, "kept the damaged %s as a .bak file",
                     folder_save_path(own, own->saves[i]).text);
    }
    return CKPT_OK;
}

/* As shards are, or what save_pretrained writes. One that is damaged counts, to be reported. */
static bool is_one_checkpoint(const char *path)
{
    ckpt_doc *doc;
    ckpt_error why;
    if (ckpt_doc_open(&doc, path, &why) != CKPT_OK)
        return why.status != CKPT_FOREIGN;
    bool one = ckpt_doc_describe(doc)->format != CKPT_FORMAT_FILES;
    ckpt_doc_close(doc);
    return one;
}

ckpt_status checkpoint_load_path(trainer *run, const char *path, checkpoint_loader *load,
                                 ckpt_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return load_file(run, path, load, err);
    folder other = {.path = path};
    size_t damaged;
    ckpt_status status = folder_list(&other, err);
    if (status == CKPT_OK && !other.save_count && load == checkpoint_load_initial &&
        is_one_checkpoint(path))
        status = load_file(run, path, load, err);
    else if (status == CKPT_OK)
        status = load_newest(&damaged, run, &other, load, err);
    folder_close(&other);
    return status;
}

/* A folder holds one history, so one with saves can only go on from its newest. */
static ckpt_status resume_path(trainer *run, const char *path, ckpt_error *err)
{
    folder *own = &run->folder;
    TRY(checkpoint_load_path(run, path, checkpoint_load, err));
    TRY(folder_claim(own, err));
    if (!own->save_count)
        return CKPT_OK;
    if (!same_file(run->resumed_from.text, folder_save_path(own, own->saves[0]).text))
        return ckpt_fail(err, CKPT_EXISTS,
                         "%s: already holds a run, saved at step %" PRId64
                         "; continue that with a bare --resume, or choose another --out for %s",
                         own->path, own->saves[0], path);
    return continue_from_save(run, own->saves[0], err);
}

/* A change is logged under the first step that it affects, so it is cut off with that step. */
static ckpt_status announce_changes(trainer *run, const cJSON *changes, ckpt_error *err)
{
    for (const cJSON *change = changes ? changes->child : NULL; change; change = change->next) {
        trainer_note(run, "the config changed: %s was %s and is now %s",
                     cJSON_GetStringValue(cJSON_GetObjectItem(change, "key")),
                     cJSON_GetStringValue(cJSON_GetObjectItem(change, "from")),
                     cJSON_GetStringValue(cJSON_GetObjectItem(change, "to")));
        TRY(log_event(&run->folder, run->step + 1, "config_change", change, err));
    }
    return CKPT_OK;
}

static ckpt_status log_initial_weights(trainer *run, ckpt_error *err)
{
    cJSON *path = cJSON_CreateString(printable_path(run->options.init).text);
    ckpt_status status = log_event(&run->folder, 1, "init", path, err);
    cJSON_Delete(path);
    return status;
}

static ckpt_status take_folder(trainer *run, ckpt_error *err)
{
    const char *path = run->options.resume_path;
    if (path && run->options.init)
        return ckpt_fail(err, CKPT_INVALID,
                         "--init starts a new run and --resume PATH continues one; give only one");
    if (!run->options.resume)
        TRY(start_afresh(run, err));
    else if (!path || same_file(path, run->folder.path))
        TRY(resume_own_folder(run, err));
    else
        TRY(resume_path(run, path, err));
    if (!run->folder.save_count && log_is_foreign(&run->folder))
        return ckpt_fail(err, CKPT_EXISTS,
                         "%s: holds another program's log.jsonl; move it or choose another --out",
                         run->folder.path);
    if (run->step > run->steps)
        return ckpt_fail(err, CKPT_MISMATCH,
                         "%s: is at step %" PRId64 ", past the config's last, %" PRId64
                         "; raise steps or epochs, or take its weights with --init",
                         run->resumed_from.text, run->step, run->steps);
    if (*run->resumed_from.text)
        trainer_note(run, "resumed %s at step %" PRId64, run->resumed_from.text, run->step);
    TRY(log_open(&run->folder, run->step, err));
    if (run->options.init && !*run->resumed_from.text)
        TRY(log_initial_weights(run, err));
    return announce_changes(run, run->changes, err);
}

/* The other ranks learn where the run stands from the trial save. */
static ckpt_status begin(trainer *run, ckpt_error *err)
{
    if (team_leads(run->options.team))
        TRY(take_folder(run, err));
    TRY(hooks_rehearse(run, err));
    TRY(checkpoint_rehearse(run, err));
    return hooks_start(run, err);
}

ckpt_status trainer_begin(trainer *run, ckpt_error *err)
{
    return team_agree(run->options.team, begin(run, err), err);
}
