/* Opening and reading the files that make up a folder. */
#include "formats/folders/members.h"

#include <errno.h>
#include <string.h>

#include "util/mishap.h"
#include "util/text.h"

enum { SCRATCH_SIZE = 32 << 10 }; /* so that the same few pages serve again and again */

static bool stays_inside(const char *name)
{
    return *name && *name != '/' && !ckpt_name_starts(name, "../") && !strstr(name, "/../");
}

ckpt_status ckpt_member_open(const ckpt_source **out, ckpt_doc *doc, const char *folder,
                             const char *name, ckpt_error *err)
{
    if (!stays_inside(name))
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                         "it names '%s', which is outside its folder", name);
    const char *path = ckpt_folder_join(&doc->arena, folder, name);
    if (!path)
        return ckpt_doc_exhausted(doc, err);
    struct stat found;
    if (stat(path, &found) == 0 ? !S_ISREG(found.st_mode)
                                : errno != EACCES && !ckpt_errno_is_mishap(errno))
        return CKPT_FAIL(err, CKPT_INCOMPLETE, doc->info.path, "%s is missing", name);
    return ckpt_doc_open_file(out, doc, path, err);
}

ckpt_status ckpt_member_load(ckpt_value **out, ckpt_doc *doc, const char *name, ckpt_error *err)
{
    const ckpt_source *file;
    CKPT_TRY(ckpt_member_open(&file, doc, doc->info.path, name, err));
    return ckpt_read_member(out, NULL, doc, file, err);
}

/* Takes a format's own classes off the list of what the pickles name, from `first` on. */
static void forget_globals(ckpt_doc *doc, size_t first, const char *const *names)
{
    ckpt_value *globals = doc->globals;
    size_t kept = first;
    for (size_t i = first; i < ckpt_value_count(globals); i++)
        if (!ckpt_name_among(globals->items.slots[i]->global->name, names))
            globals->items.slots[kept++] = globals->items.slots[i];
    if (globals)
        globals->items.used = (uint32_t)kept;
}

static bool is_tensor_part(const ckpt_global *global)
{
    static const char *const names[] = {"torch._utils._rebuild_tensor_v2",
                                        "torch._utils._rebuild_tensor_v3",
                                        "torch._utils._rebuild_parameter",
                                        "collections.OrderedDict",
                                        "torch.Size",
                                        NULL};
    return global->names_dtype || global->names_storage || ckpt_name_among(global->name, names);
}

ckpt_status ckpt_read_aside(ckpt_value **out, ckpt_doc **scratch, ckpt_doc *doc,
                            const ckpt_source *source, const char *const *expected, ckpt_error *err)
{
    if (!*scratch || (*scratch)->arena.reserved > SCRATCH_SIZE) {
        ckpt_doc_close(*scratch);
        if (!(*scratch = ckpt_doc_new()))
            return CKPT_FAIL_MEMORY(err, source->path);
    }
    ckpt_doc *aside = *scratch;
    aside->globals = NULL;
    aside->flaw = NULL;
    aside->trailers = NULL;
    ckpt_status status = ckpt_read_member(out, NULL, aside, source, err);
    ckpt_reader_free(&aside->reader); /* it knows sources by their address */
    CKPT_TRY(status);
    doc->info.has_checksums |= aside->info.has_checksums;
    forget_globals(aside, 0, expected);
    /* Anything else that checking must see is read again, into the document. */
    bool notable = aside->flaw || aside->trailers;
    for (size_t i = 0; i < ckpt_value_count(aside->globals); i++)
        notable |= !is_tensor_part(ckpt_value_item(aside->globals, i)->global);
    if (!notable)
        return CKPT_OK;
    size_t first = ckpt_value_count(doc->globals);
    ckpt_value *unused;
    CKPT_TRY(ckpt_read_member(&unused, NULL, doc, source, err));
    forget_globals(doc, first, expected);
    return CKPT_OK;
}
