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

/* Returns only on failure. `argv[0]` is overwritten. */
static int hand_over(char **argv)
{
    static const char *const places[] = {"ckpt-train" /* installed */,
                                         "../trainer/ckpt-train" /* built */};
    char folder[PATH_MAX], program[2 * PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return complain("cannot find the folder of this program: %s; run ckpt-train directly",
                        strerror(errno));
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        snprintf(program, sizeof program, "%s/%s", folder, places[i]);
        argv[0] = program;
        execv(program, argv);
        argv[0] = NULL;
        if (errno != ENOENT)
            return complain("%s: cannot start the trainer: %s; build it again", program,
                            strerror(errno));
    }
    return complain("the trainer is not in %s; install oneDNN, and build with -Dtrainer=true",
                    folder);
}

int start_trainer(const command *self, int argc, char **argv)
{
    char **words = allocate((size_t)argc + 2, sizeof *words), **next = words + 1;
    if (self == &eval_command)
        *next++ = duplicate("--eval");
    memcpy(next, argv + 1, (size_t)(argc - 1) * sizeof *words);
    return hand_over(words);
}
