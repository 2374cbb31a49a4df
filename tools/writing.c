/* Running a plan and reporting its outcome. */
#include "writing.h"

#include <ckpt/private/command.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "checking.h"
#include "json.h"
#include "progress.h"
#include "terminal.h"

static void print_outcome(const char *path, const ckpt_outcome *outcome, const writing *w)
{
    print_changes(outcome, w);
    for (size_t i = 0; i < outcome->remark_count; i++)
        printf("%snote:%s %s\n", paint(STYLE_WARNING), paint(STYLE_PLAIN),
               outcome->remarks[i].text);
    if (!outcome->output && outcome->change_count > 0) {
        printf("%s; dry run: would write nothing\n", counted(outcome->change_count, "change").text);
        return;
    }
    if (!outcome->output) {
        printf("nothing to change; %s is as it was\n", escaped(path).text);
        return;
    }
    printf("%s; %s %s", counted(outcome->change_count, "change").text,
           w->apply.dry_run ? "dry run: would write" : "wrote", escaped(outcome->output).text);
    if (outcome->backup)
        printf("; the original is %s", escaped(outcome->backup).text);
    printf("\n");
}

static void json_outcome_members(const char *path, const ckpt_outcome *outcome, const writing *w)
{
    json_string("input", path);
    json_string("output", outcome->output);
    json_string("backup", outcome->backup);
    json_bool("dry_run", w->apply.dry_run);
    json_open("changes", '[');
    for (const ckpt_change *change = outcome->changes;
         change != outcome->changes + outcome->change_count; change++) {
        json_open(NULL, '{');
        json_string("path", change->path);
        json_string("before", change->before);
        json_string("after", change->after);
        json_bool("lossy", change->lossy);
        json_close('}');
    }
    json_close(']');
    json_open("remarks", '[');
    for (size_t i = 0; i < outcome->remark_count; i++)
        json_string(NULL, outcome->remarks[i].text);
    json_close(']');
}

/* The result is opened again, as anyone would find it. Only what `notes` cover is not read. */
static int check_result(const char *path, const ckpt_notes *notes, const writing *w)
{
    ckpt_report *after;
    ckpt_error err;
    if (ckpt_check_noted(&after, path, w->check, notes, &err) != CKPT_OK)
        return report(&err);
    if (w->json) {
        json_open("check", '{');
        json_report(path, after, LISTED_PATHS);
        json_close('}');
    } else {
        print_report(path, after, CKPT_WARNING);
    }
    bool fails = report_fails(after, false);
    ckpt_report_close(after);
    return fails ? EXIT_FINDINGS : EXIT_FINE;
}

/* Closes the document, so that it and the result are never in memory together. */
static int conclude(ckpt_doc *doc, const char *path, const ckpt_outcome *outcome,
                    const ckpt_notes *notes, const writing *w)
{
    if (w->json) {
        json_open(NULL, '{');
        json_outcome_members(path, outcome, w);
    } else {
        print_outcome(path, outcome, w);
    }
    bool unresolved = false;
    for (size_t i = 0; i < outcome->remark_count; i++)
        unresolved |= outcome->remarks[i].unresolved;
    bool has_result = !w->apply.dry_run || (!outcome->output && outcome->change_count == 0);
    const char *result = duplicate(outcome->output ? outcome->output : path);
    bool copied = outcome->output && has_result;
    ckpt_doc_close(doc);
    int status =
        w->check && has_result ? check_result(result, copied ? notes : NULL, w) : EXIT_FINE;
    if (w->json)
        json_close('}');
    return status == EXIT_FINE && unresolved ? EXIT_FINDINGS : status;
}

static ckpt_status apply(ckpt_outcome *out, ckpt_plan *plan, const writing *w, ckpt_error *err)
{
    ckpt_status status = ckpt_plan_apply(out, plan, &w->apply, err);
    progress_clear();
    if (status == CKPT_OK && out->output && !w->apply.dry_run)
        note_written();
    return status;
}

static int report_hopeless(const char *path, const ckpt_error *err)
{
    struct stat found;
    if (err->status != CKPT_TRUNCATED && err->status != CKPT_DAMAGED)
        return report(err);
    ckpt_error more = *err;
    const size_t size = strlen(more.message);
    snprintf(more.message + size, sizeof more.message - size, "%s",
             stat(path, &found) == 0 && S_ISDIR(found.st_mode)
                 ? "; a folder is not salvaged whole, so give repair the damaged file"
                 : "; too little of it is left to salvage");
    return report(&more);
}

int edit_file(const char *path, const writing *w, proposer propose, void *context)
{
    ckpt_error err;
    ckpt_doc *doc;
    ckpt_outcome outcome;
    if ((w->salvage ? ckpt_doc_salvage : ckpt_doc_open)(&doc, path, &err) != CKPT_OK)
        return w->salvage ? report_hopeless(path, &err) : report(&err);
    ckpt_plan *plan = ckpt_plan_new(doc);
    /* Salvaging verifies every byte first, and the notes cost little more in the same pass. */
    ckpt_notes *notes = w->salvage ? ckpt_notes_take(doc) : NULL;
    if (w->check && !notes)
        notes = ckpt_notes_await(doc);
    int status;
    progress_watch(doc);
    if (!plan) {
        status = complain("%s: out of memory; free some and try again", path);
    } else if (propose(plan, context, &err) != CKPT_OK ||
               apply(&outcome, plan, w, &err) != CKPT_OK) {
        status = report(&err);
    } else {
        status = conclude(doc, path, &outcome, notes, w);
        doc = NULL;
    }
    ckpt_doc_close(doc);
    ckpt_notes_free(notes);
    return status;
}
