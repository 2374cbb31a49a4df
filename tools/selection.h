/* Choosing values by key path. In what the user types, '.' and '/' are the same. */
#ifndef TOOLS_SELECTION_H
#define TOOLS_SELECTION_H

#include "command.h"

enum { PATH_TEXT_SIZE = 2048 };

/* Whether the path matches any of the patterns, or there are none. A pattern with *, ? or [ is a
 * glob that must match whole segments; any other may appear anywhere. */
bool is_selected(const ckpt_path *path, const word_list *patterns);

/* For patterns that match no key of the documents: a question that suggests one which does, as from
 * ckpt_typo_question. "" if none is near, or if a key does match. */
const char *suggest_pattern(ckpt_doc *const *docs, size_t count, const word_list *patterns);

typedef enum { MATCH_NONE, MATCH_ENDING, MATCH_LOOSE, MATCH_EXACT } key_match;

/* How well `key` names the path: as written, with other separators, or by its last segments. */
key_match match_key(const ckpt_path *path, const char *key);

#endif
