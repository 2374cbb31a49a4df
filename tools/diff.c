/* ckpt diff: what changed between two checkpoints. */
#include "diff.h"

#include "operands.h"
#include "progress.h"
#include "selection.h"

static bool accepts(void *context, const ckpt_path *path)
{
    return is_selected(path, context);
}

static ckpt_status diff_watched(ckpt_diff *out, ckpt_doc *a, ckpt_doc *b,
                                const ckpt_diff_options *options, ckpt_error *err)
{
    progress_watch(a);
    ckpt_status status = ckpt_docs_diff(out, a, b, options, err);
    progress_clear();
    const char *question =
        status == CKPT_INVALID ? suggest_pattern((ckpt_doc *[]){a, b}, 2, options->context) : "";
    if (*question)
        return ckpt_fail(err, status,
                         "%s: no key in it or in %s matches the filter; %s`ckpt inspect --tree` "
                         "lists the keys",
                         ckpt_doc_describe(a)->path, ckpt_doc_describe(b)->path, question);
    return status;
}

static int compare(diff_view *view, const ckpt_diff_options *options, bool json)
{
    ckpt_error err;
    ckpt_doc *docs[2];
    int status;
    if (ckpt_docs_open(docs, (const char *[]){view->a, view->b}, 2, &err) != CKPT_OK ||
        diff_watched(&view->diff, docs[0], docs[1], options, &err) != CKPT_OK) {
        status = report(&err);
    } else {
        (json ? json_diff : print_diff)(view);
        status = view->diff.equal ? EXIT_FINE : EXIT_FINDINGS;
    }
    ckpt_doc_close(docs[0]);
    ckpt_doc_close(docs[1]);
    return status;
}

static int convert_to_text(const char *path)
{
    ckpt_error err;
    ckpt_doc *doc;
    if (ckpt_doc_open(&doc, path, &err) != CKPT_OK)
        return report(&err);
    int status = print_textconv(doc, &err) == CKPT_OK ? EXIT_FINE : report(&err);
    ckpt_doc_close(doc);
    return status;
}

static struct {
    diff_view view;
    ckpt_diff_options diff;
    const char *atol, *rtol;
    word_list filters, roles;
    bool json, textconv;
} given;

static const option option_table[] = {
    {"atol", "X", .text = &given.atol, .help = "numbers are equal within this absolute tolerance"},
    {"rtol", "X", .text = &given.rtol,
     .help = "and within this fraction of B's number beyond that"},
    {"filter", "PATTERN", .list = &given.filters,
     .help = "compare only the keys that match; may be repeated"},
    {"only", "ROLE", .list = &given.roles, .commas = true,
     .help = "compare only weights, ema, optimizer, ...; may be repeated"},
    {"values-only", .flag = &given.diff.values_only,
     .help = "other names, dtypes and devices do not count as differences"},
    {"all", .flag = &given.view.all, .help = "list every key on a line of its own, equal ones too"},
    {"json", .flag = &given.json, .help = "print JSON"},
    {"textconv", .flag = &given.textconv, .help = "print one checkpoint as stable text, for git"},
    {0},
};

static int run(word_list paths)
{
    if (given.textconv && (paths.count > 1 || given.json || given.atol || given.rtol ||
                           given.filters.count || given.roles.count))
        return complain("--textconv takes one checkpoint and no other option");
    if (given.textconv)
        return convert_to_text(paths.items[0]);
    if (paths.count < 2)
        return complain("expected two checkpoints, A and B; see `ckpt diff --help`");
    given.diff.atol = given.atol ? parse_amount("--atol", given.atol) : 0;
    given.diff.rtol = given.rtol ? parse_amount("--rtol", given.rtol) : 0;
    for (size_t i = 0; i < given.roles.count; i++)
        given.diff.roles |= 1U << parse_role(given.roles.items[i]);
    given.diff.accepts = given.filters.count ? accepts : NULL;
    given.diff.context = &given.filters;
    given.view.a = paths.items[0];
    given.view.b = paths.items[1];
    return compare(&given.view, &given.diff, given.json);
}

const command diff_command = {
    .name = "diff",
    .operands = "A B",
    .summary = "Show what changed between two checkpoints",
    .details =
        "They may differ in format and layout. Exit status: 0 equal, 1 different, 2 failure.\n",
    .examples = "ckpt diff first.pt last.pt\n"
                "ckpt diff first.pt last.pt --only weights --rtol 0.004\n",
    .mix_ups = (const mix_up[]){{"tol", "--atol"},
                                {"tolerance", "--atol"},
                                {"weights", "--only weights"},
                                {"ema", "--only ema"},
                                {0}},
    .options = option_table,
    .least = 1,
    .most = 2,
    .run = run,
};
