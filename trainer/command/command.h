/* The command layer: the only part of the trainer that prints. */
#ifndef TRAINER_COMMAND_COMMAND_H
#define TRAINER_COMMAND_COMMAND_H

#include "base/files.h"
#include "run/trainer.h"
#include "training.h"

typedef struct {
    invocation call;
    run_options run;
    file_path default_out;
} arguments;

/* Reads what both commands take. Whatever it returns, call arguments_close. */
ckpt_status arguments_open(arguments *out, const command *self, int argc, char **argv,
                           ckpt_error *err);
void arguments_close(arguments *given);
/* Adds what only `ckpt train` takes. */
ckpt_status arguments_for_training(arguments *given, ckpt_error *err);
/* Both pass an option that was not given, whose `word` is NULL. */
ckpt_status parse_count(int64_t *out, const char *name, const char *word, int least,
                        ckpt_error *err);
ckpt_status check_path(const command *self, const char *name, const char *word, ckpt_error *err);

/* The whole of `ckpt eval`, but for printing its error. */
ckpt_status run_eval(int argc, char **argv, const observer *watcher, team *ranks, ckpt_error *err);

/* Progress on standard error: one line redrawn on a terminal, occasional lines elsewhere. */
typedef struct {
    const char *command;
    bool terminal, line_open;
    double shown_at; /* 0 before the first line */
    int64_t steps;   /* since then, and their sums */
    double loss, step_ms, samples;
} display;

observer display_open(display *out, const char *name);
/* Writes "ckpt COMMAND: TEXT" on a line of its own. */
void display_message(display *screen, const char *text);
void display_clear(display *screen);

/* The result, on standard output. */
ckpt_status report_print(const trainer *run, bool json, ckpt_error *err);
/* Prints an object on one line, and deletes it. NULL stands for a lack of memory. */
ckpt_status report_json(cJSON *root, ckpt_error *err);
phrase scores_phrase(const scores *results);

#endif
