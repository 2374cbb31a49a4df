/* Writes a run's state to a file, from a snapshot, while training goes on. */
#include "base/files.h"
#include "run/checkpoint.h"
#include "run/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* While its thread runs, the training thread reads only `ended`. */
struct save_job {
    binding bound;
    ckpt_doc *doc;
    snapshot *taken;
    const machine *on;
    const folder *folder;
    int64_t step;
    retention keep;
    pthread_t thread;
    bool threaded;
    atomic_bool ended;
    ckpt_status status;
    ckpt_error err;
};

static void job_free(save_job *job)
{
    ckpt_doc_close(job->doc);
    binding_close(&job->bound);
    snapshot_drop(job->taken);
    free(job);
}

static ckpt_status take_snapshot(save_job *job, trainer *run, bool goes_on, ckpt_error *err)
{
    job->doc = ckpt_doc_new();
    if (!job->doc)
        return fail_memory(err);
    TRY(snapshot_take(job->taken, &run->machine, goes_on, err));
    TRY(binding_open(&job->bound, &run->weights, job->taken->bytes, err));
    binding_add_averages(&job->bound, true);
    TRY(binding_add_optimizers(&job->bound, NULL, err));
    for (const component *const *each = all_components; *each; each++)
        TRY((*each)->save(&job->bound.state, job->doc, run, err));
    return ckpt_state_build(job->doc, &job->bound.state, err);
}

static ckpt_status job_new(save_job **out, trainer *run, bool goes_on, ckpt_error *err)
{
    save_job *job = calloc(1, sizeof *job);
    if (!job)
        return fail_memory(err);
    job->taken = &run->snapshot;
    job->on = &run->machine;
    job->folder = &run->folder;
    job->step = run->step;
    job->keep = run->keep;
    ckpt_status status = take_snapshot(job, run, goes_on, err);
    if (status == CKPT_OK)
        *out = job;
    else
        job_free(job);
    return status;
}

static ckpt_status write_file(save_job *job, const char *path, ckpt_save_mode mode, ckpt_error *err)
{
    TRY(snapshot_complete(job->taken, job->on, err));
    binding_gather_counts(&job->bound);
    const char *broken = weights_find_non_finite(job->bound.all, job->bound.image);
    if (broken)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: not saved, as %s is not finite; lower optimizer.lr and --resume",
                         path, broken);
    return ckpt_doc_save(job->doc, path, CKPT_FORMAT_TORCH_ZIP, mode, err);
}

static ckpt_status verify_file(const char *path, ckpt_error *err)
{
    ckpt_doc *written;
    TRY(ckpt_doc_open(&written, path, err));
    ckpt_status status = ckpt_doc_verify(written, err);
    ckpt_doc_close(written);
    return status;
}

static ckpt_status write_save(save_job *job, ckpt_error *err)
{
    file_path path = folder_save_path(job->folder, job->step);
    /* The log goes first, so that it never lacks a step that a save has behind it. */
    TRY(log_sync(job->folder, err));
    TRY(write_file(job, path.text, CKPT_SAVE_NEW, err));
    snapshot_drop(job->taken);
    ckpt_status status = verify_file(path.text, err);
    if (status != CKPT_OK)
        return fail_advise(err, "it was just written, %s; older saves are kept",
                           status == CKPT_NO_MEMORY ? "but not read back" : "so check the disk");
    return folder_tidy(job->folder, &job->keep, err);
}

static void *work(void *argument)
{
    save_job *job = argument;
    job->status = write_save(job, &job->err);
    job->ended = true;
    return NULL;
}

ckpt_status checkpoint_wait(trainer *run, ckpt_error *err)
{
    save_job *job = run->saving;
    if (!job)
        return CKPT_OK;
    if (job->threaded)
        pthread_join(job->thread, NULL);
    ckpt_status status = job->status;
    if (status != CKPT_OK)
        *err = job->err;
    job_free(job);
    run->saving = NULL;
    return status;
}

