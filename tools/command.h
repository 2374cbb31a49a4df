/* What the subcommands share. Each has a file, and a line in main.c. */
#ifndef TOOLS_COMMAND_H
#define TOOLS_COMMAND_H

#include "options.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { EXIT_FINE, EXIT_FINDINGS, EXIT_FAILED };

extern const command check_command, inspect_command, latest_command, migrate_command,
    repair_command, rules_command, redevice_command, diff_command, convert_command, edit_command,
    average_command, report_command;

/* Becomes ckpt-train, or else returns the exit status. `argv[0]` is the command's name. */
int start_trainer(const command *self, int argc, char **argv);

/* Prints one line on standard error. Both return EXIT_FAILED. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
int report(const ckpt_error *err);
/* Sets the name that errors start with. */
void name_errors(const char *command_name);
/* From now on errors say that the files have changed, which exit status 2 would deny. */
void note_written(void);

/* Zeroed memory for the command's lifetime; exits when there is none. */
void *allocate(size_t count, size_t size);
/* Returns `array` with room for an element after the first `count`; grow by this call alone. */
void *grow(void *array, size_t count, size_t size);
void add_word(word_list *list, const char *word);
char *duplicate(const char *text);
char *concatenated(const char *first, const char *separator, const char *second);
void release_all(void);

#endif
