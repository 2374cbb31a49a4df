/* Parses a config file and applies the overrides of `--set`. */
#include "base/files.h"
#include "base/json.h"
#include "config/config.h"

#include <ckpt/private/json.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* The config goes into checkpoints, and Python would refuse any other text. */
static bool is_utf8(const char *text)
{
    return utf8proc_decompose((const uint8_t *)text, 0, NULL, 0, UTF8PROC_NULLTERM) >= 0;
}

/* cJSON stops at the fault, or just after the first letter of a key that has no quotes. */
static const char *syntax_advice(const char *text, const char *at)
{
    static const struct {
        const char *start, *advice;
    } habits[] = {
        {"'", "write text in double quotes"},
        {"True", "write true, in lower case"},
        {"False", "write false, in lower case"},
        {"None", "write null for None"},
        {"(", "write a list in square brackets"},
        {"/", "remove the comment, which JSON does not allow"},
        {"#", "remove the comment, which JSON does not allow"},
        {"\\\"", "remove the backslash before the quote"},
        {"\\u0000", "remove the \\u0000, which a config cannot hold"},
        {"\\", "mend the escape, or write a plain backslash as \\\\"},
        {"```", "remove the Markdown fence"},
    };
    for (const char *near = at; at - near <= 1; near--) {
        for (size_t i = 0; i < sizeof habits / sizeof *habits; i++)
            if (strncmp(near, habits[i].start, strlen(habits[i].start)) == 0)
                return habits[i].advice;
        const char *before = near;
        while (before > text && strchr(" \t\r\n", before[-1]))
            before--;
        if ((*near == '}' || *near == ']') && before > text && before[-1] == ',')
            return "remove the comma after the last item";
        if (near == text)
            break;
    }
    return text[strspn(text, " \t\r\n")] == '{' || at > text + 3
               ? "look for a missing or extra comma, quote or bracket"
               : "give a JSON config, which starts with {";
}

static ckpt_status fail_syntax(const char *path, const char *text, const char *at, ckpt_error *err)
{
    int line = 1;
    const char *start = text;
    for (const char *c = text; c < at; c++) {
        if (*c == '\n') {
            line++;
            start = c + 1;
        }
    }
    return ckpt_fail(err, CKPT_INVALID, "%s: is not JSON at line %d, column %d; %s", path, line,
                     (int)(at - start) + 1, syntax_advice(text, at));
}

ckpt_status config_parse(cJSON **out, const char **end, const char *text, ckpt_error *err)
{
    *out = ckpt_json_parse(text, end);
    return !*out && errno == ENOMEM ? fail_memory(err) : CKPT_OK;
}

static ckpt_status parse(cJSON **out, const char *path, const char *text, size_t size,
                         ckpt_error *err)
{
    if (strncmp(text, "PK\3\4", 4) == 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: is an archive, where a JSON config belongs; name an exported model "
                         "as the config's \"model\", and a checkpoint after --resume or --init",
                         path);
    if (strlen(text) != size || !is_utf8(text))
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: is not UTF-8 text; give a JSON file saved as UTF-8", path);
    const char *end = text;
    TRY(config_parse(out, &end, text, err));
    if (size && !*out)
        return fail_syntax(path, text, end, err);
    if (!cJSON_IsObject(*out))
        return ckpt_fail(err, CKPT_INVALID, "%s: %s; it must hold one JSON object", path,
                         size ? "is not an object" : "is empty");
    return CKPT_OK;
}

/* The item that one step of a dotted key names, or NULL. Objects gain it if they lack it. */
static ckpt_status descend(cJSON **item, cJSON *parent, const char *step, ckpt_error *err)
{
    *item = NULL;
    if (cJSON_IsArray(parent)) {
        char *end;
        long index = strtol(step, &end, 10);
        if (end != step && !*end && index == (int)index)
            *item = cJSON_GetArrayItem(parent, (int)index);
        return CKPT_OK;
    }
    if (!*step || !(cJSON_IsObject(parent) || cJSON_IsNull(parent)))
        return CKPT_OK;
    parent->type = cJSON_Object;
    *item = cJSON_GetObjectItemCaseSensitive(parent, step);
    *item = *item ? *item : cJSON_AddNullToObject(parent, step);
    return *item ? CKPT_OK : fail_memory(err);
}

