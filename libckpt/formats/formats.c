/* Looking a format up in the table: by its id, by content, or by an output's name. */
#include "formats/formats.h"

#include "io/zip.h"
#include "util/bytes.h"
#include "util/text.h"

const ckpt_format_type *const ckpt_formats[] = {
#define CKPT_FORMAT(name) &ckpt_format_##name,
#include "formats/table.h"
#undef CKPT_FORMAT
    NULL,
};

const ckpt_format_type *ckpt_format_of(ckpt_format id)
{
    static const ckpt_format_type unknown = {.name = "unknown", .title = "unknown"};
    for (const ckpt_format_type *const *format = ckpt_formats; *format; format++)
        if ((*format)->id == id && (*format)->name)
            return *format;
    return &unknown;
}

const char *ckpt_format_name(ckpt_format format)
{
    return ckpt_format_of(format)->name;
}

const char *ckpt_format_title(ckpt_format format)
{
    return ckpt_format_of(format)->title;
}

ckpt_status ckpt_head_read(ckpt_head *out, const ckpt_source *source, ckpt_error *err)
{
    *out = (ckpt_head){.size = ckpt_min(sizeof out->bytes, source->size)};
    return ckpt_source_read(out->bytes, source, 0, out->size, err);
}

ckpt_first_record ckpt_head_first_record(const ckpt_head *head)
{
    enum { NAME_SIZE_AT = 26, ROOM = sizeof head->bytes - CKPT_ZIP_LOCAL_SIZE };
    bool is_zip = ckpt_load_le(head->bytes, 4) == CKPT_ZIP_LOCAL;
    size_t size = is_zip ? ckpt_load_le(head->bytes + NAME_SIZE_AT, 2) : 0;
    ckpt_first_record name = {0};
    memcpy(name.text, head->bytes + CKPT_ZIP_LOCAL_SIZE, ckpt_min(size, ROOM));
    name.cut = size > ROOM && strlen(name.text) == ROOM;
    return name;
}

const ckpt_format_type *ckpt_recognise_file(const ckpt_head *head)
{
    const ckpt_format_type *const *format = ckpt_formats;
    while (*format && !((*format)->matches && (*format)->matches(head)))
        format++;
    return *format;
}

const ckpt_format_type *ckpt_recognise_folder(const char *path)
{
    const ckpt_format_type *const *format = ckpt_formats;
    while (!(*format)->matches_folder || !(*format)->matches_folder(path))
        format++;
    return *format;
}

const ckpt_format_type *ckpt_format_asked_by(const char *path)
{
    const ckpt_format_type *const *format = ckpt_formats;
    while (*format && !ckpt_name_has_ending(path, (*format)->output_endings))
        format++;
    return *format;
}
