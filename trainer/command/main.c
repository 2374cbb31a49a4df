/* ckpt-train, the program behind `ckpt train`, and behind `ckpt eval` when its first argument is
 * --eval. */
#include "base/files.h"
#include "command/command.h"
#include "team/launcher.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_CANNOT = 2, SECONDS_FOR_RANK_0 = 10 };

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
    /* mpirun passes this one on, even to one rank, while it follows the others with a kill. */
    sigaction(SIGUSR1, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static ckpt_status execute(trainer *run, arguments *given, display *screen, ckpt_error *err)
{
    const bool speaks = team_leads(given->run.team);
    if (given->call.help) {
        if (speaks)
            options_print_help(&train_command);
        return CKPT_OK;
    }
    TRY(arguments_for_training(given, err));
    given->run.interrupted = &interrupted;
    /* Reading the data may take minutes, and until it ends a signal has nothing to save. */
    TRY(trainer_open(run, &given->run, err));
    handle_signals();
    TRY(trainer_begin(run, err));
    TRY(trainer_train(run, err));
    display_clear(screen);
    return speaks ? report_print(run, typed.json, err) : CKPT_OK;
}

static ckpt_status run_train(int argc, char **argv, const observer *watcher, team *ranks,
                             display *screen, ckpt_error *err)
{
    arguments given = {0};
    trainer run = {0};
    ckpt_status status = arguments_open(&given, &train_command, argc, argv, err);
    given.run.observer = *watcher;
    given.run.team = ranks;
    if (status == CKPT_OK)
        status = execute(&run, &given, screen, err);
    trainer_close(&run);
    arguments_close(&given);
    return status;
}

/* Ranks that cannot meet all have the same to say, and the launcher kills the rest when one exits.
 * So rank 0 gets the time to say it first. */
static int refuse_launch(display *screen, const ckpt_error *err)
{
    if (launcher_find().rank != 0)
        sleep(SECONDS_FOR_RANK_0);
    display_message(screen, err->message);
    return EXIT_CANNOT;
}

int main(int argc, char **argv)
{
    file_path own; /* started through the link, the process would be named "exe" */
    if (launcher_unbind() && realpath("/proc/self/exe", own.text))
        execv(own.text, argv);
    bool evaluates = argc > 1 && strcmp(argv[1], "--eval") == 0;
    display screen;
    ckpt_error err;
    observer watcher = display_open(&screen, evaluates ? "eval" : "train");
    team *ranks;
    if (team_join(&ranks, &err) != CKPT_OK)
        return refuse_launch(&screen, &err);
    ckpt_status status = evaluates ? run_eval(argc - 1, argv + 1, &watcher, ranks, &err)
                                   : run_train(argc, argv, &watcher, ranks, &screen, &err);
    if (status == CKPT_OK && fflush(stdout) != 0)
        status = fail_system(&err, "standard output", "write to it");
    status = team_agree(ranks, status, &err);
    if (status != CKPT_OK && (team_leads(ranks) || team_is_abandoned(ranks)))
        display_message(&screen, err.message);
    return status == CKPT_OK ? EXIT_SUCCESS : EXIT_CANNOT;
}
