/* Reads a command line by its table of options, and prints that table as help. */
#include "options.h"

#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_OPTIONS = 24, OPERAND = 1, FIRST_CODE = 256 };

typedef struct {
    struct option names[MAX_OPTIONS + 2];
    char letters[2 * MAX_OPTIONS + 4];
} getopt_tables;

void options_print_help(const command *self)
{
    printf("usage: ckpt %s %s [OPTIONS]\n\n%s.\n%s\n", self->name, self->operands, self->summary,
           self->details);
    for (const option *o = self->options; o->name; o++) {
        char left[64], letter[] = {'-', o->letter, ',', ' ', 0};
        snprintf(left, sizeof left, value_is_optional(o) ? "%s--%s [%s]" : "%s--%s %s",
                 o->letter ? letter : "", o->name, o->argument ? o->argument : "");
        printf("  %-23s %s\n", left, o->help);
    }
}

ckpt_status options_misuse(const command *self, const char *problem, const char *word,
                           ckpt_error *err)
{
    return ckpt_fail(err, CKPT_INVALID, "%s '%s'; see `ckpt %s --help`", problem, word, self->name);
}

static int code_of(const command *self, const option *o)
{
    return o->letter ? o->letter : FIRST_CODE + (int)(o - self->options);
}

static getopt_tables translate(const command *self)
{
    getopt_tables made = {{{"help", no_argument, NULL, 'h'}}, "-:h"};
    struct option *name = made.names + 1;
    char *letter = made.letters + 3;
    for (const option *o = self->options; o->name; o++) {
        assert(o - self->options < MAX_OPTIONS);
        int value = value_is_optional(o) ? optional_argument
                    : o->flag            ? no_argument
                                         : required_argument;
        *name++ = (struct option){o->name, value, NULL, code_of(self, o)};
        if (o->letter)
            *letter++ = o->letter;
        if (o->letter && !o->flag)
            *letter++ = ':';
    }
    return made;
}

/* Gives the operands, and each list, room for all the words. */
static bool make_room(word_list *operands, const option *options, size_t words)
{
    size_t lists = 1;
    for (const option *o = options; o->name; o++)
        lists += o->list != NULL;
    operands->items = (const char **)calloc(lists * words, sizeof *operands->items);
    for (const option *o = options; o->name && operands->items; o++)
        if (o->list)
            *o->list = (word_list){operands->items + --lists * words, 0};
    return operands->items != NULL;
}

static ckpt_status store(const command *self, const option *o, char **argv, ckpt_error *err)
{
    const char *value = optarg;
    /* getopt takes an optional value only after '='. */
    if (value_is_optional(o) && !value && argv[optind] && argv[optind][0] != '-')
        value = argv[optind++];
    if (o->text && *o->text && !self->last_value_wins)
        return options_misuse(self, "only one value can be given for", o->name, err);
    if (o->flag)
        *o->flag = true;
    if (o->text)
        *o->text = value;
    if (o->list)
        o->list->items[o->list->count++] = value;
    return CKPT_OK;
}

static ckpt_status take(invocation *out, const command *self, int code, char **argv,
                        ckpt_error *err)
{
    if (code == ':')
        return options_misuse(self, "a value must follow", argv[optind - 1], err);
    if (code == '?') {
        /* Within a group of letters, getopt has not yet passed the word. */
        char letter[] = {'-', (char)optopt, 0};
        bool is_letter = optopt && optopt < FIRST_CODE;
        return options_misuse(self, "cannot use the option", is_letter ? letter : argv[optind - 1],
                              err);
    }
    if (code == OPERAND)
        out->operands.items[out->operands.count++] = optarg;
    out->help = code == 'h';
    for (const option *o = self->options; o->name; o++)
        if (code_of(self, o) == code)
            return store(self, o, argv, err);
    return CKPT_OK;
}

ckpt_status options_parse(invocation *out, const command *self, int argc, char **argv,
                          ckpt_error *err)
{
    *out = (invocation){0};
    word_list *operands = &out->operands;
    if (!make_room(operands, self->options, (size_t)argc))
        return ckpt_fail(err, CKPT_NO_MEMORY, "out of memory; free some and try again");
    const getopt_tables tables = translate(self);
    for (int code; (code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1;) {
        ckpt_status status = take(out, self, code, argv, err);
        if (status != CKPT_OK || out->help)
            return status;
    }
    while (optind < argc) /* after -- */
        operands->items[operands->count++] = argv[optind++];
    if (operands->count < self->least)
        return options_misuse(self, "expected", self->operands, err);
    if (operands->count > self->most)
        return options_misuse(self, "did not expect", operands->items[self->most], err);
    return CKPT_OK;
}
