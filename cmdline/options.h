/* How a command is called. One table gives its parsing, help, man page and completions. */
#ifndef CMDLINE_OPTIONS_H
#define CMDLINE_OPTIONS_H

#include <ckpt.h>

typedef struct {
    const char **items;
    size_t count;
} word_list;

/* One of `flag`, `text` and `list` is set, or both `flag` and `text` if the value is optional. */
typedef struct {
    const char *name;
    /* The value's name in the help. The shells offer files for PATH, FILE, OUT and OTHER, folders
     * for DIR, rules for RULE, and the words of a|b. */
    const char *argument;
    const char *help;
    bool *flag;
    const char **text;
    word_list *list;     /* for an option that may be repeated */
    char letter;         /* or 0 */
    const char *choices; /* common values for the shells to offer, with spaces between */
    const char *alias;   /* its name in other commands, which works here too; or NULL */
    bool commas;         /* a list's value may be several, with commas between */
} option;

/* A word that people try, and what to type in its place. */
typedef struct {
    const char *tried, *meant;
} mix_up;

/* What `tried` stands for among `known`, which ends with an empty one or is NULL; else NULL. */
const char *mix_up_meaning(const mix_up *known, const char *tried);

typedef struct {
    const char *name, *operands, *summary;
    const char *details;            /* whole lines, for the help and the man page */
    const char *examples;           /* whole lines, each a command; the most usual comes first */
    const mix_up *mix_ups;          /* options that it lacks, without their dashes */
    const option *options;          /* up to one without a name */
    size_t least, most;             /* operands */
    bool last_value_wins;           /* or else a second value for one option is a mistake */
    int (*run)(word_list operands); /* NULL for the commands of ckpt-train */
} command;

typedef struct {
    word_list operands; /* free `items`, which also holds the options' lists */
    bool help;          /* what followed --help was not read */
} invocation;

/* Fills the options' variables. `argv[0]` is the command's name. A process calls this once. */
ckpt_status options_parse(invocation *out, const command *self, int argc, char **argv,
                          ckpt_error *err);
/* Fails with "PROBLEM 'WORD'", and the way to the help. */
ckpt_status options_misuse(const command *self, const char *problem, const char *word,
                           ckpt_error *err);
/* Fails with the operands that it takes, and its first example. */
ckpt_status options_lack_operands(const command *self, ckpt_error *err);
void options_print_help(const command *self);

static inline bool value_is_optional(const option *o)
{
    return o->flag && o->text;
}

#endif
