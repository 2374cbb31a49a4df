/* Walking from any value, for the library's own passes. */
#ifndef CKPT_WALK_H
#define CKPT_WALK_H

#include "ckpt.h"

enum {
    CKPT_WALK_PARTS = 1,   /* also the tensors that sparse, nested and quantized ones are made of */
    CKPT_WALK_RECIPES = 4, /* also the calls that rebuild tensors */
    CKPT_WALK_ONCE = 2,    /* each container and tensor once, however many paths lead to it */
    CKPT_WALK_REPEATS = 8, /* shared values below objects at each place too, within bounds */
    CKPT_WALK_KEEPS_ENTRIES = 16, /* the visitor keeps every entry of a map, so fewer are allowed */
};

ckpt_status ckpt_walk(ckpt_doc *doc, ckpt_value *start, unsigned flags, ckpt_visitor visit,
                      void *context, ckpt_error *err);

/* The last step if it is a string key, else "". */
const char *ckpt_path_name(const ckpt_path *path);
/* ckpt_path_format into the document's arena. */
const char *ckpt_path_copy(ckpt_doc *doc, const ckpt_path *path);
/* "PARENT/STEPS", or the steps alone where the parent is "". It is "" when out of memory, which the
 * document remembers. */
const char *ckpt_path_below(ckpt_doc *doc, const char *parent, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Puts '.' for every '/', since users may type either. Returns `text`. */
char *ckpt_path_use_dots(char *text);

#endif
