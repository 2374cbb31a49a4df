/* ckpt check: is it whole, is it safe to load, and will it resume. */
#include <stdint.h>
#include <stdio.h>

#include "checking.h"
#include "json.h"
#include "terminal.h"

typedef struct {
    checking settings;
    ckpt_check_options options;
    bool json;
    size_t checked, failed, unreadable;
} session;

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
        json_report(path, found, s->settings.runtime, LISTED_PATHS);
        json_close('}');
    } else {
        print_report(path, found, s->settings.runtime, CKPT_NOTE);
        fflush(stdout);
    }
    s->checked++;
    s->failed += report_fails(found, s->settings.strict);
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
    } else if (s.checked > 1) {
        printf("%s checked, %s failed\n", counted(s.checked, "checkpoint").text,
               grouped(s.failed).text);
    }
    return s.unreadable ? EXIT_FAILED : s.failed ? EXIT_FINDINGS : EXIT_FINE;
}

const command check_command = {
    .name = "check",
    .operands = "PATH...",
    .summary = "Say if checkpoints are whole, safe to load, and able to resume",
    .details = "A folder is searched for checkpoints. Errors give exit status 1; warnings do with "
               "--strict.\n"
               ".ckpt.json, in the working folder or above it, may hold \"ignore\" and "
               "\"allow_globals\".\n",
    .options = option_table,
    .least = 1,
    .most = SIZE_MAX,
    .run = run,
};
