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

static int run(int argc, char **argv)
{
    diff_view view = {0};
    ckpt_diff_options chosen = {0};
    const char *atol = NULL, *rtol = NULL;
    word_list filters = {0}, roles = {0};
    bool json = false, textconv = false;
    const option options[] = {
        {"atol", "X", .text = &atol, .help = "numbers are equal within this absolute tolerance"},
        {"rtol", "X", .text = &rtol, .help = "...plus this fraction of B's number"},
        {"filter", "PATTERN", .list = &filters,
         .help = "compare only the keys that match; may be repeated"},
        {"only", "ROLE", .list = &roles,
         .help = "compare only weights, ema, optimizer, ...; may be repeated"},
        {"values-only", .flag = &chosen.values_only,
         .help = "other names, dtypes and devices do not count as differences"},
        {"all", .flag = &view.all, .help = "list every key on a line of its own, equal ones too"},
        {"json", .flag = &json, .help = "print JSON"},
        {"textconv", .flag = &textconv, .help = "print one checkpoint as stable text, for git"},
        {0},
    };
    word_list paths = parse_options(&diff_command, options, 1, 2, argc, argv);
    if (textconv && (paths.count > 1 || json || atol || rtol || filters.count || roles.count))
        return complain("--textconv takes one checkpoint and no other option");
    if (textconv)
        return convert_to_text(paths.items[0]);
    if (paths.count < 2)
        return complain("expected two checkpoints, A and B; see `ckpt diff --help`");
    chosen.atol = atol ? parse_amount("--atol", atol) : 0;
    chosen.rtol = rtol ? parse_amount("--rtol", rtol) : 0;
    for (size_t i = 0; i < roles.count; i++)
        chosen.roles |= 1U << parse_role(roles.items[i]);
    chosen.accepts = filters.count ? accepts : NULL;
    chosen.context = &filters;
    view.a = paths.items[0];
    view.b = paths.items[1];
    return compare(&view, &chosen, json);
}

const command diff_command = {
    "diff",
    "A B",
    "Show what changed between two checkpoints",
    "They may differ in format and layout. Exit status: 0 equal, 1 different, 2 failure.\n",
    run,
};
