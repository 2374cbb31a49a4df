/* ckpt-train, the program behind `ckpt train`, and behind `ckpt eval` when its first argument is
 * --eval. */
#include "command/command.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_CANNOT = 2 };

static atomic_bool interrupted;

static void interrupt(int number)
{
    (void)number;
    interrupted = true;
}

/* A closed pipe or a file size limit becomes a failed write, which can be reported. */
static void handle_signals(void)
{
    struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static ckpt_status execute(trainer *run, arguments *given, display *screen, ckpt_error *err)
{
    if (given->help) {
        fputs(usage_text, stdout);
        return CKPT_OK;
    }
    given->run.interrupted = &interrupted;
    /* Reading the data may take minutes, and until it ends a signal has nothing to save. */
    TRY(trainer_open(run, &given->run, err));
    handle_signals();
    TRY(trainer_begin(run, err));
    TRY(trainer_train(run, err));
    display_clear(screen);
    return report_print(run, given->json, err);
}

static ckpt_status train_command(int argc, char **argv, const observer *watcher, display *screen,
                                 ckpt_error *err)
{
    arguments given = {0};
    trainer run = {0};
    ckpt_status status = arguments_parse(&given, argc, argv, err);
    given.run.observer = *watcher;
    if (status == CKPT_OK)
        status = execute(&run, &given, screen, err);
    trainer_close(&run);
    free(given.overrides);
    return status;
}

int main(int argc, char **argv)
{
    bool evaluates = argc > 1 && strcmp(argv[1], "--eval") == 0;
    display screen;
    ckpt_error err;
    observer watcher = display_open(&screen, evaluates ? "eval" : "train");
    ckpt_status status = evaluates ? eval_command(argc - 1, argv + 1, &watcher, &err)
                                   : train_command(argc, argv, &watcher, &screen, &err);
    if (status == CKPT_OK && fflush(stdout) != 0)
        status = fail_system(&err, "standard output", "write to it");
    if (status != CKPT_OK)
        display_message(&screen, err.message);
    return status == CKPT_OK ? EXIT_SUCCESS : EXIT_CANNOT;
}
