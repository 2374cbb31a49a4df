/* What the shells offer for a value or an operand, which follows from its name in the help. */
#include <stdio.h>
#include <string.h>

#include "manual.h"

static offer split(const char *text)
{
    offer made = {OFFER_WORDS};
    for (char *rest = duplicate(text); rest;)
        add_word(&made.words, strsep(&rest, " |"));
    return made;
}

static offer rules(void)
{
    offer made = {OFFER_WORDS};
    for (size_t i = 0; ckpt_rule_at(i); i++)
        add_word(&made.words, ckpt_rule_at(i)->id);
    return made;
}

static offer roles(void)
{
    offer made = {OFFER_WORDS};
    for (ckpt_role_kind kind = 0; kind < CKPT_ROLE_COUNT; kind++)
        add_word(&made.words, ckpt_role_name(kind));
    return made;
}

offer offer_for_value(const option *o)
{
    static const char *const paths[] = {"PATH", "FILE", "OUT", "OTHER"};
    const char *name = o->argument;
    if (o->choices || strchr(name, '|'))
        return split(o->choices ? o->choices : name);
    if (strcmp(name, "RULE") == 0)
        return rules();
    if (strcmp(name, "ROLE") == 0)
        return roles();
    if (strcmp(name, "RUNTIME") == 0)
        return split("cpu cuda lightning mmengine torch-");
    if (strcmp(name, "DEVICE") == 0)
        return split("cpu cuda");
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (strcmp(name, paths[i]) == 0)
            return (offer){OFFER_FILES};
    return (offer){strcmp(name, "DIR") == 0 ? OFFER_FOLDERS : OFFER_NOTHING};
}

offer offer_for_operands(const command *c)
{
    if (c == &rules_command)
        return rules();
    return (offer){strcmp(c->operands, "DIR") == 0 ? OFFER_FOLDERS : OFFER_FILES};
}

void print_words(word_list words)
{
    for (size_t i = 0; i < words.count; i++)
        printf("%s%s", i ? " " : "", words.items[i]);
}