ckpt_status checkpoint_poll(trainer *run, ckpt_error *err)
{
    return run->saving && run->saving->ended ? checkpoint_wait(run, err) : CKPT_OK;
}

static ckpt_status start_save(trainer *run, bool goes_on, ckpt_error *err)
{
    if (run->saved_step == run->step || !team_leads(run->options.team))
        return CKPT_OK;
    TRY(checkpoint_wait(run, err));
    save_job *job;
    TRY(job_new(&job, run, goes_on, err));
    run->saving = job;
    run->saved_step = run->step;
    job->threaded = goes_on && !snapshot_is_state(job->taken, job->on) &&
                    pthread_create(&job->thread, NULL, work, job) == 0;
    if (!job->threaded)
        work(job);
    return CKPT_OK;
}

ckpt_status checkpoint_save(trainer *run, ckpt_error *err)
{
    return start_save(run, trainer_has_steps_after(run, run->step), err);
}

ckpt_status checkpoint_save_now(trainer *run, ckpt_error *err)
{
    TRY(start_save(run, false, err));
    return checkpoint_wait(run, err);
}

void checkpoint_expect(trainer *run)
{
    if (!run->saving && team_leads(run->options.team))
        snapshot_expect(&run->snapshot, &run->machine);
}

/* ---- The trial ------------------------------------------------------------------------------- */

static ckpt_status try_whole(save_job *job, trainer *run, const char *path, ckpt_error *err)
{
    TRY(write_file(job, path, CKPT_SAVE_REPLACE, err));
    return ranks_load_save(run, path, err);
}

static ckpt_status reload_hooks(trainer *run, const char *path, ckpt_error *err)
{
    ckpt_state state = {0};
    loading from = {.path = path, .state = &state};
    TRY(ckpt_doc_open(&from.doc, path, err));
    ckpt_status status = ckpt_state_restore(&state, &from.found, from.doc, err);
    if (status == CKPT_OK)
        status = component_hooks.load(run, &from, err);
    ckpt_doc_close(from.doc);
    return status;
}

/* A file system that cannot reserve space is not asked to write it. */
static ckpt_status try_room(const char *path, size_t size, ckpt_error *err)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    bool fits = file >= 0 && (fallocate(file, 0, 0, (off_t)size) == 0 ||
                              (errno != ENOSPC && errno != EDQUOT && errno != EFBIG));
    ckpt_status status = fits ? CKPT_OK : fail_system(err, path, "make room for a save");
    if (file >= 0)
        close(file);
    return status;
}

static ckpt_status try_without_tensors(save_job *job, trainer *run, const char *path,
                                       ckpt_error *err)
{
    ckpt_state rest = job->bound.state;
    rest.weight_count = rest.ema_count = rest.optimizer_count = 0;
    TRY(ckpt_state_build(job->doc, &rest, err));
    TRY(ckpt_doc_save(job->doc, path, CKPT_FORMAT_TORCH_ZIP, CKPT_SAVE_REPLACE, err));
    TRY(reload_hooks(run, path, err));
    return try_room(path, run->machine.saved_size, err);
}

static ckpt_status try_both_ways(trainer *run, const char *path, ckpt_error *err)
{
    save_job *job;
    TRY(job_new(&job, run, false, err));
    bool proved = run->saved_step == run->step && !run->machine.team;
    ckpt_status status = (proved ? try_without_tensors : try_whole)(job, run, path, err);
    job_free(job);
    return status;
}

ckpt_status checkpoint_rehearse(trainer *run, ckpt_error *err)
{
    file_path path = folder_file(&run->folder, TRIAL_NAME);
    const bool leads = team_leads(run->options.team);
    ckpt_status status = (leads ? try_both_ways : ranks_load_save)(run, path.text, err);
    if (leads)
        unlink(path.text);
    return status == CKPT_OK ? CKPT_OK : fail_within(err, "the trial save failed");
}
