/* Turns the config in a checkpoint back into JSON. */
#include "run/saved_config.h"

#include "run/folder.h"

#include <errno.h>
#include <sys/stat.h>

enum { DEEPEST = 64, MOST_VALUES = 1 << 22 };

/* NULL for what no config holds. Values may be shared or cyclic, hence the two limits. */
static cJSON *to_json(const ckpt_value *value, int depth, size_t *seen)
{
    ckpt_kind kind = ckpt_value_kind(value);
    double number;
    bool flag;
    if (depth > DEEPEST || ++*seen > MOST_VALUES)
        return NULL;
    if (kind == CKPT_STRING)
        return cJSON_CreateString(ckpt_value_text(value, NULL));
    if (kind == CKPT_BOOL && ckpt_value_bool(&flag, value))
        return cJSON_CreateBool(flag);
    if (ckpt_value_float(&number, value))
        return cJSON_CreateNumber(number);
    if (kind != CKPT_MAP && kind != CKPT_LIST && kind != CKPT_TUPLE)
        return NULL;
    cJSON *container = kind == CKPT_MAP ? cJSON_CreateObject() : cJSON_CreateArray();
    for (size_t i = 0; i < ckpt_value_count(value); i++) {
        cJSON *item = to_json(ckpt_value_item(value, i), depth + 1, seen);
        const char *key = kind == CKPT_MAP ? ckpt_value_text(ckpt_value_key(value, i), NULL) : NULL;
        if (kind == CKPT_MAP ? !cJSON_AddItemToObject(container, key, item)
                             : !cJSON_AddItemToArray(container, item)) {
            cJSON_Delete(item);
            cJSON_Delete(container);
            return NULL;
        }
    }
    return container;
}

static ckpt_status read_file(cJSON **out, const char *path, ckpt_error *err)
{
    ckpt_doc *doc;
    TRY(ckpt_doc_open(&doc, path, err));
    const ckpt_value *config = ckpt_value_get(ckpt_doc_root(doc), "config");
    size_t seen = 0;
    bool ours = ckpt_value_kind(config) == CKPT_MAP && ckpt_value_get(ckpt_doc_root(doc), "schema");
    errno = 0;
    *out = ours ? to_json(config, 0, &seen) : NULL;
    const bool exhausted = !*out && errno == ENOMEM;
    ckpt_doc_close(doc);
    if (exhausted)
        return fail_memory(err);
    return *out ? CKPT_OK : ckpt_fail(err, CKPT_MISMATCH, "%s: holds no config of ours", path);
}

ckpt_status config_from_checkpoint(cJSON **out, const char *path, ckpt_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return read_file(out, path, err);
    folder run = {.path = path};
    ckpt_status status = folder_list(&run, err);
    if (status == CKPT_OK)
        status = ckpt_fail(err, CKPT_INVALID, "%s: holds no step_N.pth", path);
    /* An older save may have another config, so it stands in only for one that is at fault. */
    for (size_t i = 0; i < run.save_count; i++) {
        status = read_file(out, folder_save_path(&run, run.saves[i]).text, err);
        if (status == CKPT_OK || status == CKPT_NO_MEMORY || status == CKPT_IO)
            break;
    }
    folder_close(&run);
    return status;
}
