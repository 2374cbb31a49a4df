/* The ckpt command: picks a subcommand, and makes sure that its output arrived. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "command.h"
#include "training.h"

static const command *const commands[] = {
    &inspect_command, &check_command, &latest_command,  &migrate_command, &redevice_command,
    &repair_command,  &diff_command,  &convert_command, &edit_command,    &average_command,
    &rules_command,   &train_command, &eval_command};

static void print_help(FILE *stream)
{
    fputs("usage: ckpt COMMAND [ARGUMENTS]\n\n"
          "Inspects and mends training checkpoints, without Python and without running their "
          "code.\n\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`ckpt COMMAND --help` lists a command's options.\n"
          "Exit status: 0 fine, 1 findings, 2 could not do the job.\n",
          stream);
}

static int run_command(const command *chosen, int argc, char **argv)
{
    name_errors(chosen->name);
    if (!chosen->run)
        return start_trainer(chosen, argc, argv);
    static invocation call; /* it stays reachable if the command exits */
    ckpt_error err;
    if (options_parse(&call, chosen, argc, argv, &err) != CKPT_OK)
        return report(&err);
    if (!call.help)
        return chosen->run(call.operands);
    options_print_help(chosen);
    return EXIT_FINE;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_FAILED;
    }
    const char *word = argv[1];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_help(stdout);
        return EXIT_FINE;
    }
    if (strcmp(word, "--version") == 0) {
        printf("ckpt %s\n", ckpt_version());
        return EXIT_FINE;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(word, commands[i]->name) == 0)
            return run_command(commands[i], argc - 1, argv + 1);
    return complain("there is no command '%s'; `ckpt --help` lists them", word);
}

static bool reader_has_left(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    int code = errno;
    bool left = poll(&output, 1, 0) == 1 && (output.revents & (POLLERR | POLLHUP));
    errno = code;
    return left;
}

int main(int argc, char **argv)
{
    static char buffer[64 << 10];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    /* A file size limit should be an error that we can clean up after. */
    signal(SIGXFSZ, SIG_IGN);
    /* A reader such as `head` may leave early. The job still ends, and its status still counts. */
    signal(SIGPIPE, SIG_IGN);
    /* A checkpoint of many shards keeps them all open. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    int status = dispatch(argc, argv);
    release_all();
    if ((fflush(stdout) != 0 || ferror(stdout)) && !reader_has_left())
        return complain("cannot write to standard output: %s", strerror(errno));
    return status;
}
