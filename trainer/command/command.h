/* The command layer: the only part of the trainer that prints. */
#ifndef TRAINER_COMMAND_COMMAND_H
#define TRAINER_COMMAND_COMMAND_H

#include "run/trainer.h"

typedef struct {
    run_options run;
    bool json, help;
    const char **overrides; /* the caller frees this */
    file_path default_out;
} arguments;

extern const char usage_text[];

/* `out` starts zeroed. */
ckpt_status arguments_parse(arguments *out, int argc, char **argv, ckpt_error *err);

/* Progress on standard error: one line redrawn on a terminal, occasional lines elsewhere. */
typedef struct {
    bool terminal, line_open;
    double shown_at; /* 0 before the first line */
    int64_t steps;   /* since then, and their sums */
    double loss, step_ms, samples;
} display;

observer display_open(display *out);
/* Writes "ckpt train: TEXT" on a line of its own. */
void display_message(display *screen, const char *text);
void display_clear(display *screen);

/* The result, on standard output. */
ckpt_status report_print(const trainer *run, bool json, ckpt_error *err);
phrase scores_phrase(const scores *results);

#endif
