/* ckpt report: one HTML page about a checkpoint or a run. */
#include <stdint.h>

#include "../json.h"
#include "../terminal.h"
#include "report.h"

static struct {
    checking settings;
    const char *output;
    bool force, json;
} given;

static const option option_table[] = {
    {"output", "OUT", .letter = 'o', .alias = "out", .text = &given.output,
     .help = "the page to write; report.html by default"},
    {"force", .flag = &given.force, .help = "allow replacing an existing OUT"},
    {"for", "RUNTIME", .text = &given.settings.runtime,
     .help = "where it must resume, as for check"},
    {"strict", .flag = &given.settings.strict, .help = "fail on warnings too"},
    CHECKING_OPTIONS(given.settings),
    {"json", .flag = &given.json, .help = "print the summary as JSON"},
    {0},
};

static void json_run(const training_run *run)
{
    json_open(NULL, '{');
    json_string("folder", run->folder);
    json_string("series", run->series);
    json_open("saves", '[');
    for (size_t i = 0; i < run->saves.count; i++) {
        const struct save_outcome *outcome = &run->outcomes[i];
        json_open(NULL, '{');
        json_string("path", run->saves.items[i].path);
        json_count("step", run->saves.items[i].step);
        json_count("epoch", run->saves.items[i].epoch);
        json_bool("step_from_name", has_step_from_name(&run->saves.items[i]));
        json_string("verdict", outcome->checked ? ckpt_verdict_name(outcome->verdict) : NULL);
        json_bool("passes", outcome->checked && !outcome->fails);
        json_close('}');
    }
    json_close(']');
    json_events(run);
    json_close('}');
}

static void print_json(const run_list *found, const char *output)
{
    json_open(NULL, '{');
    json_string("output", output);
    json_open("runs", '[');
    for (size_t i = 0; i < found->count; i++)
        json_run(&found->runs[i]);
    json_close(']');
    json_close('}');
}

static void print_jump(const char *what, const event *jump)
{
    printf("  %s in %s: layer %s moved %.3g times as far as before\n", what,
           escaped(jump->save->path).text, escaped(jump->layer).text, jump->factor);
}

static void print_run(const training_run *run)
{
    if (run->saves.count == 1 && run->checked_count == 1) {
        printf("%s: %s\n", escaped(run->saves.items[0].path).text,
               verdict_words(run->outcomes[0].verdict));
        return;
    }
    printf("%s%s%s: %s checked, %s failed\n", escaped(run->folder).text, run->series ? "/" : "",
           escaped(run->series ? run->series : "").text, counted(run->checked_count, "save").text,
           grouped(run->failed_count).text);
    if (run->worst.first.save)
        print_jump("jump", &run->worst.first);
    if (run->worst.largest.save != run->worst.first.save)
        print_jump("larger jump", &run->worst.largest);
    if (run->non_finite.save)
        printf("  first NaN or Inf in %s: %s\n", escaped(run->non_finite.save->path).text,
               counted(run->non_finite.count, "layer").text);
}

static int run(word_list paths)
{
    const char *output = given.output ? given.output : "report.html";
    report_job job = {.check = settle_options(&given.settings), .strict = given.settings.strict};
    job.found = find_runs(paths);
    if (is_input(&job.found, output))
        return complain("%s: this belongs to what the report is about; give -o another name",
                        output);
    ckpt_error err;
    if (ckpt_file_print(output, given.force ? CKPT_SAVE_REPLACE : CKPT_SAVE_NEW, print_page, &job,
                        &err) != CKPT_OK)
        return report(&err);
    note_written();
    size_t failed = 0;
    for (size_t i = 0; i < job.found.count; i++) {
        failed += job.found.runs[i].failed_count;
        if (!given.json)
            print_run(&job.found.runs[i]);
    }
    if (given.json)
        print_json(&job.found, output);
    else
        printf("wrote %s\n", escaped(output).text);
    if (job.unreadable > 0)
        return complain("%s lacks %s that could not be read; mend that, and run this with --force",
                        output, counted(job.unreadable, "file").text);
    return failed > 0 ? EXIT_FINDINGS : EXIT_FINE;
}

const command report_command = {
    .name = "report",
    .operands = "PATH...",
    .summary = "Write one HTML page about a checkpoint or a whole run",
    .details =
        "It has the verdicts, the bytes, histograms, the loss and how far each layer moved.\n"
        "A folder is searched for saves, which are ordered by their step.\n"
        "Exit status: 0 all pass check, 1 one fails it, 2 failure.\n",
    .examples = "ckpt report run -o report.html\nckpt report last.pt --for torch-2.6,cpu\n",
    .options = option_table,
    .least = 1,
    .most = SIZE_MAX,
    .run = run,
};
