/* JSON, streamed to standard output. cJSON is not used for this: it would hold the whole tree in
 * memory, round 64-bit integers, cut strings at NUL and pass invalid UTF-8 through.
 *
 * `key` is NULL for the outermost value and for the items of an array. */
#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include <ckpt.h>
#include <stdio.h>

/* Writes into a <script> element instead: compactly, and with no '<' that could end the element.
 * NULL returns to standard output. */
void json_divert(FILE *html);

/* `bracket` is '{' or '['. Items of the two outer levels get a line each. */
void json_open(const char *key, char bracket);
void json_close(char bracket);

void json_text(const char *key, const char *text, size_t size);
/* NULL gives null. */
void json_string(const char *key, const char *text);
void json_strings(const char *key, const char *const *strings, size_t count);
void json_integer(const char *key, int64_t value);
void json_integers(const char *key, const int64_t *values, int count);
/* A negative count gives null. */
void json_count(const char *key, int64_t value);
/* What JSON lacks becomes the string "nan", "inf" or "-inf". */
void json_number(const char *key, double value);
void json_bool(const char *key, bool value);
/* What JSON has no form for becomes text, and a cycle "...". */
void json_value(const char *key, const ckpt_value *value);
/* Already valid JSON. */
void json_raw(const char *key, const char *text);
/* Starts a member whose key comes from a file. Its value follows, with a NULL key. */
void json_key(const char *text, size_t size);

#endif
