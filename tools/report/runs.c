/* Finding the saves, sorting them into runs, and finding the logs of each. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "report.h"

typedef struct {
    ckpt_save save;
    const char *folder;
    struct stat file;
} located;

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino != 0 && a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

/* Zeros if there is no such file. Exits if that cannot be told. */
static struct stat identify(const char *path)
{
    struct stat found;
    if (stat(path, &found) == 0)
        return found;
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        exit(complain("%s: cannot look at it: %s; check the disk and its permissions", path,
                      strerror(errno)));
    return (struct stat){0};
}

static const char *folder_of(const char *path)
{
    return dirname(duplicate(path));
}

static save_list find_saves(word_list paths)
{
    save_list all = {0};
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        size_t before = all.count;
        add_saves(&all, path, true);
        if (all.count == before)
            exit(complain("%s: it holds no checkpoint; name a save, or a run's folder", path));
        if (all.items[before].problem && strcmp(all.items[before].path, path) == 0)
            exit(complain("%s", all.items[before].problem));
    }
    return all;
}

/* Of several names for one file, step_100.pth says more than best.pth. */
static int by_file(const void *left, const void *right)
{
    const located *a = left, *b = right;
    ASCENDING(a->file.st_dev, b->file.st_dev);
    ASCENDING(a->file.st_ino, b->file.st_ino);
    ASCENDING(a->save.is_link, b->save.is_link);
    const char *x = strrchr(a->save.path, '/'), *y = strrchr(b->save.path, '/');
    ASCENDING(!strpbrk(x ? x : a->save.path, "0123456789"),
              !strpbrk(y ? y : b->save.path, "0123456789"));
    return strverscmp(a->save.path, b->save.path);
}

static int by_folder(const void *left, const void *right)
{
    return strverscmp(((const located *)left)->folder, ((const located *)right)->folder);
}

static bool holds(const char *folder, const char *path)
{
    size_t size = strlen(folder);
    return strncmp(folder, path, size) == 0 && (path[size] == '/' || folder[size - 1] == '/');
}

/* Each file once, in order of folder. Returns how many are left. */
static size_t locate(located *out, word_list *aliases, const save_list *all)
{
    for (size_t i = 0; i < all->count; i++) {
        const char *path = all->items[i].path;
        /* A Trainer's folder is itself the final model, and the search lists it first. */
        bool is_home = i + 1 < all->count && holds(path, all->items[i + 1].path);
        out[i] = (located){all->items[i], folder_of(is_home ? all->items[i + 1].path : path)};
        if (!out[i].save.problem)
            out[i].file = identify(path);
    }
    qsort(out, all->count, sizeof *out, by_file);
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++) {
        if (count == 0 || !is_same_file(&out[i].file, &out[count - 1].file)) {
            out[count++] = out[i];
        } else if (strcmp(out[i].save.path, out[count - 1].save.path) != 0) {
            add_word(aliases, out[i].save.path);
            add_word(aliases, out[count - 1].save.path);
        }
    }
    qsort(out, count, sizeof *out, by_folder);
    return count;
}

static size_t folder_size(const located *saves, size_t count)
{
    size_t size = 1;
    while (size < count && strcmp(saves[size].folder, saves[0].folder) == 0)
        size++;
    return size;
}

typedef struct {
    int64_t first, last;
} span;

static int by_start(const void *left, const void *right)
{
    ASCENDING(((const span *)left)->first, ((const span *)right)->first);
    return 0;
}

/* Folders are stretches of one run unless their steps overlap. Several saves without a counter
 * could be of any steps. */
static bool folders_overlap(const located *saves, size_t count)
{
    span *spans = allocate(count, sizeof *spans);
    size_t span_count = 0;
    for (size_t at = 0, size; at < count; at += size) {
        size = folder_size(saves + at, count - at);
        span s = {INT64_MAX, -1};
        for (const located *l = saves + at; l < saves + at + size; l++) {
            int64_t counter = l->save.step >= 0 ? l->save.step : l->save.epoch;
            s.first = counter >= 0 && counter < s.first ? counter : s.first;
            s.last = counter > s.last ? counter : s.last;
        }
        if (s.last >= 0 || size > 1)
            spans[span_count++] = s.last >= 0 ? s : (span){0, INT64_MAX};
    }
    qsort(spans, span_count, sizeof *spans, by_start);
    for (size_t i = 1; i < span_count; i++)
        if (spans[i].first <= spans[i - 1].last)
            return true;
    return false;
}

