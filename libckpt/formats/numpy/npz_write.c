/* Writing .npz, with stored records as numpy.savez does. */
#include <string.h>

#include "formats/numpy/numpy.h"
#include "io/zip.h"
#include "util/error.h"
#include "util/text.h"

enum { ALIGNMENT = 64, RECORD_OVERHEAD = 256 };

bool ckpt_npz_holds(const ckpt_value *value)
{
    return value->kind == CKPT_BYTES || ckpt_npy_holds(value);
}

static bool is_usable_name(const ckpt_value *key, const ckpt_value *item)
{
    /* Bytes are saved under the bare name, which must not pass for an array's or a folder's. */
    return key->text.size + strlen(CKPT_NPY_SUFFIX) <= CKPT_ZIP_MAX_NAME &&
           (item->kind != CKPT_BYTES ||
            (key->text.size > 0 && !ckpt_name_ends(key->text.data, CKPT_NPY_SUFFIX) &&
             !ckpt_name_ends(key->text.data, "/")));
}

static ckpt_status check_root(uint64_t *size, const ckpt_doc *doc, ckpt_error *err)
{
    size_t arrays = 0;
    *size = 0;
    for (size_t i = 0; i < ckpt_value_count(doc->root); i++) {
        const ckpt_value *key = ckpt_value_key(doc->root, i), *item = ckpt_value_item(doc->root, i);
        if (!is_usable_name(key, item))
            return ckpt_refuse_entry(
                doc, key, "no record of .npz can have that name; rename it with `ckpt edit`", err);
        arrays += item->kind != CKPT_BYTES;
        if (__builtin_add_overflow(*size, ckpt_npy_data_size(item) + RECORD_OVERHEAD, size))
            *size = UINT64_MAX;
    }
    if (arrays == 0)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "it has no named arrays, which is all that .npz holds; use `ckpt "
                         "convert`, or another format");
    return CKPT_OK;
}

static ckpt_status write_record(ckpt_zip_writer *zip, ckpt_doc *doc, const char *key,
                                const ckpt_value *item, ckpt_error *err)
{
    bool is_array = item->kind != CKPT_BYTES;
    const char *name = ckpt_arena_print(zip->arena, "%s%s", key, is_array ? CKPT_NPY_SUFFIX : "");
    ckpt_summed_output to = {zip->output,
                             name ? ckpt_zip_begin(zip, name, ckpt_npy_data_size(item)) : NULL};
    if (!to.crc)
        return CKPT_FAIL_MEMORY(err, doc->info.path);
    if (is_array)
        CKPT_TRY(ckpt_npy_write_array(&to, doc, item, err));
    else
        ckpt_write_bytes(&to, item->text.data, item->text.size);
    ckpt_zip_end(zip);
    return CKPT_OK;
}

/* Losses come first, so that a second cut cannot hide them. Then arrays, by which the file is
 * recognised. */
static ckpt_status write_records(ckpt_zip_writer *zip, ckpt_doc *doc, ckpt_error *err)
{
    const char *losses = ckpt_losses_print(doc);
    if (losses)
        CKPT_TRY(write_record(zip, doc, CKPT_LOSSES_KEY,
                              &(ckpt_value){CKPT_BYTES, .text = {losses, strlen(losses)}}, err));
    for (int bytes = 0; bytes < 2; bytes++)
        for (size_t i = 0; i < ckpt_value_count(doc->root) && !ckpt_output_has_failed(zip->output);
             i++) {
            const ckpt_value *item = ckpt_value_item(doc->root, i);
            if ((item->kind == CKPT_BYTES) == bytes)
                CKPT_TRY(
                    write_record(zip, doc, ckpt_value_key(doc->root, i)->text.data, item, err));
        }
    ckpt_zip_finish(zip);
    return CKPT_OK;
}

ckpt_status ckpt_npz_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err)
{
    uint64_t size;
    CKPT_TRY(check_root(&size, doc, err));
    ckpt_output_expect(output, size);
    ckpt_arena arena = {0};
    ckpt_zip_writer zip = {.output = output, .arena = &arena, .alignment = ALIGNMENT};
    ckpt_status status = write_records(&zip, doc, err);
    ckpt_output_wait(output);
    ckpt_arena_free(&arena);
    return status;
}
