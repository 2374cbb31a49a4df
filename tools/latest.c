/* ckpt latest: the newest checkpoint that a job can resume from. */
#include <stdio.h>
#include <string.h>

#include "checking.h"
#include "json.h"
#include "saves.h"
#include "terminal.h"

/* Sets `problem` unless it passes. Returns false if it could not be read. */
static bool examine(ckpt_save *c, const checking *settings, const ckpt_check_options *options)
{
    ckpt_report *found;
    ckpt_error err;
    char reason[3000];
    if (c->problem)
        return false;
    if (ckpt_check(&found, c->path, options, &err) != CKPT_OK) {
        c->problem = duplicate(err.message);
        return false;
    }
    const ckpt_finding *worst = found->findings;
    if (report_fails(found, settings->strict)) {
        snprintf(reason, sizeof reason, "%s%s%s: %s", worst->rule->id,
                 worst->paths[0] ? " at " : "", finding_path(worst->paths[0]), worst->message);
        c->problem = duplicate(reason);
    } else if (found->verdict > CKPT_RESUMES_APPROXIMATELY) {
        c->problem = found->verdict == CKPT_WEIGHTS_ONLY ? "it holds weights, but no training state"
                                                         : "it holds no weights that load";
    }
    ckpt_report_close(found);
    return true;
}

static void print_json(const save_list *all, const ckpt_save *chosen)
{
    json_open(NULL, '{');
    json_string("path", chosen ? chosen->path : NULL);
    json_count("epoch", chosen ? chosen->epoch : -1);
    json_count("step", chosen ? chosen->step : -1);
    json_open("skipped", '[');
    for (size_t i = 0; i < all->count && all->items[i].problem; i++) {
        json_open(NULL, '{');
        json_string("path", all->items[i].path);
        json_string("reason", all->items[i].problem);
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
    save_list all = {allocate(1, sizeof *all.items), 0};
    add_saves(&all, folder, false);
    ckpt_saves_sort(all.items, all.count);

    const ckpt_save *chosen = NULL;
    bool all_readable = true;
    for (ckpt_save *c = all.items; c < all.items + all.count && !chosen; c++) {
        bool readable = examine(c, &given.settings, &check);
        all_readable &= readable;
        if (!c->problem)
            chosen = c;
        else if (readable)
            complain("skipped %s: %s", c->path, c->problem);
        else
            complain("%s%s", strcmp(c->path, folder) == 0 ? "" : "skipped ", c->problem);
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
    .details =
        "Newest means by the step stored in it. What was skipped, and why, goes to standard "
        "error.\n"
        "Exit status: 0 found, 1 there is none, 2 could not look, as when DIR does not exist.\n",
    .examples = "ckpt latest run\n"
                "ckpt latest run --for torch-2.13,cpu\n",
    .mix_ups = (const mix_up[]){{"to", "--for"}, {0}},
    .options = option_table,
    .least = 1,
    .most = 1,
    .run = run,
};
