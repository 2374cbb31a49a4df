/* A file that pickle.dump wrote. */
#include <inttypes.h>

#include "formats/formats.h"
#include "formats/pickle/pickle.h"

/* Protocols 0 and 1 have no signature: take what could start a container, a call or a scalar. */
static bool bare_pickle_matches(const ckpt_head *head)
{
    return ckpt_pickle_declares_protocol(head->bytes) ||
           (head->bytes[0] && strchr("()]}cNIJKMLFGSTUVX", head->bytes[0]));
}

static ckpt_status bare_pickle_read(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_extent *whole = ckpt_extent_new(&doc->arena, doc->source, 0, doc->source->size);
    if (!whole)
        return ckpt_doc_exhausted(doc, err);
    ckpt_cursor cursor;
    ckpt_cursor_start(&cursor, &doc->reader, whole, "its pickle", err);
    ckpt_status status = ckpt_unpickle(&doc->root, doc, &cursor, NULL);
    uint64_t rest = ckpt_cursor_left(&cursor);

    /* Much ordinary text starts like an old pickle, and fails within a few opcodes. */
    enum { CONVINCING_VALUES = 16 };
    bool convincing = doc->info.pickle_protocol >= 2 || doc->value_count >= CONVINCING_VALUES ||
                      (status == CKPT_OK && rest == 0);
    if (!convincing && status != CKPT_IO && status != CKPT_NO_MEMORY)
        return ckpt_explain_foreign(doc, err);
    if (status == CKPT_OK)
        ckpt_note_trailer(doc, &cursor);
    return status;
}

void ckpt_note_trailer(ckpt_doc *doc, const ckpt_cursor *cursor)
{
    uint64_t size = ckpt_cursor_left(cursor);
    if (size == 0)
        return;
    ckpt_trailer *trailer = ckpt_arena_alloc(&doc->arena, 1, sizeof *trailer);
    ckpt_extent *bytes =
        ckpt_extent_new(&doc->arena, cursor->extent->source, ckpt_cursor_position(cursor), size);
    if (trailer && bytes) {
        *trailer = (ckpt_trailer){doc->trailers, bytes};
        doc->trailers = trailer;
    }
    ckpt_doc_add_leftover(
        doc, ckpt_arena_print(&doc->arena, "%" PRIu64 " bytes after its end, perhaps a second save",
                              size));
}

const ckpt_format_type ckpt_format_pickle = {
    .id = CKPT_FORMAT_PICKLE,
    .name = "pickle",
    .title = "plain pickle",
    .matches = bare_pickle_matches,
    .read = bare_pickle_read,
};
