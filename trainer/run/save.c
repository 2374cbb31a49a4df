/* Writes a run's state to a file, from the host's snapshot, while training goes on. */
#include "run/checkpoint.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* While its thread runs, the training thread reads only `ended`. */
struct save_job {
    binding bound;
    ckpt_doc *doc;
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
    free(job);
}

static ckpt_status take_snapshot(save_job *job, trainer *run, ckpt_error *err)
{
    job->doc = ckpt_doc_new();
    if (!job->doc)
        return fail_memory(err);
    TRY(machine_download(&run->machine, err));
    TRY(binding_open(&job->bound, &run->weights, &run->machine, err));
    binding_gather_counts(&job->bound);
    binding_add_averages(&job->bound, true);
    TRY(binding_add_optimizers(&job->bound, NULL, err));
    for (const component *const *each = all_components; *each; each++)
        TRY((*each)->save(&job->bound.state, job->doc, run, err));
    return ckpt_state_build(job->doc, &job->bound.state, err);
}

static ckpt_status job_new(save_job **out, trainer *run, ckpt_error *err)
{
    save_job *job = calloc(1, sizeof *job);
    if (!job)
        return fail_memory(err);
    job->folder = &run->folder;
    job->step = run->step;
    job->keep = run->keep;
    ckpt_status status = take_snapshot(job, run, err);
    if (status == CKPT_OK)
        *out = job;
    else
        job_free(job);
    return status;
}

static ckpt_status write_file(save_job *job, const char *path, ckpt_save_mode mode, ckpt_error *err)
{
    const char *broken = weights_find_non_finite(job->bound.all, job->bound.on);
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
    if (verify_file(path.text, err) != CKPT_OK)
        return fail_advise(err, "it was just written, so check the disk; older saves are kept");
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

ckpt_status checkpoint_save(trainer *run, ckpt_error *err)
{
    if (run->saved_step == run->step)
        return CKPT_OK;
    TRY(checkpoint_wait(run, err));
    save_job *job;
    TRY(job_new(&job, run, err));
    run->saving = job;
    run->saved_step = run->step;
    job->threaded = pthread_create(&job->thread, NULL, work, job) == 0;
    if (!job->threaded)
        work(job);
    return CKPT_OK;
}

static ckpt_status try_both_ways(trainer *run, const char *path, ckpt_error *err)
{
    save_job *job;
    TRY(job_new(&job, run, err));
    ckpt_status status = write_file(job, path, CKPT_SAVE_REPLACE, err);
    job_free(job);
    return status == CKPT_OK ? checkpoint_load(run, path, err) : status;
}

ckpt_status checkpoint_rehearse(trainer *run, ckpt_error *err)
{
    file_path path = folder_file(&run->folder, TRIAL_NAME);
    ckpt_status status = try_both_ways(run, path.text, err);
    unlink(path.text);
    return status == CKPT_OK ? CKPT_OK : fail_within(err, "the trial save failed");
}
