/* The command that mends a finding. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "rules/checker.h"

/* A folder is not changed in place, and no framework resumes from a file made of one. So where a
 * finding lies in one of its files, and that alone can be mended, this gives that file's name. */
static const char *member_to_mend(const ckpt_checker *c, const ckpt_record *record)
{
    const ckpt_finding *finding = &record->finding;
    if (!record->rule->mends_members || !finding->fix_needs_output ||
        finding->fix != CKPT_FIX_EXACT)
        return NULL;
    const ckpt_path *top = finding->paths[0];
    while (top && top->parent)
        top = top->parent;
    const char *name = top ? ckpt_value_string(top->key) : NULL;
    char path[PATH_MAX];
    struct stat found;
    bool is_file = name && !strchr(name, '/') &&
                   snprintf(path, sizeof path, "%s/%s", c->doc->info.path, name) < PATH_MAX &&
                   stat(path, &found) == 0 && S_ISREG(found.st_mode);
    return is_file ? name : NULL;
}

static const char *const *words(ckpt_checker *c, const char *command, const char *option,
                                const char *value)
{
    ckpt_arena *arena = &c->doc->arena;
    const char **list = (const char **)ckpt_arena_alloc(arena, 4, sizeof *list);
    if (list) {
        list[0] = command;
        list[1] = option;
        list[2] = ckpt_arena_copy(arena, value, strlen(value));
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
    bool migrates = finding->fix_is_migration && !finding->fix_member;
    if (rule->command && (rule->command_serves_all || !migrates))
        finding->fix_words = rule->command;
    else if (migrates)
        finding->fix_words = words(c, "migrate", "--to", runtime);
    else if (finding->severity == CKPT_ERROR && !runtime && !finding->fix_member)
        finding->fix_words = repair;
    else
        finding->fix_words = words(c, "repair", "--fix", rule->info.id);
}
