/* A checkpoint as text for git to compare. It names no file, offset or stride, so it changes only
 * where the content does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diff.h"
#include "selection.h"

enum { SHOWN_HASH_BYTES = 8, LINE_SIZE = 4096, BYTES_A_LINE = 512, ITEMS_A_LINE = 8 };

static void print_tensor(const ckpt_scan *scan)
{
    double number;
    printf("%s", tensor_line(scan->tensor).text);
    if (ckpt_value_float(&number, scan->tensor))
        printf(" = %s", leaf_text(scan->tensor).text);
    else if (scan->has_stats && scan->stats.finite > 0)
        printf("  min %.4g  max %.4g  mean %.4g  std %.4g", scan->stats.min, scan->stats.max,
               scan->stats.mean, scan->stats.deviation);
    if (scan->stats.nan + scan->stats.inf > 0)
        printf("  %s not finite", grouped(scan->stats.nan + scan->stats.inf).text);
    if (scan->has_hash)
        printf("  sha256 %s", hexadecimal(scan->sha256, SHOWN_HASH_BYTES).text);
    printf("%s\n", scan->damaged ? "  DAMAGED" : "");
}

/* In full and line by line, since it may be a whole config file. */
static void print_long_text(const char *text, size_t size)
{
    char line[LINE_SIZE];
    printf("text\n");
    for (const char *end = text + size; text < end;) {
        size_t length = end - text < BYTES_A_LINE ? (size_t)(end - text) : BYTES_A_LINE;
        const char *newline = memchr(text, '\n', length);
        length = newline ? (size_t)(newline - text) : length;
        ckpt_text_escape(line, sizeof line, text, length);
        printf("    %s%s\n", line, newline ? "" : "\\");
        text += length + (newline != NULL);
    }
}

static int alphabetically(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* Python's sets have another order in each process. */
static void print_items(const ckpt_value *container)
{
    char line[LINE_SIZE];
    size_t count = ckpt_value_count(container);
    bool is_set = ckpt_value_kind(container) == CKPT_SET;
    const char **items = (const char **)allocate(count, sizeof *items);
    for (size_t i = 0; i < count; i++) {
        ckpt_value_format(line, sizeof line, ckpt_value_item(container, i));
        items[i] = duplicate(line);
    }
    if (is_set)
        qsort((void *)items, count, sizeof *items, alphabetically);
    printf(is_set ? "{" : "[");
    for (size_t i = 0; i < count; i++)
        printf("%s%s", i == 0 ? "" : i % ITEMS_A_LINE ? ", " : ",\n    ", items[i]);
    printf(is_set ? "}\n" : "]\n");
}

static void print_plain(const ckpt_value *value)
{
    char line[LINE_SIZE];
    size_t size;
    const char *text = ckpt_value_text(value, &size);
    ckpt_kind kind = ckpt_value_kind(value);
    if (text && (size > BYTES_A_LINE || memchr(text, '\n', size))) {
        print_long_text(text, size);
    } else if (kind == CKPT_LIST || kind == CKPT_TUPLE || kind == CKPT_SET) {
        print_items(value);
    } else {
        ckpt_value_format(line, sizeof line, value);
        puts(line);
    }
}

ckpt_status print_textconv(ckpt_doc *doc, ckpt_error *err)
{
    const ckpt_leaf *leaves;
    size_t count, tensors = 0;
    ckpt_status status = ckpt_doc_leaves(&leaves, &count, doc, err);
    if (status != CKPT_OK)
        return status;
    ckpt_scan *scans = NULL;
    for (size_t i = 0; i < count; i++)
        if (ckpt_value_kind(leaves[i].value) == CKPT_TENSOR) {
            scans = grow(scans, tensors, sizeof *scans);
            scans[tensors++].tensor = leaves[i].value;
        }
    status = ckpt_tensors_scan(scans, tensors, CKPT_SCAN_HASH | CKPT_SCAN_STATS, err);
    for (size_t i = 0, next = 0; i < count && status == CKPT_OK; i++) {
        char path[PATH_TEXT_SIZE];
        printf("%s: ", ckpt_path_format(path, sizeof path, leaves[i].path) ? path : "(top level)");
        if (next < tensors && scans[next].tensor == leaves[i].value)
            print_tensor(&scans[next++]);
        else
            print_plain(leaves[i].value);
    }
    return status;
}
