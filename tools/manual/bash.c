/* The completions for bash. They need no other package. */
#include <stdio.h>

#include "manual.h"

static const char opening[] =
    "# Completions for ckpt in bash, from `ckpt --generate bash`.\n"
    "\n"
    "# Offers words for what follows the last comma. One that ends in a dash is only a start.\n"
    "_ckpt_words() {\n"
    "    local last=${word##*,}\n"
    "    mapfile -t COMPREPLY < <(compgen -P \"${word%\"$last\"}\" -W \"$1\" -- \"$last\")\n"
    "    [[ ${COMPREPLY[*]} != *- ]] || compopt -o nospace\n"
    "}\n"
    "\n"
    "_ckpt() {\n"
    "    local word=$2 before=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    COMPREPLY=()\n"
    "    # In --name=value, bash takes the sign for a word.\n"
    "    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    [[ $word != -* ]] || before=\n";

static void print_offer(offer what)
{
    switch (what.kind) {
    case OFFER_NOTHING:
        break;
    case OFFER_FILES:
        fputs("compopt -o default ", stdout);
        break;
    case OFFER_FOLDERS:
        fputs("compopt -o dirnames ", stdout);
        break;
    case OFFER_WORDS:
        fputs("_ckpt_words '", stdout);
        print_words(what.words);
        fputs("' ", stdout);
        break;
    }
    puts(";;");
}

static void print_command(const command *c)
{
    printf("    %s)\n        case $before/$word in\n", c->name);
    for (const option *o = c->options; o->name; o++) {
        if (!o->argument)
            continue;
        printf("        --%s/*", o->name);
        if (o->alias)
            printf(" | --%s/*", o->alias);
        if (o->letter)
            printf(" | -%c/*", o->letter);
        fputs(") ", stdout);
        print_offer(offer_for_value(o));
    }
    fputs("        /-*) _ckpt_words '", stdout);
    for (const option *o = c->options; o->name; o++)
        printf("--%s ", o->name);
    fputs("--help' ;;\n        *) ", stdout);
    print_offer(offer_for_operands(c));
    fputs("        esac\n        ;;\n", stdout);
}

void print_bash_completion(command_list all)
{
    fputs(opening, stdout);
    fputs("    local commands='", stdout);
    for (size_t i = 0; i < all.count; i++)
        printf("%s%s", i ? " " : "", all.items[i]->name);
    fputs("'\n"
          "    if ((COMP_CWORD == 1)); then\n"
          "        [[ $word != -* ]] || commands='--help --version --generate'\n"
          "        _ckpt_words \"$commands help\"\n"
          "        return\n"
          "    fi\n"
          "    case ${COMP_WORDS[1]} in\n"
          "    help) _ckpt_words \"$commands\" ;;\n"
          "    --generate) _ckpt_words '" GENERATED_KINDS "' ;;\n",
          stdout);
    for (size_t i = 0; i < all.count; i++)
        print_command(all.items[i]);
    fputs("    esac\n}\n\ncomplete -F _ckpt ckpt\n", stdout);
}
