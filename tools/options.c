/* One table of options gives both the parsing and the help. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

enum { MAX_OPTIONS = 24, FIRST_CODE = 256 };

static void print_help(const command *self, const option *options)
{
    printf("usage: ckpt %s %s [OPTIONS]\n\n%s.\n%s\n", self->name, self->operands, self->summary,
           self->details);
    for (const option *o = options; o->name; o++) {
        char left[64], letter[] = {'-', o->letter, ',', ' ', 0};
        snprintf(left, sizeof left, "%s--%s %s", o->letter ? letter : "", o->name,
                 o->argument ? o->argument : "");
        printf("  %-22s%s\n", left, o->help);
    }
}

static _Noreturn void misuse(const command *self, const char *problem, const char *word)
{
    exit(complain("%s '%s'; see `ckpt %s --help`", problem, word, self->name));
}

static void store(const command *self, const option *o)
{
    if (o->flag) {
        *o->flag = true;
    } else if (o->list) {
        add_word(o->list, optarg);
    } else if (*o->text) {
        misuse(self, "only one value can be given for", o->name);
    } else {
        *o->text = optarg;
    }
}

word_list parse_options(const command *self, const option *options, size_t least, size_t most,
                        int argc, char **argv)
{
    struct option table[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * MAX_OPTIONS + 3] = ":h", *next = letters + 2;
    for (int i = 0; options[i].name; i++) {
        const option *o = &options[i];
        table[i + 1] = (struct option){o->name, o->flag ? no_argument : required_argument, NULL,
                                       o->letter ? o->letter : FIRST_CODE + i};
        if (o->letter)
            *next++ = o->letter;
        if (o->letter && !o->flag)
            *next++ = ':';
    }
    for (int code; (code = getopt_long(argc, argv, letters, table, NULL)) != -1;) {
        if (code == 'h') {
            print_help(self, options);
            exit(EXIT_FINE);
        }
        if (code == '?' || code == ':')
            misuse(self, code == '?' ? "cannot use the option" : "a value must follow",
                   argv[optind - 1]);
        for (int i = 0; options[i].name; i++)
            if (table[i + 1].val == code)
                store(self, &options[i]);
    }
    word_list operands = {(const char **)argv + optind, (size_t)(argc - optind)};
    if (operands.count < least)
        misuse(self, "expected", self->operands);
    if (operands.count > most)
        misuse(self, "did not expect", operands.items[most]);
    return operands;
}
