/* The completions for zsh, as a file for its fpath that can also be sourced. */
#include <stdio.h>
#include <string.h>

#include "manual.h"

static const char opening[] =
    "#compdef ckpt\n"
    "# Completions for ckpt in zsh, from `ckpt --generate zsh`.\n"
    "\n"
    "# Offers words for what follows the last comma. One that ends in a dash is only a start.\n"
    "_ckpt_words() {\n"
    "    local expl\n"
    "    compset -P '*,'\n"
    "    _description values expl value\n"
    "    compadd \"$expl[@]\" -- ${@:#*-}\n"
    "    compadd \"$expl[@]\" -S '' -- ${(M)@:#*-}\n"
    "    (( compstate[nmatches] ))\n"
    "}\n"
    "\n"
    "_ckpt() {\n"
    "    local -a commands=(\n";

static const char dispatch[] =
    "    )\n"
    "    if (( CURRENT == 2 )); then\n"
    "        _arguments '--help[list the commands]' '--version[print the release]' \\\n"
    "            '--generate[print the man page or completions]' \\\n"
    "            '1: :{_describe command commands}'\n"
    "        return\n"
    "    fi\n"
    "    shift words\n"
    "    (( CURRENT-- ))\n"
    "    case $words[1] in\n"
    "    help) _describe command commands ;;\n"
    "    --generate) _ckpt_words " GENERATED_KINDS " ;;\n";

static const char closing[] = "    esac\n"
                              "}\n"
                              "\n"
                              "if [[ $funcstack[1] == _ckpt ]]; then\n"
                              "    _ckpt \"$@\"\n"
                              "else\n"
                              "    compdef _ckpt ckpt\n"
                              "fi\n";

/* Text inside single quotes, with a backslash before each character that is `special` there. */
static void print_quoted(const char *text, const char *special)
{
    for (; *text; text++)
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf(strchr(special, *text) ? "\\%c" : "%c", *text);
}

static void print_offer(const char *name, offer what)
{
    static const char *const actions[] = {[OFFER_NOTHING] = " ",
                                          [OFFER_FILES] = "_files",
                                          [OFFER_FOLDERS] = "_files -/",
                                          [OFFER_WORDS] = " _ckpt_words "};
    putchar(':');
    print_quoted(name, ":\\");
    printf(":%s", actions[what.kind]);
    print_words(what.words);
}

/* With `hidden`, the option is understood but not offered. */
static void print_option(const option *o, const char *dashes, const char *name, bool hidden)
{
    printf("            '%s%s%s%s", hidden ? "!" : "", o->list ? "*" : "", dashes, name);
    if (o->argument)
        putchar(dashes[1] ? '=' : '+');
    putchar('[');
    print_quoted(o->help, "[]\\");
    putchar(']');
    if (value_is_optional(o))
        putchar(':');
    if (o->argument)
        print_offer(o->argument, offer_for_value(o));
    puts("' \\");
}

static void print_command(const command *c)
{
    printf("    %s)\n        _arguments -s -S \\\n", c->name);
    for (const option *o = c->options; o->name; o++) {
        print_option(o, "--", o->name, false);
        if (o->letter)
            print_option(o, "-", (char[]){o->letter, 0}, false);
        if (o->alias)
            print_option(o, "--", o->alias, true);
    }
    fputs("            '--help[show the options and examples]' \\\n            '*", stdout);
    print_offer(c->operands, offer_for_operands(c));
    fputs("'\n        ;;\n", stdout);
}

void print_zsh_completion(command_list all)
{
    fputs(opening, stdout);
    for (size_t i = 0; i < all.count; i++) {
        printf("        '%s:", all.items[i]->name);
        print_quoted(all.items[i]->summary, "");
        puts("'");
    }
    fputs(dispatch, stdout);
    for (size_t i = 0; i < all.count; i++)
        print_command(all.items[i]);
    fputs(closing, stdout);
}
