/* Reading the saves in order, and writing what the page shows of each. */
#include <stdlib.h>
#include <string.h>

#include "../byte_parts.h"
#include "../json.h"
#include "../progress.h"
#include "report.h"

enum {
    MOST_HISTOGRAMS =
        40000, /* in evenly spaced saves; the last and the two at the first NaN are extra */
    SHOWN_PATHS = 20,
};

/* A save whose layers were read, and which the next is compared with. */
typedef struct {
    const ckpt_save *save;
    ckpt_doc *doc;
    const ckpt_layer_state *layers;
    size_t layer_count;
    bool wanted; /* its histograms go into the page */
} open_save;

typedef struct {
    report_job *job;
    FILE *file;
    training_run *run;
    movement *movement;
    open_save earlier;
    size_t stride; /* between the saves that get histograms */
    uint64_t done_bytes, total_bytes;
} writer;

/* A failure of the machine, rather than a fault of the file. */
static bool could_not_look(ckpt_status status)
{
    return status == CKPT_IO || status == CKPT_NO_MEMORY;
}

static void open_block(const writer *w, const char *part, const ckpt_save *save, char bracket)
{
    fprintf(w->file, "<script type=\"application/json\" data-part=\"%s\"", part);
    if (w->run)
        fprintf(w->file, " data-run=\"%td\"", w->run - w->job->found.runs);
    if (w->run && save)
        fprintf(w->file, " data-save=\"%td\"", save - w->run->saves.items);
    fputs(">", w->file);
    json_open(NULL, bracket);
}

static void close_block(const writer *w, char bracket)
{
    json_close(bracket);
    fputs("</script>\n", w->file);
}

static void close_earlier(writer *w, bool wanted)
{
    if (w->earlier.doc && (wanted || w->earlier.wanted)) {
        open_block(w, "weights", w->earlier.save, '[');
        json_weights(w->earlier.layers, w->earlier.layer_count);
        close_block(w, ']');
    }
    ckpt_doc_close(w->earlier.doc);
    w->earlier = (open_save){0};
}

static ckpt_status json_verdict(const writer *w, const ckpt_save *save, ckpt_error *err)
{
    ckpt_report *found;
    ckpt_status status = save->problem ? ckpt_fail(err, CKPT_IO, "%s", save->problem)
                                       : ckpt_check(&found, save->path, &w->job->check, err);
    if (save->problem || status != CKPT_OK) {
        json_string("path", save->path);
        return status;
    }
    struct save_outcome *outcome = &w->run->outcomes[save - w->run->saves.items];
    *outcome = (struct save_outcome){
        .checked = true, .fails = report_fails(found, w->job->strict), .verdict = found->verdict};
    w->run->checked_count++;
    w->run->failed_count += outcome->fails;
    for (size_t i = 0; i < found->count; i++)
        outcome->broken_numbers |= found->findings[i].severity == CKPT_ERROR &&
                                   strcmp(found->findings[i].rule->id, "non-finite") == 0;
    json_report(save->path, found, SHOWN_PATHS);
    json_string("verdict_words", verdict_words(found->verdict));
    json_bool("fails", outcome->fails);
    ckpt_report_close(found);
    return CKPT_OK;
}

static ckpt_status json_contents(ckpt_doc *doc, ckpt_error *err)
{
    const ckpt_doc_info *info = ckpt_doc_describe(doc);
    const ckpt_roles *roles;
    ckpt_status status = ckpt_roles_find(&roles, doc, err);
    if (status != CKPT_OK)
        return status;
    uint64_t parts[BYTE_PART_COUNT], parameters = 0;
    for (size_t i = 0; i < roles->count; i++)
        parameters += roles->roles[i].kind == CKPT_ROLE_WEIGHTS ? roles->roles[i].parameters : 0;
    json_string("format", ckpt_format_title(info->format));
    json_string("framework", roles->framework);
    json_masked("version", roles->version ? roles->version : "");
    json_number("parameters", (double)parameters);
    json_integer("bytes", (int64_t)info->file_size);
    json_bool("deflated", info->deflated);
    share_out_bytes(parts, info, roles);
    json_open("parts", '{');
    for (int part = 0; part < BYTE_PART_COUNT; part++)
        if (parts[part] > 0)
            json_number(byte_part_name(part), (double)parts[part]);
    json_close('}');
    return CKPT_OK;
}