static ckpt_status fail_override(const char *setting_text, const char *cause, ckpt_error *err)
{
    return ckpt_fail(err, CKPT_INVALID, "--set %s: %s; write KEY=VALUE, such as optimizer.lr=0.01",
                     setting_text, cause);
}

/* Cuts `key` into its steps. A value that is not JSON is taken as text. */
static ckpt_status assign(cJSON *root, char *key, const char *setting_text, ckpt_error *err)
{
    const char *text = setting_text + strlen(key) + 1;
    cJSON *parent = root, *item = root, *value;
    while (key && item) {
        parent = item;
        TRY(descend(&item, parent, strsep(&key, "."), err));
    }
    if (!item)
        return fail_override(setting_text, "the config has no such place", err);
    TRY(config_parse(&value, NULL, text, err));
    value = value ? value : cJSON_CreateString(text);
    if (!value)
        return fail_memory(err);
    json_replace(parent, item, value);
    return CKPT_OK;
}

ckpt_status config_override(cJSON *root, const char *setting_text, ckpt_error *err)
{
    if (!is_utf8(setting_text))
        return ckpt_fail(err, CKPT_INVALID, "--set %s: must be UTF-8 text", setting_text);
    const char *equals = strchr(setting_text, '=');
    if (!equals)
        return fail_override(setting_text, "no value", err);
    char *key = strndup(setting_text, (size_t)(equals - setting_text));
    ckpt_status status = key ? assign(root, key, setting_text, err) : fail_memory(err);
    free(key);
    return status;
}

static void drop_nulls(cJSON *parent)
{
    for (cJSON *item = cJSON_GetArrayItem(parent, 0), *next; item; item = next) {
        next = item->next;
        if (cJSON_IsNull(item) && cJSON_IsObject(parent))
            cJSON_Delete(cJSON_DetachItemViaPointer(parent, item));
        else
            drop_nulls(item);
    }
}

ckpt_status config_load(section *out, const char *path, const char *const *overrides, size_t count,
                        ckpt_error *err)
{
    *out = (section){.file = path};
    char *text;
    size_t size;
    errno = 0;
    if (file_read(&text, &size, path, err) != CKPT_OK)
        return errno == EIO || errno == ENOMEM ? err->status
                                               : fail_advise(err, "give the path of a JSON file");
    ckpt_status status = parse(&out->json, path, text, size, err);
    free(text);
    TRY(status);
    for (size_t i = 0; i < count; i++)
        TRY(config_override(out->json, overrides[i], err));
    drop_nulls(out->json);
    return CKPT_OK;
}

ckpt_status config_copy(section *out, const char *name, const cJSON *json, ckpt_error *err)
{
    *out = (section){.json = cJSON_Duplicate(json, true), .file = name};
    if (!out->json)
        return fail_memory(err);
    drop_nulls(out->json);
    return CKPT_OK;
}

ckpt_value *config_to_value(ckpt_doc *doc, const cJSON *json)
{
    if (cJSON_IsString(json))
        return ckpt_string_new(doc, json->valuestring);
    if (cJSON_IsBool(json))
        return ckpt_bool_new(doc, cJSON_IsTrue(json));
    if (cJSON_IsNumber(json)) {
        double number = json->valuedouble;
        return number == floor(number) && fabs(number) <= LARGEST_COUNT
                   ? ckpt_int_new(doc, (int64_t)number)
                   : ckpt_float_new(doc, number);
    }
    bool keyed = cJSON_IsObject(json);
    ckpt_value *container = keyed ? ckpt_map_new(doc) : ckpt_list_new(doc);
    for (const cJSON *item = json->child; item; item = item->next) {
        ckpt_value *value = config_to_value(doc, item);
        if (!(keyed ? ckpt_value_set(doc, container, item->string, value)
                    : ckpt_value_append(doc, container, value)))
            return NULL;
    }
    return container;
}
