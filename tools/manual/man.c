/* The man page, ckpt(1). */
#include <stdio.h>

#include "manual.h"

static const char opening[] =
    ".nh\n"
    ".ad l\n"
    ".SH NAME\n"
    "ckpt \\- inspect, check and mend training checkpoints, and train models\n"
    ".SH SYNOPSIS\n"
    ".B ckpt\n"
    ".I COMMAND\n"
    ".RI [ ARGUMENTS ]\n"
    ".SH DESCRIPTION\n"
    ".B ckpt\n"
    "reads the checkpoints of PyTorch and other frameworks without Python, and without running\n"
    "the code in them.\n"
    "A checkpoint is a file or a folder, and is recognised by its content.\n"
    "Results go to standard output; errors and progress go to standard error.\n"
    ".SH OPTIONS\n"
    ".TP\n"
    ".BR \\-h \", \" \\-\\-help\n"
    "list the commands; after a command, list its options\n"
    ".TP\n"
    ".B \\-\\-version\n"
    "print the release\n"
    ".TP\n"
    ".BR \\-\\-generate \" man|bash|zsh\"\n"
    "print this page, or the completions for a shell\n"
    ".SH COMMANDS\n";

static const char closing[] =
    ".SH EXIT STATUS\n"
    ".TP\n.B 0\nFine, or equal.\n"
    ".TP\n.B 1\nFindings, or differences.\n"
    ".TP\n.B 2\nThe job could not be done.\n"
    ".SH ENVIRONMENT\n"
    ".TP\n.B NO_COLOR\nTurns colour off.\n"
    ".TP\n.B OMP_NUM_THREADS\nHow many threads the trainer uses.\n"
    ".TP\n.B CKPT_ALONE\nIf 1, each process that mpirun or srun starts trains a run of its own.\n"
    ".TP\n.B CKPT_CUDA_PLUGIN\nThe CUDA plug\\-in to load, in place of the installed one.\n"
    ".SH FILES\n"
    ".TP\n.I .ckpt.json\n"
    "The rules that a project ignores, and the classes that it trusts.\n"
    "It is sought in the working folder and above.\n";

/* Roff would take a dot that starts a line for a request, and would curl dashes and quotes. */
static void print_text(const char *text)
{
    static const char *const escapes[] = {['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq",
                                          ['`'] = "\\(ga", ['~'] = "\\(ti", ['^'] = "\\(ha"};
    for (const char *at = text; *at; at++) {
        const unsigned char letter = (unsigned char)*at;
        if (letter == '.' && (at == text || at[-1] == '\n'))
            fputs("\\&", stdout);
        if (letter < COUNT_OF(escapes) && escapes[letter])
            fputs(escapes[letter], stdout);
        else
            putchar(letter);
    }
}

static void print_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_text(text);
    fputs(after, stdout);
}

static void print_option(const option *o)
{
    puts(".TP");
    if (o->letter)
        printf("\\fB\\-%c\\fR, ", o->letter);
    print_between("\\fB\\-\\-", o->name, "\\fR");
    if (o->alias)
        print_between(", \\fB\\-\\-", o->alias, "\\fR");
    if (value_is_optional(o))
        print_between(" [\\fI", o->argument, "\\fR]");
    else if (o->argument)
        print_between(" \\fI", o->argument, "\\fR");
    print_between("\n", o->help, "\n");
}

static void print_command(const command *c)
{
    print_between(".SS ckpt ", c->name, " ");
    print_between("", c->operands, "\n");
    print_between("", c->summary, ".\n");
    print_text(c->details);
    for (const option *o = c->options; o->name; o++)
        print_option(o);
    if (c->examples)
        print_between(".PP\nExamples:\n.RS\n.nf\n", c->examples, ".fi\n.RE\n");
}

void print_man_page(command_list all)
{
    printf(".TH CKPT 1 \"\" \"ckpt %s\" \"User Commands\"\n%s", ckpt_version(), opening);
    for (size_t i = 0; i < all.count; i++)
        print_command(all.items[i]);
    fputs(closing, stdout);
}