static ckpt_status json_layers(const writer *w, open_save *now, ckpt_error *err)
{
    const ckpt_save *since = w->earlier.save;
    ckpt_status status =
        ckpt_doc_layers(&now->layers, &now->layer_count, now->doc, w->earlier.doc, err);
    if (status != CKPT_OK && since && !could_not_look(status)) {
        ckpt_error failure = *err;
        since = NULL;
        status = ckpt_doc_layers(&now->layers, &now->layer_count, now->doc, NULL, err);
        if (status == CKPT_OK)
            json_masked("uncompared", failure.message);
    }
    if (status != CKPT_OK)
        return status;
    json_count("since", since && now->layer_count > 0 ? since - w->run->saves.items : -1);
    json_movement(w->movement, now->layers, now->layer_count, now->save, since);
    return CKPT_OK;
}

/* Stops at the first failure, so that nothing is shown of bytes that cannot be trusted. */
static ckpt_status json_save(const writer *w, open_save *now, ckpt_error *err)
{
    json_count("step", now->save->step);
    json_count("epoch", now->save->epoch);
    json_bool("step_from_name", has_step_from_name(now->save));
    ckpt_status status = json_verdict(w, now->save, err);
    if (status == CKPT_OK)
        status = ckpt_doc_open(&now->doc, now->save->path, err);
    if (status == CKPT_OK)
        status = json_contents(now->doc, err);
    if (status == CKPT_OK)
        status = json_readings(now->doc, err);
    return status == CKPT_OK ? json_layers(w, now, err) : status;
}

static void print_save(writer *w, size_t index)
{
    const training_run *run = w->run;
    open_save now = {&run->saves.items[index]};
    ckpt_error err;
    if (index == run->dated_count) /* nothing says that the rest came later */
        close_earlier(w, true);
    open_block(w, "save", now.save, '{');
    ckpt_status status = json_save(w, &now, &err);
    if (status != CKPT_OK)
        json_masked("problem", err.message);
    close_block(w, '}');
    if (could_not_look(status) || !run->outcomes[index].checked) {
        progress_clear();
        report(&err);
        w->job->unreadable++;
    }
    if (status == CKPT_OK && now.layer_count > 0) {
        bool broke = run->non_finite.save == now.save;
        now.wanted = broke || index % w->stride == w->stride - 1;
        close_earlier(w, broke);
        w->earlier = now;
    } else {
        ckpt_doc_close(now.doc);
    }
    progress_show(w->done_bytes += now.save->bytes, w->total_bytes);
}

static void print_run(writer *w, training_run *run)
{
    w->run = run;
    w->movement = movement_start(run);
    for (size_t i = 0; i < run->saves.count; i++)
        print_save(w, i);
    close_earlier(w, true);
    open_block(w, "run", NULL, '{');
    json_string("folder", run->folder);
    json_string("series", run->series);
    json_integer("dated_count", (int64_t)run->dated_count);
    json_events(run);
    json_layer_names(w->movement);
    w->job->unreadable += json_curves(&run->logs);
    close_block(w, '}');
}

static void print_about(const writer *w)
{
    const report_job *job = w->job;
    open_block(w, "about", NULL, '{');
    json_string("version", ckpt_version());
    json_string("runtime", job->check.runtime);
    json_bool("strict", job->strict);
    json_strings("ignored", job->check.ignored_rules, job->check.ignored_count);
    json_strings("allowed", job->check.allowed_globals, job->check.allowed_count);
    json_strings("aliases", job->found.aliases.items, job->found.aliases.count);
    json_open("runs", '[');
    for (const training_run *run = job->found.runs; run < job->found.runs + job->found.count;
         run++) {
        json_open(NULL, '{');
        json_string("folder", run->folder);
        json_string("series", run->series);
        json_integer("passing", (int64_t)(run->checked_count - run->failed_count));
        json_bool("jumps", run->worst.first.save != NULL);
        json_integer("saves", (int64_t)run->saves.count);
        json_close('}');
    }
    json_close(']');
    close_block(w, '}');
}

ckpt_status print_page(void *context, FILE *file, ckpt_error *err)
{
    (void)err;
    writer w = {context, file};
    const run_list *found = &w.job->found;
    size_t weights = 0;
    for (const training_run *run = found->runs; run < found->runs + found->count; run++)
        for (size_t i = 0; i < run->saves.count; i++) {
            weights += run->saves.items[i].weight_count;
            w.total_bytes += run->saves.items[i].bytes;
        }
    w.stride = 1 + weights / MOST_HISTOGRAMS;
    fputs(page_head, file);
    json_divert(file);
    progress_start();
    for (size_t i = 0; i < found->count; i++)
        print_run(&w, &found->runs[i]);
    progress_clear();
    w.run = NULL;
    print_about(&w);
    json_divert(NULL);
    fputs(page_tail, file);
    return CKPT_OK;
}
