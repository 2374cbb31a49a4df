/* Creates, locks and lists a run's folder. */
#include "run/folder.h"
#include "base/files.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SAVE_PREFIX "step_"
#define BEST_NAME "best.pth"

static phrase save_name(int64_t step)
{
    return phrase_of(SAVE_PREFIX "%" PRId64 ".pth", step);
}

file_path folder_file(const folder *run, const char *name)
{
    file_path path;
    size_t length = strlen(run->path);
    bool separated = length && run->path[length - 1] == '/';
    snprintf(path.text, sizeof path.text, "%s%s%s", run->path, separated ? "" : "/", name);
    return path;
}

file_path folder_save_path(const folder *run, int64_t step)
{
    return folder_file(run, save_name(step).text);
}

/* The step of a save, or -1 for any other name, such as that of a backup or a temporary file. */
static int64_t step_of(const char *name)
{
    if (strncmp(name, SAVE_PREFIX, strlen(SAVE_PREFIX)) != 0)
        return -1;
    int64_t step = strtoll(name + strlen(SAVE_PREFIX), NULL, 10);
    return strcmp(name, save_name(step).text) == 0 ? step : -1;
}

static int is_save(const struct dirent *entry)
{
    return step_of(entry->d_name) >= 0;
}

ckpt_status folder_list(folder *run, ckpt_error *err)
{
    struct dirent **entries;
    int count = scandir(run->path, &entries, is_save, versionsort);
    if (count < 0)
        return fail_system(err, run->path, "list it");
    run->saves = calloc((size_t)count + 1, sizeof *run->saves);
    while (count-- > 0) {
        if (run->saves)
            run->saves[run->save_count++] = step_of(entries[count]->d_name);
        free(entries[count]);
    }
    free(entries);
    return run->saves ? CKPT_OK : fail_memory(err);
}

ckpt_status folder_claim(folder *run, ckpt_error *err)
{
    run->lock = make_folders(run->path) ? opendir(run->path) : NULL;
    if (!run->lock) {
        fail_system(err, run->path, "use it as the run's folder");
        return fail_advise(err, "choose another --out");
    }
    /* Some network file systems have no locks. That is no reason not to train. */
    if (flock(dirfd(run->lock), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return ckpt_fail(err, CKPT_EXISTS,
                         "%s: another run is using it; stop that one or choose another --out",
                         run->path);
    return folder_list(run, err);
}

void folder_close(folder *run)
{
    if (run->log)
        fclose(run->log);
    if (run->lock)
        closedir(run->lock);
    free(run->saves);
}

ckpt_status folder_set_aside(const folder *run, int64_t step, ckpt_error *err)
{
    file_path from = folder_save_path(run, step);
    file_path to = folder_file(run, phrase_of("%s.bak", save_name(step).text).text);
    for (int number = 1; access(to.text, F_OK) == 0; number++)
        to = folder_file(run, phrase_of("%s.bak.%d", save_name(step).text, number).text);
    return rename(from.text, to.text) == 0 ? CKPT_OK : fail_system(err, from.text, "rename it");
}

/* Counts the names that match a shell pattern, and deletes them if asked to. */
static size_t sweep(const folder *run, const char *pattern, bool remove)
{
    size_t count = 0;
    struct dirent **entries;
    int listed = scandir(run->path, &entries, NULL, NULL);
    for (int i = 0; i < listed; i++) {
        bool matches = fnmatch(pattern, entries[i]->d_name, FNM_EXTMATCH | FNM_PERIOD) == 0;
        if (matches && remove)
            unlink(folder_file(run, entries[i]->d_name).text);
        count += matches;
        free(entries[i]);
    }
    if (listed >= 0)
        free((void *)entries);
    return count;
}

bool folder_has_foreign_saves(const folder *run)
{
    static const char usual_names[] =
        "@(*.ckpt|checkpoint-+([0-9])|"
        "@(iter|epoch|step|last|latest|*checkpoint|ckpt)*.@(pt|pth|pth.tar)?(.bak*))";
    return sweep(run, usual_names, false) > 0;
}

/* A file of that name is the user's, and stays. Where links cannot be made, the step is still in
 * the newest save's hooks. */
static void link_best(const folder *run, int64_t step)
{
    file_path path = folder_file(run, BEST_NAME), draft = folder_file(run, "." BEST_NAME ".tmp");
    struct stat info;
    if (lstat(path.text, &info) == 0 && !S_ISLNK(info.st_mode))
        return;
    if (step != NO_STEP && access(folder_save_path(run, step).text, F_OK) == 0 &&
        symlink(save_name(step).text, draft.text) == 0)
        rename(draft.text, path.text);
    else if (access(path.text, F_OK) != 0)
        unlink(path.text);
}

static int64_t linked_best(const folder *run)
{
    phrase name = {""};
    ssize_t length = readlink(folder_file(run, BEST_NAME).text, name.text, sizeof name.text - 1);
    return length > 0 ? step_of(name.text) : NO_STEP;
}

ckpt_status folder_tidy(const folder *run, const retention *keep, ckpt_error *err)
{
    sweep(run, ".@(" SAVE_PREFIX "+([0-9]).pth.*|" TRIAL_NAME ".*|" BEST_NAME ").tmp", true);
    link_best(run, keep->best);
    int64_t linked = linked_best(run); /* an earlier best, if this run has none */
    folder now = {.path = run->path};
    ckpt_status status = keep->newest ? folder_list(&now, err) : CKPT_OK;
    for (size_t i = keep->newest; i < now.save_count && status == CKPT_OK; i++) {
        file_path old = folder_save_path(run, now.saves[i]);
        if (now.saves[i] != keep->best && now.saves[i] != linked && unlink(old.text) != 0 &&
            errno != ENOENT)
            status = fail_system(err, old.text, "delete it, as checkpoint.keep asks");
    }
    folder_close(&now);
    return status;
}

ckpt_status folder_check_written(const folder *run, const char *name, bool written, ckpt_error *err)
{
    if (written)
        return CKPT_OK;
    fail_system(err, folder_file(run, name).text, "write it");
    return fail_advise(err, "mend that, then continue with --resume");
}

ckpt_status folder_continue_file(FILE **out, const folder *run, const char *name,
                                 record_measure *length_through, int64_t step, ckpt_error *err)
{
    FILE *file = *out = fopen(folder_file(run, name).text, "a+e");
    const off_t length = file ? length_through(file, step) : 0;
    const bool ready = file && !ferror(file) && ftruncate(fileno(file), length) == 0 &&
                       fseek(file, 0, SEEK_END) == 0;
    return folder_check_written(run, name, ready, err);
}
