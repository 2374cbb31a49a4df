/* ckpt train and ckpt eval: hand over to the trainer, which is a program of its own so that the
 * other commands start without loading oneDNN. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"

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

static int train(int argc, char **argv)
{
    (void)argc;
    return hand_over(argv);
}

static int evaluate(int argc, char **argv)
{
    char **words = allocate((size_t)argc + 2, sizeof *words);
    words[1] = duplicate("--eval");
    memcpy(words + 2, argv + 1, (size_t)(argc - 1) * sizeof *words);
    return hand_over(words);
}

const command train_command = {"train", "CONFIG", "Train a model, or resume a run", "", train};
const command eval_command = {"eval", "[CONFIG] CHECKPOINT",
                              "Score a checkpoint on validation data", "", evaluate};
