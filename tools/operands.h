/* Reading the values of options. Each of these handles a mistake by exiting. */
#ifndef TOOLS_OPERANDS_H
#define TOOLS_OPERANDS_H

#include "command.h"

/* A finite number that is not negative. `name` is the option's. */
double parse_amount(const char *name, const char *text);
/* Such numbers with commas between them. */
const double *parse_amounts(size_t *count, const char *name, const char *text);
ckpt_role_kind parse_role(const char *text);

#endif
