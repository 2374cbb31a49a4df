/* ckpt check: is it whole, is it safe to load, and will it resume. */
#include <ckpt/private/command.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "checking.h"
#include "fold.h"
#include "json.h"
#include "terminal.h"

typedef struct {
    checking settings;
    ckpt_check_options options;
    bool json;
    size_t checked, failed, unreadable;
    size_t only_warned;  /* of those that failed */
    uint64_t last_found; /* the signature of the latest report */
} session;

static uint64_t add_text(uint64_t signature, const char *text)
{
    return signature_add(signature, text, strlen(text) + 1);
}

static uint64_t signature_of(const ckpt_report *found)
{
    uint64_t signature = 0;
    for (const ckpt_finding *each = found->findings; each < found->findings + found->count;
         each++) {
        signature = add_text(add_text(signature, each->rule->id), each->message);
        signature = add_text(signature, finding_path(each->paths[0]));
        for (size_t i = 0; i < each->name_count; i++)
            signature = add_text(signature, each->names[i]);
        const size_t numbers[] = {each->severity, each->count};
        signature = signature_add(signature, numbers, sizeof numbers);
    }
    return signature;
}

/* The saves of one run tend to share their findings, which would bury the one that differs. */
static void print_unless_repeated(session *s, const char *path, const ckpt_report *found)
{
    uint64_t signature = signature_of(found);
    if (found->count > 0 && signature == s->last_found) {
        printf("%s%s%s\n  the same findings as above\n", paint(STYLE_BOLD), escaped(path).text,
               paint(STYLE_PLAIN));
        print_verdict(found);
    } else {
        print_report(path, found, CKPT_NOTE);
    }
    s->last_found = signature;
}

static void print_total(const session *s)
{
    if (s->checked > 1 || s->only_warned > 0)
        printf("%s checked, %s failed%s\n", counted(s->checked, "checkpoint").text,
               grouped(s->failed).text,
               s->only_warned ? "; --strict fails on warnings, so mend them or --ignore their rules"
                              : "");
}

static void tell(void *context, const char *path, const ckpt_report *found,
                 const ckpt_error *failure)
{
    session *s = context;
    if (failure) {
        report(failure);
        s->unreadable++;
        return;
    }
    if (s->json) {
        json_open(NULL, '{');
        json_report(path, found, LISTED_PATHS);
        json_close('}');
    } else {
        print_unless_repeated(s, path, found);
        fflush(stdout);
    }
    s->checked++;
    s->failed += report_fails(found, s->settings.strict);
    s->only_warned += report_fails(found, s->settings.strict) && !report_fails(found, false);
}

static ckpt_status enqueue(void *context, const char *path, ckpt_error *err)
{
    (void)err;
    add_word(context, duplicate(path));
    return CKPT_OK;
}

static void check_queue(session *s, word_list *queue)
{
    ckpt_check_all(queue->items, queue->count, &s->options, tell, s);
    *queue = (word_list){0};
}

static void check_paths(session *s, word_list paths)
{
    word_list queue = {0};
    for (size_t i = 0; i < paths.count; i++) {
        ckpt_error err;
        size_t before = queue.count;
        if (ckpt_find_checkpoints(paths.items[i], enqueue, &queue, &err) != CKPT_OK) {
            check_queue(s, &queue);
            tell(s, paths.items[i], NULL, &err);
        } else if (queue.count == before) {
            enqueue(&queue, paths.items[i], &err); /* whose check finds that it holds none */
        }
    }
    check_queue(s, &queue);
}

static struct {
    checking settings;
    bool json;
} given;

static const option option_table[] = {
    {"for", "RUNTIME", .text = &given.settings.runtime,
     .help = "where it must resume, such as torch-2.6,cpu or mmengine,torch-1.12.0"},
    {"strict", .flag = &given.settings.strict, .help = "fail on warnings too"},
    CHECKING_OPTIONS(given.settings),
    {"json", .flag = &given.json, .help = "print JSON"},
    {0},
};

static int run(word_list paths)
{
    session s = {.settings = given.settings, .json = given.json};
    s.options = settle_options(&s.settings);
    if (s.json) {
        json_open(NULL, '{');
        json_open("files", '[');
    }
    check_paths(&s, paths);
    if (s.json) {
        json_close(']');
        json_close('}');
    } else {
        print_total(&s);
    }
    return s.unreadable ? EXIT_FAILED : s.failed ? EXIT_FINDINGS : EXIT_FINE;
}

const command check_command = {
    .name = "check",
    .operands = "PATH...",
    .summary = "Say if checkpoints are whole, safe to load, and able to resume",
    .details =
        "A folder is searched for checkpoints. Each finding comes with the command that mends it.\n"
        "RUNTIME joins a release (torch-1.8 to torch-2.13), lightning or mmengine, and cpu or "
        "cuda.\n"
        ".ckpt.json, in the working folder or above it, may hold \"ignore\" and "
        "\"allow_globals\".\n"
        "Exit status: 0 fine, 1 an error, or with --strict a warning, 2 a path could not be "
        "read.\n",
    .examples = "ckpt check last.pt\n"
                "ckpt check run --for torch-2.13,cpu\n"
                "ckpt check last.pt --strict --ignore device-tag\n",
    .mix_ups = (const mix_up[]){{"to", "--for"},
                                {"device", "--for"},
                                {"runtime", "--for"},
                                {"skip", "--ignore"},
                                {"fix", "ckpt repair"},
                                {0}},
    .options = option_table,
    .least = 1,
    .most = SIZE_MAX,
    .run = run,
};
