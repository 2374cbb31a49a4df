/* ckpt train and ckpt eval: hand over to the trainer, which is a program of its own so that the
 * other commands start without loading oneDNN. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "training.h"

/* Only the one beside this program will do: any other could be of another release, or anyone's. */
static bool find_trainer(char *program, size_t size)
{
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        exit(complain("cannot find the folder of this program: %s; run ckpt-train directly",
                      strerror(errno)));
    *strrchr(folder, '/') = '\0';
    snprintf(program, size, "%s/ckpt-train", folder);
    return access(program, F_OK) == 0;
}

static int do_without(const command *self, int argc, char **argv)
{
    invocation call;
    ckpt_error err;
    bool wants_help = options_parse(&call, self, argc, argv, &err) == CKPT_OK && call.help;
    free((void *)call.operands.items);
    if (!wants_help)
        return complain(
            "the trainer was left out of this installation; install oneDNN, libjpeg and libpng "
            "(apt-get install libdnnl-dev libjpeg-dev libpng-dev), then install ckpt again, "
            "by meson with -Dtrainer=true or by pip with --force-reinstall --no-cache-dir");
    options_print_help(self);
    return EXIT_FINE;
}

int start_trainer(const command *self, int argc, char **argv)
{
    char program[2 * PATH_MAX];
    if (!find_trainer(program, sizeof program))
        return do_without(self, argc, argv);
    char **words = allocate((size_t)argc + 2, sizeof *words), **next = words;
    *next++ = program;
    if (self == &eval_command)
        *next++ = duplicate("--eval");
    memcpy(next, argv + 1, (size_t)(argc - 1) * sizeof *words);
    execv(program, words);
    return complain("%s: cannot start the trainer: %s; install it again", program, strerror(errno));
}
