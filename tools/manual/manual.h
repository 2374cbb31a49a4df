/* `ckpt --generate`: the man page and the shells' completions, from the tables behind --help. */
#ifndef TOOLS_MANUAL_MANUAL_H
#define TOOLS_MANUAL_MANUAL_H

#include "../command.h"

typedef struct {
    const command *const *items;
    size_t count;
} command_list;

/* `words` follow --generate, and end with NULL. Returns the exit status. */
int generate(command_list all, char **words);

void print_man_page(command_list all);
void print_bash_completion(command_list all);
void print_zsh_completion(command_list all);

/* What a shell offers in one place. */
typedef struct {
    enum { OFFER_NOTHING, OFFER_FILES, OFFER_FOLDERS, OFFER_WORDS } kind;
    word_list words; /* which need no quoting */
} offer;

offer offer_for_value(const option *o);
offer offer_for_operands(const command *c);
void print_words(word_list words);

#define GENERATED_KINDS "man bash zsh"

#endif
