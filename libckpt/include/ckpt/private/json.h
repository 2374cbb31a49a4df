/* Parsing the JSON that users type, alike in the library, the command and the trainer. */
#ifndef CKPT_PRIVATE_JSON_H
#define CKPT_PRIVATE_JSON_H

#include <ckpt/base.h>

CKPT_BEGIN_API

struct cJSON;

/* cJSON_Parse of the whole text, which also refuses the escapes at which cJSON would silently cut a
 * string, as in "C:\users". On NULL, errno is ENOMEM, or else `end`, if given, is the mistake. */
struct cJSON *ckpt_json_parse(const char *text, const char **end);

CKPT_END_API
#endif
