/* The ckpt command: picks a subcommand, and makes sure that its output arrived. */
#include <ckpt/private/typo.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "command.h"
#include "manual/manual.h"
#include "training.h"

static const command *const commands[] = {
    &inspect_command, &check_command, &latest_command,  &migrate_command, &redevice_command,
    &repair_command,  &diff_command,  &convert_command, &edit_command,    &average_command,
    &report_command,  &rules_command, &train_command,   &eval_command};

static void print_help(FILE *stream)
{
    fputs("usage: ckpt COMMAND [ARGUMENTS]\n\n"
          "Inspects and mends training checkpoints, without Python and without running their "
          "code.\n\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nStart with `ckpt check PATH`: it names the command that mends each fault.\n"
          "`ckpt COMMAND --help` gives a command's options and examples, and `ckpt --version` the "
          "release.\n"
          "`ckpt --generate man|bash|zsh` prints the man page, or completions for a shell.\n"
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

static const command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    return NULL;
}

static int refuse_command(const char *word)
{
    // clang-format off
    static const mix_up mix_ups[] = {
        {"info", "inspect"}, {"show", "inspect"}, {"ls", "inspect"}, {"list", "inspect"},
        {"verify", "check"}, {"validate", "check"}, {"scan", "check"}, {"lint", "check"},
        {"fix", "repair"}, {"salvage", "repair"}, {"recover", "repair"},
        {"export", "convert"}, {"extract", "convert"}, {"compare", "diff"}, {"merge", "average"},
        {"rename", "edit"}, {"last", "latest"}, {"newest", "latest"}, {"explain", "rules"},
        {"resume", "train --resume"}, {"finetune", "train --init"},
        {"version", "--version"}, {"-V", "--version"}, {"-v", "--version"}, {0}};
    // clang-format on
    ckpt_typo typo = {word};
    const char *meant = mix_up_meaning(mix_ups, word);
    if (!meant && access(word, F_OK) == 0)
        return complain("'%s' is a path, and a command must come first, such as inspect or check; "
                        "`ckpt --help` lists them",
                        word);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        ckpt_typo_offer(&typo, commands[i]->name);
    if (!meant && !*typo.nearest && *word == '-')
        return complain("the option '%s' must follow a command; `ckpt --help` lists them", word);
    if (meant)
        snprintf(typo.nearest, sizeof typo.nearest, "%s", meant);
    return complain("there is no command '%s'; %s`ckpt --help` lists them", word,
                    ckpt_typo_question(&typo));
}

static int give_help(const char *topic)
{
    const command *chosen = topic ? find_command(topic) : NULL;
    if (topic && !chosen)
        return refuse_command(topic);
    if (chosen)
        options_print_help(chosen);
    else
        print_help(stdout);
    return EXIT_FINE;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_FAILED;
    }
    const char *word = argv[1];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        return give_help(argv[2]);
    if (strcmp(word, "--version") == 0) {
        printf("ckpt %s\n", ckpt_version());
        return EXIT_FINE;
    }
    if (strcmp(word, "--generate") == 0)
        return generate((command_list){commands, COUNT_OF(commands)}, argv + 2);
    const command *chosen = find_command(word);
    return chosen ? run_command(chosen, argc - 1, argv + 1) : refuse_command(word);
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
