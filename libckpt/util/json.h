/* The escapes of JSON at which cJSON would silently cut a string. */
#ifndef CKPT_JSON_H
#define CKPT_JSON_H

#include <ckpt/private/json.h>

/* The first \u0000, or NULL. */
const char *ckpt_json_nul_escape(const char *text);
/* The first \u that lacks its four hexadecimal digits, or NULL. cJSON takes it for U+0000. */
const char *ckpt_json_broken_escape(const char *text);

#endif
