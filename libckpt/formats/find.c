/* Finding the checkpoints in a folder. */

#include "formats/formats.h"
#include "io/folder.h"
#include "util/error.h"
#include "util/mishap.h"
#include "util/text.h"

enum { MAX_DEPTH = 32 };

typedef struct {
    ckpt_status (*visit)(void *context, const char *path, ckpt_error *err);
    void *context;
    ckpt_error *err;
    ckpt_arena arena;
    ckpt_mishap_watch watch;
} search;

static bool is_backup_or_temporary(const char *name)
{
    return ckpt_name_matches(name, "@(.*|tmp-checkpoint-*|*~|*.bak.*([0-9])|"
                                   "*.@(bak|tmp|temp|part|partial|incomplete|crdownload))");
}

/* An empty or garbled file is recognised only by its name. Data sets and token files are also
 * called .bin, .pkl and .tar, so those count by content unless the rest of the name says more. */
static bool has_checkpoint_name(const char *name)
{
    for (const ckpt_format_type *const *format = ckpt_formats; *format; format++)
        if (ckpt_name_has_ending(name, (*format)->checkpoint_endings))
            return true;
    return ckpt_name_matches(name, "*@(model|optimizer|checkpoint|weights)*.@(bin|pkl)");
}

static bool has_checkpoint_content(const char *path)
{
    ckpt_arena arena = {0};
    ckpt_source *file = NULL;
    ckpt_error ignored;
    ckpt_head head;
    bool readable = ckpt_source_open(&file, &arena, path, &ignored) == CKPT_OK &&
                    ckpt_head_read(&head, file, &ignored) == CKPT_OK;
    ckpt_source_close(file);
    ckpt_arena_free(&arena);
    const ckpt_format_type *format = readable ? ckpt_recognise_file(&head) : NULL;
    return format && format->marks_checkpoint && format->marks_checkpoint(&head);
}

bool ckpt_is_checkpoint_file(const ckpt_folder_entry *entry)
{
    return !entry->is_folder && !is_backup_or_temporary(entry->name) &&
           (has_checkpoint_name(entry->name) || has_checkpoint_content(entry->path));
}

/* What goes wrong in the visitor is its own business. */
static ckpt_status report(search *s, const char *path)
{
    ckpt_status status = ckpt_mishaps_end(&s->watch, CKPT_OK, s->err);
    if (status == CKPT_OK)
        status = s->visit(s->context, path, s->err);
    ckpt_mishaps_begin(&s->watch);
    return status;
}

/* Whether opening the folder takes in this entry of it. */
static bool is_part_of(const ckpt_format_type *format, const char *folder,
                       const ckpt_folder_entry *entry)
{
    return format->reads ? format->reads(folder, entry)
                         : format->own_files && ckpt_name_matches(entry->name, format->own_files);
}

/* A checkpoint folder can hold further checkpoints, which opening it would not reach. */
static ckpt_status search_folder(search *s, const char *path, bool is_link, int depth)
{
    const ckpt_format_type *format = ckpt_format_of(ckpt_recognise_folder(path)->id);
    if (format->id != CKPT_FORMAT_FILES)
        CKPT_TRY(report(s, path));
    if (is_link || depth > MAX_DEPTH)
        return CKPT_OK;
    ckpt_folder folder;
    CKPT_TRY(ckpt_folder_list(&folder, &s->arena, path, s->err));
    for (const ckpt_folder_entry *entry = folder.entries; entry < folder.entries + folder.count;
         entry++) {
        if (is_backup_or_temporary(entry->name) || is_part_of(format, path, entry))
            continue;
        if (entry->is_folder)
            CKPT_TRY(search_folder(s, entry->path, entry->is_link, depth + 1));
        else if (ckpt_is_checkpoint_file(entry) || ckpt_name_ends(entry->name, ".pt2"))
            CKPT_TRY(report(s, entry->path));
    }
    return CKPT_OK;
}

ckpt_status ckpt_find_checkpoints(const char *path,
                                  ckpt_status (*visit)(void *context, const char *path,
                                                       ckpt_error *err),
                                  void *context, ckpt_error *err)
{
    search s = {.visit = visit, .context = context, .err = err};
    ckpt_mishaps_begin(&s.watch);
    ckpt_status status =
        ckpt_path_is_folder(path) ? search_folder(&s, path, false, 0) : report(&s, path);
    status = ckpt_mishaps_end(&s.watch, status, err);
    ckpt_arena_free(&s.arena);
    return status;
}
