/* ckpt edit: rename, drop or set what a checkpoint holds. */
#include <stdlib.h>
#include <string.h>

#include "operands.h"
#include "writing.h"

typedef struct {
    word_list prefixes, patterns, keys, drops, roles, values, rates, base_rates;
    bool scrub, accept_losses;
} request;

typedef struct {
    const char *left, *right;
} equation;

/* A regular expression can hold '=' and its replacement hardly ever does; a value is the reverse.
 */
static equation split(const char *name, const char *form, const char *text, bool at_last)
{
    char *left = duplicate(text), *equals = at_last ? strrchr(left, '=') : strchr(left, '=');
    if (!equals || strcmp(text, "=") == 0)
        exit(complain("--%s takes %s, not '%s'", name, form, text));
    *equals = '\0';
    return (equation){left, equals + 1};
}

static ckpt_status propose_drops(ckpt_plan *plan, const request *r, ckpt_error *err)
{
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; i < r->roles.count && status == CKPT_OK; i++)
        status = ckpt_plan_drop_role(plan, parse_role(r->roles.items[i]), err);
    for (size_t i = 0; i < r->drops.count && status == CKPT_OK; i++)
        status = ckpt_plan_drop(plan, r->drops.items[i], err);
    return status;
}

static ckpt_status propose_values(ckpt_plan *plan, const request *r, ckpt_error *err)
{
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; i < r->values.count && status == CKPT_OK; i++) {
        equation e = split("set", "KEY=VALUE", r->values.items[i], false);
        status = ckpt_plan_assign(plan, e.left, e.right, err);
    }
    return status;
}

static ckpt_rate_change read_rate(const char *text, bool of_base)
{
    ckpt_rate_change change = {.meaning = of_base ? CKPT_RATE_BASE : CKPT_RATE_CURRENT};
    if (strchr(text, '=')) {
        equation e = split("lr", "RATE or OPTIMIZER=RATE", text, true);
        change.optimizer = e.left;
        text = e.right;
    }
    if (*text == 'x')
        change.meaning = CKPT_RATE_FACTOR;
    change.values =
        parse_amounts(&change.count, of_base ? "--base-lr" : "--lr", text + (*text == 'x'));
    return change;
}

static ckpt_status propose_rates(ckpt_plan *plan, const request *r, ckpt_error *err)
{
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; i < r->rates.count + r->base_rates.count && status == CKPT_OK; i++) {
        bool of_base = i >= r->rates.count;
        ckpt_rate_change change = read_rate(
            of_base ? r->base_rates.items[i - r->rates.count] : r->rates.items[i], of_base);
        status = ckpt_plan_rate(plan, &change, err);
    }
    return status;
}

static ckpt_status propose_names(ckpt_plan *plan, const request *r, ckpt_error *err)
{
    size_t count = r->prefixes.count + r->patterns.count;
    ckpt_rename *renames = allocate(count, sizeof *renames);
    for (size_t i = 0; i < count; i++) {
        bool is_pattern = i >= r->prefixes.count;
        equation e = is_pattern ? split("rename-pattern", "REGEX=NEW",
                                        r->patterns.items[i - r->prefixes.count], true)
                                : split("rename", "OLD=NEW", r->prefixes.items[i], true);
        renames[i] = (ckpt_rename){e.left, e.right, is_pattern};
    }
    ckpt_status status = count ? ckpt_plan_rename(plan, renames, count, err) : CKPT_OK;
    for (size_t i = 0; i < r->keys.count && status == CKPT_OK; i++) {
        equation e = split("rename-key", "KEY=NAME", r->keys.items[i], true);
        status = ckpt_plan_rename_key(plan, e.left, e.right, err);
    }
    return status;
}

static ckpt_status propose_cleaning(ckpt_plan *plan, const request *r, ckpt_error *err)
{
    ckpt_status status = r->accept_losses ? ckpt_plan_accept_losses(plan, err) : CKPT_OK;
    static const char *const private_things[] = {"secret", "home-path"};
    for (size_t i = 0; i < COUNT_OF(private_things) && r->scrub && status == CKPT_OK; i++)
        status = ckpt_plan_fix(plan, private_things[i], err);
    return status;
}

/* Renaming is the last edit, so that every key on the command line is one that the input has. */
static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    static ckpt_status (*const stages[])(ckpt_plan *, const request *, ckpt_error *) = {
        propose_drops, propose_values, propose_rates, propose_cleaning, propose_names};
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; i < COUNT_OF(stages) && status == CKPT_OK; i++)
        status = stages[i](plan, context, err);
    return status;
}

static struct {
    writing writing;
    request request;
} given;

static const option option_table[] = {
    {"rename", "OLD=NEW", .list = &given.request.prefixes,
     .help = "replace a prefix of weights' names; module.= strips one"},
    {"rename-pattern", "RE=NEW", .list = &given.request.patterns,
     .help = "replace a regular expression in weights' names; NEW may use \\1"},
    {"rename-key", "KEY=NAME", .list = &given.request.keys, .help = "rename any other key"},
    {"drop", "KEY", .list = &given.request.drops,
     .help = "drop a key, a layer, or all that a glob matches"},
    {"drop-role", "ROLE", .list = &given.request.roles, .commas = true,
     .help = "drop the optimizer, scheduler, ema, scaler, rng, ..."},
    {"set", "KEY=VALUE", .list = &given.request.values,
     .help = "set or add a number, text or JSON value"},
    {"lr", "RATE", .list = &given.request.rates,
     .help = "go on at RATE, scaling the schedule; also x0.5, A,B by group, NAME=RATE"},
    {"base-lr", "RATE", .list = &given.request.base_rates,
     .help = "the same, but RATE is the one that the schedule is built on"},
    {"scrub", .flag = &given.request.scrub,
     .help = "remove secrets and home folders, before publishing"},
    {"accept-losses", .flag = &given.request.accept_losses,
     .help = "remove a salvaged file's record of what it lost"},
    WRITING_OPTIONS(given.writing),
    {0},
};

static int run(word_list operands)
{
    const char *path = operands.items[0];
    bool asked = given.request.scrub || given.request.accept_losses;
    for (const option *o = option_table; o->name; o++)
        asked = asked || (o->list && o->list->count > 0);
    if (!asked)
        return complain("say what to edit, as with --rename, --drop, --set or --lr; see `ckpt edit "
                        "--help`");
    return edit_file(path, &given.writing, propose, &given.request);
}

const command edit_command = {
    .name = "edit",
    .operands = "PATH",
    .summary = "Rename, drop or set values, or change the learning rate",
    .details = "Options with a value may be repeated. A KEY is a whole path, joined by / or dots.\n"
               "Dropping needs -o.\n" WRITING_DETAILS
               "Exit status: 0 done, 1 something remains to mend, 2 could not do the job.\n",
    .examples = "ckpt edit last.pt --lr x0.5\n"
                "ckpt edit last.pt --rename =net\n"
                "ckpt edit last.pt --drop-role optimizer --scrub -o public.pt\n",
    .mix_ups = (const mix_up[]){{"remove", "--drop"},
                                {"delete", "--drop"},
                                {"learning-rate", "--lr"},
                                {"strip", "--rename PREFIX.="},
                                {"dtype", "ckpt convert --dtype"},
                                {"only", "ckpt convert --only"},
                                {0}},
    .options = option_table,
    .least = 1,
    .most = 1,
    .run = run,
};
