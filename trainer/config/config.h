/* The run's JSON config: loading it, and reading its parts with errors that name the key.
 * Reading fills in defaults, so afterwards the tree says in full what the run does. */
#ifndef TRAINER_CONFIG_CONFIG_H
#define TRAINER_CONFIG_CONFIG_H

#include "base/base.h"
#include "base/settings.h"

#include <cJSON.h>

/* An object or list in a config, and where it is. */
typedef struct {
    cJSON *json; /* NULL if an optional section is absent */
    const char *file;
    phrase path; /* such as "model.layers.2" */
} section;

/* Loads an object and applies KEY=VALUE overrides. A null is the same as an absent key. The caller
 * deletes `out->json`, also after a failure. */
ckpt_status config_load(section *out, const char *path, const char *const *overrides, size_t count,
                        ckpt_error *err);
/* The same from a tree in memory, which `name` stands for in errors and relative paths. */
ckpt_status config_copy(section *out, const char *name, const cJSON *json, ckpt_error *err);
/* Fails only for want of memory. Text that is not JSON gives NULL, and sets `end`, if given, to the
 * mistake. */
ckpt_status config_parse(cJSON **out, const char **end, const char *text, ckpt_error *err);
/* Applies one KEY=VALUE override to a tree. */
ckpt_status config_override(cJSON *root, const char *setting_text, ckpt_error *err);
/* Whether reading filled an item in, because the config left it out. */
bool config_is_default(const cJSON *item);
/* The same data as a checkpoint value, or NULL when out of memory. */
ckpt_value *config_to_value(ckpt_doc *doc, const cJSON *json);
/* Resolves a path against the section's file. The caller frees it; NULL when out of memory. */
char *section_resolve(const section *in, const char *path);

/* Reports "FILE: PATH.KEY: " and the message. `key` may be NULL. */
ckpt_status section_fail(const section *in, const char *key, ckpt_error *err, const char *format,
                         ...) PRINTF_LIKE(4);

#define KEYS WORDS

/* Reads the table's settings, and refuses any key that is neither there nor in `other_keys`. Both
 * may be NULL. */
ckpt_status section_read(settings *out, const section *in, const setting *table,
                         const char *const *other_keys, ckpt_error *err);

/* These two change only the settings that the section gives. The second lets other keys pass. */
ckpt_status section_amend(settings *values, const section *in, const setting *table,
                          const char *const *other_keys, ckpt_error *err);
ckpt_status section_pick(settings *values, const section *in, const setting *table,
                         ckpt_error *err);

typedef enum {
    SECTION_REQUIRED,
    SECTION_OPTIONAL,
    SECTION_IMPLIED, /* an absent one is created empty */
} section_need;

/* The item under a key, or NULL. */
cJSON *section_get(const section *in, const char *key);
ckpt_status section_object(section *out, const section *in, const char *key, section_need need,
                           ckpt_error *err);
ckpt_status section_list(section *out, const section *in, const char *key, section_need need,
                         ckpt_error *err);
/* A list's `item`, which is at `index` and must be an object. */
ckpt_status section_item(section *out, const section *list, cJSON *item, int index,
                         ckpt_error *err);
/* Without a fallback the key is required. */
ckpt_status section_text(const char **out, const section *in, const char *key, const char *fallback,
                         ckpt_error *err);
/* The index of the key's text among some names. `name_at` gives NULL after the last. */
ckpt_status section_choose(size_t *out, const section *in, const char *key,
                           const char *(*name_at)(size_t index), ckpt_error *err);

#endif
