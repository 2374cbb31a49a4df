/* ckpt latest: the newest checkpoint that a job can resume from. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "checking.h"
#include "json.h"
#include "terminal.h"

typedef struct {
    const char *path;
    int64_t epoch, step; /* -1 where unknown */
    struct timespec modified;
    bool opened, is_link;
    const char *skipped; /* why, once it has been */
} candidate;

typedef struct {
    candidate *items;
    size_t count;
} candidates;

/* A run without a counter of its own still has its optimizer's, or its scheduler's. */
static int64_t furthest_step(const ckpt_roles *roles)
{
    int64_t optimizer = -1, scheduler = -1;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        if (role->kind == CKPT_ROLE_OPTIMIZER && role->optimizer->max_step > optimizer)
            optimizer = role->optimizer->max_step;
        if (role->kind == CKPT_ROLE_SCHEDULER && role->updates > scheduler)
            scheduler = role->updates;
    }
    return roles->step >= 0 ? roles->step : optimizer >= 0 ? optimizer : scheduler;
}

/* Reads only the structure, so that just the newest saves are read in full. */
static ckpt_status add_candidate(void *context, const char *path, ckpt_error *err)
{
    candidates *all = context;
    struct stat own = {0}, target = {0};
    bool dated = lstat(path, &own) == 0 && stat(path, &target) == 0;
    candidate c = {.path = duplicate(path),
                   .epoch = -1,
                   .step = -1,
                   .modified = target.st_mtim,
                   .is_link = S_ISLNK(own.st_mode)};
    ckpt_doc *doc;
    const ckpt_roles *roles;
    c.opened =
        ckpt_doc_open(&doc, path, err) == CKPT_OK && ckpt_roles_find(&roles, doc, err) == CKPT_OK;
    /* Its age is unknown, so it must not be chosen even if it can be read later. */
    bool unreadable = !c.opened && (err->status == CKPT_IO || err->status == CKPT_NO_MEMORY);
    if (!unreadable && !dated)
        ckpt_fail(err, CKPT_IO, "%s: cannot find its date; check the disk", path);
    if (unreadable || !dated) {
        c.skipped = duplicate(err->message);
        c.opened = false;
    }
    if (c.opened) {
        c.epoch = roles->epoch;
        c.step = furthest_step(roles);
    }
    ckpt_doc_close(doc);
    all->items = grow(all->items, all->count, sizeof *all->items);
    all->items[all->count++] = c;
    return CKPT_OK;
}

#define DESCENDING(a, b)                                                                           \
    if ((a) != (b))                                                                                \
    return (a) > (b) ? -1 : 1

/* What cannot be opened comes first, so that it is reported whatever its age. */
static int newest_first(const void *left, const void *right, void *by_epoch)
{
    const candidate *a = left, *b = right;
    DESCENDING(b->opened, a->opened);
    if (*(const bool *)by_epoch)
        DESCENDING(a->epoch, b->epoch);
    DESCENDING(a->step, b->step);
    DESCENDING(a->epoch, b->epoch);
    DESCENDING(b->is_link, a->is_link);
    DESCENDING(a->modified.tv_sec, b->modified.tv_sec);
    DESCENDING(a->modified.tv_nsec, b->modified.tv_nsec);
    return strverscmp(b->path, a->path);
}

/* Some scripts count their step within the epoch, and some save none. Then the epoch leads. */
static void sort(candidates *all)
{
    bool by_epoch = false;
    qsort_r(all->items, all->count, sizeof *all->items, newest_first, &by_epoch);
    for (size_t i = 1; i < all->count; i++)
        by_epoch |= all->items[i - 1].epoch >= 0 && all->items[i].epoch > all->items[i - 1].epoch;
    if (by_epoch)
        qsort_r(all->items, all->count, sizeof *all->items, newest_first, &by_epoch);
}

/* Sets `skipped` unless it passes. Returns false if it could not be read. */
static bool examine(candidate *c, const checking *settings, const ckpt_check_options *options)
{
    ckpt_report *found;
    ckpt_error err;
    char reason[3000];
    if (c->skipped)
        return false;
    if (ckpt_check(&found, c->path, options, &err) != CKPT_OK) {
        c->skipped = duplicate(err.message);
        return false;
    }
    const ckpt_finding *worst = found->findings;
    if (report_fails(found, settings->strict)) {
        snprintf(reason, sizeof reason, "%s%s%s: %s", worst->rule->id,
                 worst->paths[0] ? " at " : "", finding_path(worst->paths[0]), worst->message);
        c->skipped = duplicate(reason);
    } else if (found->verdict > CKPT_RESUMES_APPROXIMATELY) {
        c->skipped = found->verdict == CKPT_WEIGHTS_ONLY ? "it holds weights, but no training state"
                                                         : "it holds no weights that load";
    }
    ckpt_report_close(found);
    return true;
}

static void print_json(const candidates *all, const candidate *chosen)
{
    json_open(NULL, '{');
    json_string("path", chosen ? chosen->path : NULL);
    json_count("epoch", chosen ? chosen->epoch : -1);
    json_count("step", chosen ? chosen->step : -1);
    json_open("skipped", '[');
    for (size_t i = 0; i < all->count && all->items[i].skipped; i++) {
        json_open(NULL, '{');
        json_string("path", all->items[i].path);
        json_string("reason", all->items[i].skipped);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

static struct {
    checking settings;
    bool json;
} given;

static const option option_table[] = {
    {"for", "RUNTIME", .text = &given.settings.runtime,
     .help = "where it must resume, as for check"},
    {"strict", .flag = &given.settings.strict, .help = "skip checkpoints with warnings too"},
    CHECKING_OPTIONS(given.settings),
    {"json", .flag = &given.json, .help = "print JSON"},
    {0},
};

static int run(word_list operands)
{
    const char *folder = operands.items[0];
    ckpt_check_options check = settle_options(&given.settings);
    candidates all = {allocate(1, sizeof *all.items), 0};
    ckpt_error err;
    if (ckpt_find_checkpoints(folder, add_candidate, &all, &err) != CKPT_OK)
        return report(&err);
    sort(&all);

    const candidate *chosen = NULL;
    bool all_readable = true;
    for (candidate *c = all.items; c < all.items + all.count && !chosen; c++) {
        bool readable = examine(c, &given.settings, &check);
        all_readable &= readable;
        if (!c->skipped)
            chosen = c;
        else if (readable)
            complain("skipped %s: %s", c->path, c->skipped);
        else
            complain("%s%s", strcmp(c->path, folder) == 0 ? "" : "skipped ", c->skipped);
    }
    if (given.json)
        print_json(&all, chosen);
    else if (chosen)
        printf("%s\n", is_terminal() ? escaped(chosen->path).text : chosen->path);
    if (!chosen && all_readable)
        complain(all.count ? "%s: no checkpoint in it can be resumed from; `ckpt check` says more"
                           : "%s: it holds no checkpoint; check the path, or start afresh",
                 folder);
    return chosen ? EXIT_FINE : all_readable ? EXIT_FINDINGS : EXIT_FAILED;
}

const command latest_command = {
    .name = "latest",
    .operands = "DIR",
    .summary = "Print the newest checkpoint that passes check and holds training state",
    .details = "Newest means by the step stored in it. What was skipped, and why, goes to standard "
               "error.\n"
               "Exit status 1 means that there is none.\n",
    .options = option_table,
    .least = 1,
    .most = 1,
    .run = run,
};
