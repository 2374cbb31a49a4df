/* ckpt rules: list the rules, or find the one behind an error message. */
#include <ckpt/private/typo.h>
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "command.h"
#include "json.h"
#include "terminal.h"

enum { MAX_PASTED = 1 << 20 };

/* The words joined, with each run of white space as one space, since terminals wrap messages. */
static char *join(word_list words)
{
    char *text = allocate(MAX_PASTED + 1, 1);
    size_t size = 0;
    if (words.count == 1 && strcmp(words.items[0], "-") == 0)
        size = fread(text, 1, MAX_PASTED, stdin);
    for (size_t i = 0; i < words.count && strcmp(words.items[i], "-") != 0 && size < MAX_PASTED;
         i++)
        size +=
            (size_t)snprintf(text + size, MAX_PASTED - size, "%s%s", i ? " " : "", words.items[i]);
    char *end = text;
    for (const char *at = text; *at; at++)
        if (!isspace((uint8_t)*at) || (end > text && end[-1] != ' '))
            *end++ = isspace((uint8_t)*at) ? ' ' : *at;
    *(end > text && end[-1] == ' ' ? end - 1 : end) = '\0';
    return text;
}

/* Messages go from the general to the cause, so a symptom that ends later is better evidence. A
 * word of the rule's own text is the weakest. */
static size_t relevance(const ckpt_rule_info *rule, const char *text)
{
    size_t best = !*text || strcasestr(rule->id, text) || strcasestr(rule->summary, text);
    for (const char *const *symptom = rule->symptoms; *symptom; symptom++) {
        const char *found = strcasestr(text, *symptom);
        size_t score = found ? 1 + (size_t)(found - text) + strlen(*symptom)
                             : strcasestr(*symptom, text) != NULL;
        best = score > best ? score : best;
    }
    return strcmp(rule->id, text) == 0 ? SIZE_MAX : best;
}

static void print_rule(const ckpt_rule_info *rule, bool detailed, bool json)
{
    if (!json) {
        printf("%s%-21s%s%s\n", paint(STYLE_BOLD), rule->id, paint(STYLE_PLAIN), rule->summary);
        if (detailed)
            printf("%21s%s\n", "", rule->advice);
        return;
    }
    json_open(NULL, '{');
    json_string("id", rule->id);
    json_string("summary", rule->summary);
    json_string("advice", rule->advice);
    json_open("symptoms", '[');
    for (const char *const *symptom = rule->symptoms; *symptom; symptom++)
        json_string(NULL, *symptom);
    json_close(']');
    json_close('}');
}

static struct {
    bool json;
} given;

static const option option_table[] = {{"json", .flag = &given.json, .help = "print JSON"}, {0}};

static int run(word_list operands)
{
    const char *text = join(operands);
    size_t count = 0, shown = 0;
    while (ckpt_rule_at(count))
        count++;
    size_t *scores = allocate(count, sizeof *scores);
    for (size_t i = 0; i < count; i++)
        scores[i] = relevance(ckpt_rule_at(i), text);
    if (given.json) {
        json_open(NULL, '{');
        json_open("rules", '[');
    }
    for (bool exact = false; !exact; shown++) {
        size_t best = 0;
        for (size_t i = 1; i < count; i++)
            best = scores[i] > scores[best] ? i : best;
        if (scores[best] == 0)
            break;
        print_rule(ckpt_rule_at(best), *text, given.json);
        exact = scores[best] == SIZE_MAX;
        scores[best] = 0;
    }
    if (given.json) {
        json_close(']');
        json_close('}');
    }
    ckpt_typo typo = {text};
    for (size_t i = 0; i < count && !strchr(text, ' '); i++)
        ckpt_typo_offer(&typo, ckpt_rule_at(i)->id);
    if (shown == 0)
        complain("no rule is known to give that message; %srun `ckpt check` on the file",
                 ckpt_typo_question(&typo));
    return shown ? EXIT_FINE : EXIT_FINDINGS;
}

const command rules_command = {
    .name = "rules",
    .operands = "[TEXT]",
    .summary = "List the rules, or find the one behind an error message",
    .details = "TEXT is a rule's id, a word, or a pasted error; - reads it from standard input.\n"
               "Exit status: 0 found, 1 no rule fits.\n",
    .examples = "ckpt rules device-tag\n"
                "ckpt rules \"state_steps should not be CUDA tensors\"\n",
    .options = option_table,
    .least = 0,
    .most = SIZE_MAX,
    .run = run,
};
