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

static ckpt_status check_one(void *context, const char *path, ckpt_error *err)
{
    session *s = context;
    ckpt_report *found;
    if (ckpt_check(&found, path, &s->options, err) != CKPT_OK) {
        report(err);
        s->unreadable++;
        return CKPT_OK;
    }
    if (s->json) {
        json_open(NULL, '{');
        json_report(path, found, s->settings.runtime);
        json_close('}');
    } else {
        print_report(path, found, s->settings.runtime, CKPT_NOTE);
        fflush(stdout);
    }
    s->checked++;
    s->failed += report_fails(found, s->settings.strict);
    ckpt_report_close(found);
    return CKPT_OK;
}

static int run(int argc, char **argv)
{
    session s = {0};
    const option options[] = {
        {"for", "RUNTIME", .text = &s.settings.runtime,
         .help = "where it must resume, such as torch-2.6,cpu or mmengine,torch-1.12.0"},
        {"strict", .flag = &s.settings.strict, .help = "fail on warnings too"},
        CHECKING_OPTIONS(s.settings),
        {"json", .flag = &s.json, .help = "print JSON"},
        {0},
    };
    word_list paths = parse_options(&check_command, options, 1, SIZE_MAX, argc, argv);
    s.options = settle_options(&s.settings);
    if (s.json) {
        json_open(NULL, '{');
        json_open("files", '[');
    }
    for (size_t i = 0; i < paths.count; i++) {
        ckpt_error err;
        size_t before = s.checked + s.unreadable;
        if (ckpt_find_checkpoints(paths.items[i], check_one, &s, &err) != CKPT_OK) {
            report(&err);
            s.unreadable++;
        } else if (s.checked + s.unreadable == before) {
            check_one(&s, paths.items[i], &err); /* which finds that the folder holds none */
        }
    }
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
    "check",
    "PATH...",
    "Say if checkpoints are whole, safe to load, and able to resume",
    "A folder is searched for checkpoints. Errors give exit status 1; warnings do with --strict.\n"
    ".ckpt.json, in the working folder or above it, may hold \"ignore\" and \"allow_globals\".\n",
    run,
};
