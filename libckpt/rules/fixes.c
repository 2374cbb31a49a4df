/* The command that mends a finding. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "io/folder.h"
#include "rules/checker.h"
#include "util/text.h"

/* A folder is not changed in place, and no framework resumes from a file made of one. So where a
 * finding lies in one of its files, and that alone can be mended, this gives that file's name. */
static const char *member_to_mend(const ckpt_checker *c, const ckpt_record *record)
{
    const ckpt_finding *finding = &record->finding;
    /* Another framework wants one file. */
    if (record->rule->needs_folder || !finding->fix_needs_output || finding->fix == CKPT_FIX_NONE ||
        (finding->fix_is_migration && c->runtime.framework))
        return NULL;
    const ckpt_path *top = finding->paths[0];
    while (top && top->parent)
        top = top->parent;
    const char *name = top ? ckpt_value_string(top->key) : NULL;
    char path[PATH_MAX];
    struct stat found;
    bool is_file = ckpt_doc_is_folder(c->doc) && name && !strchr(name, '/') &&
                   !ckpt_name_ends(name, ".json") &&
                   snprintf(path, sizeof path, "%s/%s", c->doc->info.path, name) < PATH_MAX &&
                   ckpt_path_stat(&found, path) && S_ISREG(found.st_mode);
    return is_file ? name : NULL;
}

/* The list has room for one more option and its value. */
static const char **words(ckpt_checker *c, const char *command, const char *option,
                          const char *value)
{
    ckpt_arena *arena = &c->doc->arena;
    const char **list = (const char **)ckpt_arena_alloc(arena, 6, sizeof *list);
    if (list) {
        list[0] = command;
        list[1] = option;
        list[2] = ckpt_arena_copy(arena, value, strlen(value));
    }
    return list;
}

/* transformers and Accelerate load these files with their objects allowed, and need them whole. */
static const char *const *migration(ckpt_checker *c, const char *member)
{
    const char **list = words(c, "migrate", "--to", c->options.check.runtime);
    if (list && member && ckpt_runtime_has(&c->runtime, CKPT_WEIGHTS_ONLY_DEFAULT) &&
        ckpt_name_matches(member, "@(rng_state|random_states|training_args)*")) {
        list[3] = "--ignore";
        list[4] = "weights-only";
    }
    return list;
}

void ckpt_offer_fix(ckpt_checker *c, ckpt_record *record, const ckpt_rule *gravest)
{
    static const char *const repair[] = {"repair", NULL};
    ckpt_finding *finding = &record->finding;
    const ckpt_rule *rule = record->rule;
    /* Only `ckpt repair` takes a broken file. */
    if ((gravest->salvages && !rule->salvages) ||
        (finding->fix == CKPT_FIX_NONE && (rule->mends || !rule->command)))
        return;
    finding->fix_member = member_to_mend(c, record);
    /* What is wrong in a runtime, or with a folder, need not be an error to repair by itself. */
    const char *runtime = c->options.check.runtime;
    bool migrates = finding->fix_is_migration;
    if (rule->command && (rule->command_serves_all || !migrates || finding->fix_member))
        finding->fix_words = rule->command;
    else if (migrates)
        finding->fix_words = migration(c, finding->fix_member);
    else if (finding->severity == CKPT_ERROR && !runtime && !finding->fix_member)
        finding->fix_words = repair;
    else
        finding->fix_words = words(c, "repair", "--fix", rule->info.id);
}
