/* The project file, .ckpt.json: {"ignore": [...], "allow_globals": [...]}. It is looked for from
 * the working folder up, and never beside a checkpoint, whose author could vouch for anything
 * there. */
#include <cjson/cJSON.h>
#include <ckpt/private/json.h>
#include <ckpt/private/typo.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checking.h"

enum { MAX_SIZE = 1 << 20 };

static const char file_name[] = ".ckpt.json";

/* Stops at a repository's root. Another user's file, as in /tmp, is not this project's. */
static const char *find_project_file(void)
{
    char folder[PATH_MAX], path[PATH_MAX + sizeof file_name + 1];
    struct stat found;
    for (char *end = getcwd(folder, sizeof folder) ? folder + strlen(folder) : NULL; end;
         end = strrchr(folder, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "%s/.git", folder);
        bool at_root = access(path, F_OK) == 0;
        snprintf(path, sizeof path, "%s/%s", folder, file_name);
        if (stat(path, &found) == 0 && (at_root || found.st_uid == geteuid()))
            return duplicate(path);
        if (at_root)
            break;
    }
    return NULL;
}

/* The command line's list cannot grow, so a copy replaces it. */
static bool add_words(word_list *list, const cJSON *array)
{
    const word_list before = *list;
    *list = (word_list){0};
    for (size_t i = 0; i < before.count; i++)
        add_word(list, before.items[i]);
    for (const cJSON *item = array->child; item && cJSON_IsArray(array); item = item->next) {
        if (!cJSON_IsString(item))
            return false;
        add_word(list, duplicate(item->valuestring));
    }
    return cJSON_IsArray(array);
}

static void take_setting(checking *k, const char *path, const cJSON *item)
{
    word_list *list = strcmp(item->string, "ignore") == 0          ? &k->ignored
                      : strcmp(item->string, "allow_globals") == 0 ? &k->allowed
                                                                   : NULL;
    ckpt_typo typo = {item->string};
    ckpt_typo_offer(&typo, "ignore");
    ckpt_typo_offer(&typo, "allow_globals");
    if (!list)
        exit(complain("%s: cannot use '%s'; %sthe keys are ignore and allow_globals", path,
                      item->string, ckpt_typo_question(&typo)));
    if (!add_words(list, item))
        exit(complain("%s: '%s' must be a list of strings; write it as \"%s\": [\"NAME\"]", path,
                      item->string, item->string));
}

static void read_project_file(checking *k, const char *path)
{
    char *text = allocate(MAX_SIZE + 1, 1);
    FILE *file = fopen(path, "rb");
    if (!file)
        exit(complain("%s: cannot open it: %s; check its permissions", path, strerror(errno)));
    size_t size = fread(text, 1, MAX_SIZE, file);
    if (ferror(file))
        exit(complain("%s: cannot read it: %s; check the disk", path, strerror(errno)));
    fclose(file);
    const char *end = text;
    errno = 0;
    cJSON *json = size < MAX_SIZE && strlen(text) == size ? ckpt_json_parse(text, &end) : NULL;
    if (!json && errno == ENOMEM)
        exit(complain("%s: out of memory; free some and try again", path));
    int line = 1;
    for (const char *at = text; at < end && !json; at++)
        line += *at == '\n';
    if (!json || !cJSON_IsObject(json))
        exit(complain(
            "%s: it is not a JSON object in UTF-8 (at line %d); write it as "
            "{\"ignore\": [...], \"allow_globals\": [...]}, without comments, a last comma or "
            "a lone backslash",
            path, line));
    for (const cJSON *item = json->child; item; item = item->next)
        take_setting(k, path, item);
    cJSON_Delete(json);
}

ckpt_check_options settle_options(checking *k)
{
    ckpt_error err;
    ckpt_check_options options = {k->runtime, k->ignored.items, k->ignored.count, k->allowed.items,
                                  k->allowed.count};
    if (ckpt_check_options_validate(&options, &err) != CKPT_OK)
        exit(report(&err));
    const char *path = find_project_file();
    if (path)
        read_project_file(k, path);
    options = (ckpt_check_options){k->runtime, k->ignored.items, k->ignored.count, k->allowed.items,
                                   k->allowed.count};
    if (ckpt_check_options_validate(&options, &err) != CKPT_OK)
        exit(complain("%s: %s", path, err.message));
    return options;
}
