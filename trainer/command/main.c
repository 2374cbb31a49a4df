/* ckpt-train, the program behind `ckpt train`. */
#include "command/command.h"

#include <signal.h>
#include <stdlib.h>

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
    handle_signals();
    TRY(trainer_open(run, &given->run, err));
    TRY(trainer_begin(run, err));
    TRY(trainer_train(run, err));
    display_clear(screen);
    return report_print(run, given->json, err);
}

int main(int argc, char **argv)
{
    arguments given = {0};
    trainer run = {0};
    display screen;
    ckpt_error err;
    ckpt_status status = arguments_parse(&given, argc, argv, &err);
    given.run.observer = display_open(&screen);
    if (status == CKPT_OK)
        status = execute(&run, &given, &screen, &err);
    if (status == CKPT_OK && fflush(stdout) != 0)
        status = fail_system(&err, "standard output", "write to it");
    if (status != CKPT_OK)
        display_message(&screen, err.message);
    trainer_close(&run);
    free(given.overrides);
    return status == CKPT_OK ? EXIT_SUCCESS : EXIT_CANNOT;
}
