/* The options of `ckpt train` and `ckpt eval`. ckpt-train parses them, and ckpt documents them. */
#ifndef CMDLINE_TRAINING_H
#define CMDLINE_TRAINING_H

#include "options.h"

/* As they were typed; NULL where an option was not given. */
typedef struct {
    const char *device, *precision;
    word_list overrides;
    bool json;
    struct {
        const char *out, *resume_path, *init, *stop_at, *save_every;
        bool resume;
    } train;
    struct {
        const char *weights, *predictions, *limit, *temperature;
        bool force;
    } eval;
} training_words;

extern training_words typed;
extern const command train_command, eval_command;

#endif
