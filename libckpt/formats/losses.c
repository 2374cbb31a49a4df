/* The list of losses that a salvaged checkpoint carries. */
#include <string.h>

#include "formats/formats.h"

const char *ckpt_losses_print(ckpt_doc *doc)
{
    const ckpt_value *losses = doc->info.losses;
    size_t size = 1;
    for (size_t i = 0; i < ckpt_value_count(losses); i++)
        size += ckpt_value_item(losses, i)->text.size + 1;
    char *text = losses ? ckpt_arena_alloc(&doc->arena, size, 1) : NULL, *end = text;
    for (size_t i = 0; text && i < ckpt_value_count(losses); i++)
        end = stpcpy(stpcpy(end, ckpt_value_item(losses, i)->text.data), "\n");
    return text;
}

void ckpt_losses_parse(ckpt_doc *doc, const char *text)
{
    do {
        size_t size = strcspn(text, "\n");
        ckpt_doc_record(
            doc, &doc->info.losses,
            ckpt_text_new(doc, CKPT_STRING, ckpt_arena_copy(&doc->arena, text, size), size));
        text += size + (text[size] == '\n');
    } while (*text);
}

ckpt_value *ckpt_lost_value(ckpt_doc *doc)
{
    ckpt_storage *storage = ckpt_storage_in_memory(doc, NULL, 1);
    if (!storage)
        return NULL;
    ckpt_storage_lose(storage);
    return ckpt_storage_value(storage, CKPT_UINT8, false);
}
