/* Text for people: colour, and numbers that can be read at a glance. */
#ifndef TOOLS_TERMINAL_H
#define TOOLS_TERMINAL_H

#include <ckpt.h>

typedef enum {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_KEY,
    STYLE_WARNING,
    STYLE_ERROR,
    STYLE_GOOD
} style;

bool is_terminal(void);
/* The escape code, or "" unless standard output is a terminal and NO_COLOR is unset. */
const char *paint(style which);

/* Returned by value, so that several fit in one printf: `grouped(n).text`. */
typedef struct {
    char text[256];
} snippet;

snippet grouped(uint64_t count);                     /* 1,234,567 */
snippet counted(uint64_t count, const char *noun);   /* 1 tensor; 2 tensors */
snippet byte_size(uint64_t bytes);                   /* 1.49 GB */
snippet hexadecimal(const void *bytes, size_t size); /* of fewer than 128 */
snippet escaped(const char *text);
snippet formatted(const ckpt_value *value);
/* Type, shape, and whatever else is not the usual. */
snippet tensor_line(const ckpt_value *tensor);
const char *form_name(ckpt_tensor_form form);
/* Prints safe text, then spaces up to `width` columns. */
void print_padded(const char *text, size_t width);
size_t display_width(const char *text);

#endif