static const char *joined(const char *folder, const char *name)
{
    return concatenated(folder, "/", name);
}

static void add_logs(word_list *logs, const char *folder)
{
    static const char *const names[] = {"log.jsonl", "metrics.csv", "../metrics.csv"};
    /* The last is for Lightning, which keeps its saves one folder below its log. */
    struct stat own = identify(folder), usual = identify(joined(folder, "../checkpoints"));
    for (size_t i = 0; i < COUNT_OF(names) - !is_same_file(&own, &usual); i++) {
        const char *path = joined(folder, names[i]);
        if (identify(path).st_mode != 0)
            add_word(logs, path);
    }
}

static int by_name(const void *left, const void *right)
{
    return strverscmp(((const ckpt_save *)left)->path, ((const ckpt_save *)right)->path);
}

static training_run make_run(const located *saves, size_t count)
{
    training_run run = {saves[0].folder, .saves = {allocate(count, sizeof(ckpt_save)), count}};
    run.outcomes = allocate(count, sizeof *run.outcomes);
    ckpt_save *items = run.saves.items, *undated = items + count;
    for (size_t i = 0; i < count; i++) {
        *(is_dated(&saves[i].save) ? &items[run.dated_count++] : --undated) = saves[i].save;
        if (i == 0 || strcmp(saves[i].folder, saves[i - 1].folder) != 0)
            add_logs(&run.logs, saves[i].folder);
        while (strcmp(run.folder, saves[i].folder) != 0 && !holds(run.folder, saves[i].folder) &&
               strcmp(run.folder, folder_of(run.folder)) != 0)
            run.folder = folder_of(run.folder);
    }
    if (run.logs.count == 0 && folder_size(saves, count) < count)
        add_logs(&run.logs, run.folder);
    qsort(undated, count - run.dated_count, sizeof *items, by_name);
    ckpt_saves_sort(items, run.dated_count);
    for (size_t i = 0; i < run.dated_count / 2; i++) {
        ckpt_save newer = items[i];
        items[i] = items[run.dated_count - 1 - i];
        items[run.dated_count - 1 - i] = newer;
    }
    return run;
}

/* One run for each series that is saved beside another, and one for the rest. */
static void add_runs(run_list *found, const located *saves, size_t count)
{
    save_list all = {allocate(count, sizeof *all.items), count};
    size_t *numbers = allocate(count, sizeof *numbers);
    located *chosen = allocate(count, sizeof *chosen);
    for (size_t i = 0; i < count; i++)
        all.items[i] = saves[i].save;
    date_by_names(all);
    word_list patterns = part_series(numbers, all);
    for (size_t number = 0; number < patterns.count; number++) {
        size_t size = 0;
        for (size_t i = 0; i < count; i++)
            if (numbers[i] == number)
                chosen[size++] = (located){all.items[i], saves[i].folder};
        found->runs = grow(found->runs, found->count, sizeof *found->runs);
        found->runs[found->count] = make_run(chosen, size);
        found->runs[found->count++].series = patterns.items[number];
    }
}

run_list find_runs(word_list paths)
{
    run_list found = {0};
    save_list all = find_saves(paths);
    located *saves = allocate(all.count, sizeof *saves);
    size_t count = locate(saves, &found.aliases, &all);
    bool apart = folders_overlap(saves, count);
    for (size_t at = 0, size; at < count; at += size) {
        size = apart ? folder_size(saves + at, count - at) : count;
        add_runs(&found, saves + at, size);
    }
    return found;
}

static bool names_any(const char *path, const struct stat files[], size_t count)
{
    struct stat found = identify(path);
    while (count > 0 && !is_same_file(&found, &files[count - 1]))
        count--;
    return count > 0;
}

bool is_input(const run_list *all, const char *path)
{
    struct stat places[3] = {identify(path)};
    if (places[0].st_ino == 0)
        return false;
    /* No part of a checkpoint folder is a page. DeepSpeed's parts lie one folder further down. */
    const char *extension = strrchr(path, '.');
    if (!extension || strcmp(extension, ".html") != 0) {
        places[1] = identify(folder_of(path));
        places[2] = identify(joined(folder_of(path), ".."));
    }
    for (const training_run *run = all->runs; run < all->runs + all->count; run++) {
        for (size_t i = 0; i < run->logs.count; i++)
            if (names_any(run->logs.items[i], places, 1))
                return true;
        for (const ckpt_save *s = run->saves.items; s < run->saves.items + run->saves.count; s++)
            if (names_any(s->path, places, COUNT_OF(places)))
                return true;
    }
    return false;
}
