/* The JSON files in a checkpoint's folder, as values. */
#include <cjson/cJSON.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/folders/members.h"
#include "util/json.h"
#include "util/text.h"

enum { MAX_SIZE = 1 << 30, GROWTH = 2 };

/* JSON has no number for NaN. This string stands in, and is not valid UTF-8, so no other is it. */
#define NAN_TEXT "\xff"
/* Likewise for U+0000, at which cJSON's strings end. */
#define NUL_TEXT "\xc0\x80"

/* Rewrites what Python takes and cJSON does not. `out` has GROWTH times the room. */
static void make_standard(char *out, const char *text)
{
    bool quoted = false;
    while (*text) {
        if (!quoted && *text == 'N' && ckpt_name_starts(text, "NaN")) {
            out = stpcpy(out, "\"" NAN_TEXT "\"");
            text += strlen("NaN");
        } else if (!quoted && *text == 'I' && ckpt_name_starts(text, "Infinity")) {
            out = stpcpy(out, "1e999");
            text += strlen("Infinity");
        } else if (quoted && *text == '\\' && ckpt_name_starts(text, "\\u0000")) {
            out = stpcpy(out, NUL_TEXT);
            text += strlen("\\u0000");
        } else {
            quoted ^= *text == '"';
            if (*text == '\\' && text[1])
                *out++ = *text++;
            *out++ = *text++;
        }
    }
    *out = '\0';
}

static ckpt_value *to_string(ckpt_doc *doc, const char *text)
{
    char *whole = ckpt_arena_copy(&doc->arena, text, strlen(text)), *end = whole;
    if (!whole)
        return NULL;
    for (const char *nul; (nul = strstr(text, NUL_TEXT)); text = nul + strlen(NUL_TEXT)) {
        end = mempcpy(end, text, (size_t)(nul - text));
        *end++ = '\0';
    }
    return ckpt_text_new(doc, CKPT_STRING, whole, (size_t)(stpcpy(end, text) - whole));
}

static ckpt_value *to_value(ckpt_doc *doc, const cJSON *json)
{
    double number = json->valuedouble;
    if (cJSON_IsNumber(json))
        return fabs(number) < 0x1p53 && number == (double)(int64_t)number
                   ? ckpt_int_new(doc, (int64_t)number)
                   : ckpt_float_new(doc, number);
    if (cJSON_IsString(json))
        return strcmp(json->valuestring, NAN_TEXT) == 0 ? ckpt_float_new(doc, NAN)
                                                        : to_string(doc, json->valuestring);
    if (cJSON_IsBool(json))
        return ckpt_bool_new(doc, cJSON_IsTrue(json));
    if (cJSON_IsNull(json))
        return ckpt_none_new(doc);
    ckpt_value *container = cJSON_IsArray(json) ? ckpt_list_new(doc) : ckpt_map_new(doc);
    for (const cJSON *item = json->child; item; item = item->next)
        if (cJSON_IsArray(json))
            ckpt_value_append(doc, container, to_value(doc, item));
        else
            ckpt_map_add(doc, container, to_string(doc, item->string), to_value(doc, item));
    return container;
}

static ckpt_status not_json(const char *text, const char *end, const ckpt_source *source,
                            ckpt_error *err)
{
    if (errno == ENOMEM)
        return CKPT_FAIL_MEMORY(err, source->path);
    size_t line = 1;
    for (const char *at = text; at < end; at++)
        line += *at == '\n';
    return CKPT_FAIL(err, CKPT_DAMAGED, source->path, "it is not complete JSON, from line %zu on",
                     line);
}

/* Python opens a folder's files as plain UTF-8, whereas cJSON skips a BOM and takes any bytes. */
static void note_encoding(ckpt_doc *doc, const char *text, const ckpt_source *source)
{
    if (source->fd >= 0 &&
        (ckpt_name_starts(text, "\xEF\xBB\xBF") ||
         !ckpt_is_unicode_string(&(ckpt_value){CKPT_STRING, .text = {text, source->size}})))
        ckpt_doc_record(doc, &doc->misencoded, ckpt_string_new(doc, basename(source->path)));
}

/* `text` has room for the file and, after it, for its standard form. */
static ckpt_status parse(cJSON **out, ckpt_doc *doc, char *text, const ckpt_source *source,
                         ckpt_error *err)
{
    char *standard = text + source->size + 1;
    CKPT_TRY(ckpt_source_read(text, source, 0, source->size, err));
    text[source->size] = '\0';
    if (strlen(text) != source->size)
        return CKPT_FAIL(err, CKPT_DAMAGED, source->path,
                         "it is not JSON in UTF-8: it holds zero bytes, as UTF-16 does");
    note_encoding(doc, text, source);
    make_standard(standard, text);
    const char *end = ckpt_json_broken_escape(standard);
    errno = 0;
    *out = end ? NULL : cJSON_ParseWithOpts(standard, &end, true);
    return *out ? CKPT_OK : not_json(standard, end, source, err);
}

ckpt_status ckpt_json_read(ckpt_value **out, ckpt_doc *doc, const ckpt_source *source,
                           ckpt_error *err)
{
    if (source->size > MAX_SIZE)
        return CKPT_FAIL(err, CKPT_LIMIT, source->path,
                         "it is over 1 GB of JSON, which no framework writes; check the folder");
    cJSON *json = NULL;
    char *text = malloc((1 + GROWTH) * (source->size + 1));
    ckpt_status status =
        text ? parse(&json, doc, text, source, err) : CKPT_FAIL_MEMORY(err, source->path);
    free(text);
    *out = json ? to_value(doc, json) : NULL;
    cJSON_Delete(json);
    return status == CKPT_OK ? ckpt_doc_check_whole(doc, err) : status;
}

ckpt_status ckpt_json_load(ckpt_value **out, ckpt_doc *doc, const char *name, ckpt_error *err)
{
    const ckpt_source *file;
    *out = NULL;
    if (!ckpt_folder_has(doc->info.path, name))
        return CKPT_OK;
    CKPT_TRY(ckpt_member_open(&file, doc, doc->info.path, name, err));
    return ckpt_json_read(out, doc, file, err);
}
