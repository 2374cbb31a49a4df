/* Reads a command line by its table of options, and prints that table as help. */
#include "options.h"

#include <assert.h>
#include <ckpt/private/typo.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 24, OPERAND = 1, FIRST_CODE = 256 };

typedef struct {
    struct option names[2 * MAX_OPTIONS + 2];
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
        printf("  %-23s %s", left, o->help);
        if (o->alias)
            printf(" (also --%s)", o->alias);
        putchar('\n');
    }
    if (self->examples)
        fputs("\nExamples:\n", stdout);
    for (const char *line = self->examples; line && *line; line = strchr(line, '\n') + 1)
        printf("  %.*s\n", (int)strcspn(line, "\n"), line);
}

ckpt_status options_misuse(const command *self, const char *problem, const char *word,
                           ckpt_error *err)
{
    return ckpt_fail(err, CKPT_INVALID, "%s '%s'; see `ckpt %s --help`", problem, word, self->name);
}

const char *mix_up_meaning(const mix_up *known, const char *tried)
{
    for (; known && known->tried; known++)
        if (strcmp(known->tried, tried) == 0)
            return known->meant;
    return NULL;
}

typedef struct {
    char text[64];
} option_name;

/* Without its value, and without the dashes that a keyboard or a word processor put before it. */
static option_name name_in(const char *word)
{
    static const char long_dashes[] = "\u2013\u2014";
    option_name name;
    word += strspn(word, *word == '-' ? "-" : long_dashes);
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(word, "="), word);
    return name;
}

static const option *find_named(const command *self, const char *name)
{
    for (const option *o = self->options; o->name; o++)
        if (strcmp(name, o->name) == 0 || (o->alias && strcmp(name, o->alias) == 0))
            return o;
    return NULL;
}

/* getopt would take `--for` as short for `--force`, and `-output` as `-o utput`. */
static bool is_misspelt_option(const command *self, const char *word)
{
    option_name name = name_in(word);
    if (strncmp(word, "--", 2) == 0)
        return word[2] && strcmp(name.text, "help") != 0 && !find_named(self, name.text);
    return strncmp(word, name.text, strlen(name.text)) != 0 && find_named(self, name.text);
}

static ckpt_status fail_option(const command *self, const char *word, ckpt_error *err)
{
    option_name name = name_in(word);
    ckpt_typo typo = {name.text};
    for (const option *o = self->options; o->name; o++) {
        ckpt_typo_offer(&typo, o->name);
        if (o->alias)
            ckpt_typo_offer(&typo, o->alias);
    }
    const option *near = find_named(self, name.text);
    near = near ? near : find_named(self, typo.nearest);
    const char *meant = mix_up_meaning(self->mix_ups, name.text);
    if (meant || near)
        snprintf(typo.nearest, sizeof typo.nearest, meant ? "%s" : "--%s",
                 meant ? meant : near->name);
    return ckpt_fail(err, CKPT_INVALID, "cannot use the option '%s'; %ssee `ckpt %s --help`", word,
                     ckpt_typo_question(&typo), self->name);
}

static ckpt_status fail_operands(const command *self, const word_list *given, ckpt_error *err)
{
    if (given->count > self->most)
        return ckpt_fail(err, CKPT_INVALID,
                         "did not expect '%s', since it takes only %s%s; see `ckpt %s --help`",
                         given->items[self->most], self->operands,
                         self->most == 1 && find_named(self, "output") ? ", and its output after -o"
                                                                       : "",
                         self->name);
    return options_lack_operands(self, err);
}

ckpt_status options_lack_operands(const command *self, ckpt_error *err)
{
    if (!self->examples)
        return options_misuse(self, "expected", self->operands, err);
    return ckpt_fail(err, CKPT_INVALID, "expected %s, as in `%.*s`; see `ckpt %s --help`",
                     self->operands, (int)strcspn(self->examples, "\n"), self->examples,
                     self->name);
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
        if (o->alias)
            *name++ = (struct option){o->alias, value, NULL, code_of(self, o)};
        if (o->letter)
            *letter++ = o->letter;
        if (o->letter && !o->flag)
            *letter++ = ':';
    }
    return made;
}

/* Gives the operands, and each list, room for all the words and their parts. */
static bool make_room(word_list *operands, const option *options, char **argv)
{
    size_t lists = 1, words = 1;
    for (; *argv; argv++, words++)
        for (const char *at = *argv; *at; at++)
            words += *at == ',';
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
    char *value = optarg;
    /* getopt takes an optional value only after '='. */
    if (value_is_optional(o) && !value && argv[optind] && argv[optind][0] != '-')
        value = argv[optind++];
    if (o->text && *o->text && !self->last_value_wins)
        return ckpt_fail(err, CKPT_INVALID, "only one value can be given for --%s; %s", o->name,
                         strcmp(o->argument, "RUNTIME") == 0 ? "join its parts with commas"
                                                             : "leave one out");
    if (o->flag)
        *o->flag = true;
    if (o->text)
        *o->text = value;
    while (o->list && value)
        o->list->items[o->list->count++] = strsep(&value, o->commas ? "," : "");
    return CKPT_OK;
}

/* `word` is the one that getopt has just read, or is within. */
static ckpt_status take(invocation *out, const command *self, int code, const char *word,
                        char **argv, ckpt_error *err)
{
    if (code == '?' && strncmp(word, "--", 2) == 0 && find_named(self, name_in(word).text))
        return options_misuse(self, "this option takes no value:", word, err);
    if (code == '?' || is_misspelt_option(self, word))
        return fail_option(self, word, err);
    if (code == ':')
        return options_misuse(self, "a value must follow", word, err);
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
    if (!make_room(operands, self->options, argv))
        return ckpt_fail(err, CKPT_NO_MEMORY, "out of memory; free some and try again");
    const getopt_tables tables = translate(self);
    for (int at = optind, code;
         (code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1; at = optind) {
        ckpt_status status = take(out, self, code, argv[at], argv, err);
        if (status != CKPT_OK || out->help)
            return status;
    }
    while (optind < argc) /* after -- */
        operands->items[operands->count++] = argv[optind++];
    if (operands->count < self->least || operands->count > self->most)
        return fail_operands(self, operands, err);
    return CKPT_OK;
}
