/* Evaluates expressions of numbers, variables, parentheses and Python's + - * / // % == != < <= >
 * >=. A comparison gives 1 or 0. */
#include "model/expression.h"
#include "base/hint.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 32 };
enum { COMPARISON, SUM, PRODUCT, OPERAND };

typedef struct {
    const char *at;
    const variables *known;
    int depth;
    phrase fault; /* the first; empty if there is none */
} parser;

/* Longer signs come first. */
static const struct {
    const char *sign;
    int level;
} operators[] = {
    {"==", COMPARISON}, {"!=", COMPARISON}, {"<=", COMPARISON}, {">=", COMPARISON},
    {"<", COMPARISON},  {">", COMPARISON},  {"+", SUM},         {"-", SUM},
    {"//", PRODUCT},    {"*", PRODUCT},     {"/", PRODUCT},     {"%", PRODUCT},
};

static double apply(const char *sign, double a, double b)
{
    switch (sign[0]) {
    case '+':
        return a + b;
    case '-':
        return a - b;
    case '*':
        return a * b;
    case '/':
        return sign[1] ? floor(a / b) : a / b;
    case '%':
        return a - b * floor(a / b);
    case '!':
        return a != b;
    default:
        return (sign[0] == '<' && a < b) || (sign[0] == '>' && a > b) || (sign[1] && a == b);
    }
}

static bool take(parser *p, const char *sign)
{
    p->at += strspn(p->at, " ");
    bool found = strncmp(p->at, sign, strlen(sign)) == 0;
    p->at += found ? strlen(sign) : 0;
    return found;
}

static double give_up(parser *p, phrase fault)
{
    if (!*p->fault.text)
        p->fault = fault;
    p->at += strlen(p->at);
    return NAN;
}

static double variable(parser *p)
{
    const char *start = p->at;
    while (isalnum((unsigned char)*p->at) || *p->at == '_')
        p->at++;
    const phrase name = phrase_of("%.*s", (int)(p->at - start), start);
    name_hint hint = {name.text};
    bool any = false;
    for (const variables *level = p->known; level; level = level->outer) {
        for (int i = 0; i < level->count; i++, any = true) {
            if (strcmp(level->names[i], name.text) == 0)
                return level->values[i];
            name_hint_offer(&hint, level->names[i]);
        }
    }
    const char *advice = any ? name_hint_advice(&hint) : "give a number, or add it to variables";
    return give_up(p, phrase_of("%s is no variable; %s", name.text, advice));
}

static double parse(parser *p, int level);

static double operand(parser *p)
{
    if (take(p, "-"))
        return -parse(p, OPERAND);
    if (take(p, "(")) {
        double value = parse(p, COMPARISON);
        return take(p, ")") ? value : give_up(p, phrase_of("a bracket is open; close it"));
    }
    if (isalpha((unsigned char)*p->at) || *p->at == '_')
        return variable(p);
    char *end;
    double value = strtod(p->at, &end);
    if (end == p->at)
        return give_up(p, phrase_of("a number or variable is missing; add it"));
    p->at = end;
    return value;
}

static const char *take_operator(parser *p, int level)
{
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (operators[i].level == level && take(p, operators[i].sign))
            return operators[i].sign;
    return NULL;
}

static double parse(parser *p, int level)
{
    if (level == OPERAND) {
        double value = ++p->depth > MAX_NESTING ? give_up(p, phrase_of("is too deep; simplify it"))
                                                : operand(p);
        p->depth--;
        return value;
    }
    double value = parse(p, level + 1);
    for (const char *sign; (sign = take_operator(p, level));)
        value = apply(sign, value, parse(p, level + 1));
    return value;
}

ckpt_status expression_value(double *out, const cJSON *item, const variables *known,
                             const section *in, const char *key, ckpt_error *err)
{
    *out = cJSON_IsBool(item) ? cJSON_IsTrue(item) : cJSON_GetNumberValue(item);
    if (!cJSON_IsString(item))
        return isfinite(*out) ? CKPT_OK
                              : section_fail(in, key, err, "must be a number or an expression");
    parser p = {item->valuestring, known};
    *out = parse(&p, COMPARISON);
    if (*p.at)
        give_up(&p, phrase_of("\"%s\" is not understood; remove it", p.at));
    if (!isfinite(*out))
        give_up(&p, phrase_of("the result is not finite; check the divisors"));
    if (*p.fault.text)
        return section_fail(in, key, err, "in \"%s\", %s", item->valuestring, p.fault.text);
    return CKPT_OK;
}
