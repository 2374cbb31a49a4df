/* A list of saves, for the command's lifetime. */
#ifndef TOOLS_SAVES_H
#define TOOLS_SAVES_H

#include "command.h"

typedef struct {
    ckpt_save *items;
    size_t count;
} save_list;

/* Appends what ckpt_saves_find does. Exits if it cannot look. */
void add_saves(save_list *all, const char *path, bool salvage);

#endif
