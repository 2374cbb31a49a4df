/* The losses and rates in a log, line by line: JSON lines such as the trainer's, or CSV such as
 * Lightning's. Memory does not grow with the log. */
#include <stdlib.h>
#include <string.h>

#include "formats/folders/members.h"
#include "jobs/readings.h"
#include "state/roles.h"
#include "util/bytes.h"
#include "util/text.h"

enum { LONGEST_LINE = 1 << 20, SCRATCH_LIMIT = 4 << 20 };

typedef struct {
    ckpt_recorder to;
    const char *path;
    uint64_t skipped;
    ckpt_arena arena;
    ckpt_doc *scratch;    /* holds parsed lines, and is made anew whenever it has grown */
    const char **columns; /* of CSV, once its header is read */
    size_t column_count;
    ckpt_error *err;
} log_reader;

typedef ckpt_status (*line_reader)(log_reader *log, char *line);

static void count_reading(void *count, const ckpt_reading *reading)
{
    (void)reading;
    ++*(size_t *)count;
}

static ckpt_status read_json_line(log_reader *log, char *line)
{
    if (log->scratch && log->scratch->arena.reserved > SCRATCH_LIMIT) {
        ckpt_doc_close(log->scratch);
        log->scratch = NULL;
    }
    if (!log->scratch && !(log->scratch = ckpt_doc_new()))
        return CKPT_FAIL_MEMORY(log->err, log->path);
    ckpt_source text = {
        .path = log->path, .size = strlen(line), .memory = (const uint8_t *)line, .fd = -1};
    ckpt_value *entry = NULL;
    if (ckpt_json_read(&entry, log->scratch, &text, log->err) == CKPT_NO_MEMORY)
        return CKPT_NO_MEMORY;
    int64_t step = CKPT_COUNTER(entry, "step");
    /* The trainer writes null for NaN and Inf. In another program's log it may mean "not yet". */
    bool ours = ckpt_value_get(entry, "step_ms") || ckpt_value_get(entry, "validation");
    size_t unplaced = 0;
    ckpt_record_entries(step >= 0 ? &log->to : &(ckpt_recorder){count_reading, &unplaced}, entry,
                        step, ours);
    log->skipped += unplaced > 0 || !ckpt_value_is(entry, CKPT_MAP);
    return CKPT_OK;
}

/* Unquotes the next field in place. `*rest` is NULL after the last. */
static const char *take_field(char **rest)
{
    char *field = *rest, *in = field, *out = field;
    for (bool quoted = false; *in && (quoted || *in != ','); in++) {
        if (*in == '"' && !(quoted && in[1] == '"'))
            quoted = !quoted;
        else
            *out++ = *(in += *in == '"');
    }
    *rest = *in ? in + 1 : NULL;
    *out = '\0';
    return field;
}

static ckpt_status read_csv_header(log_reader *log, const char *line)
{
    static const char mark[] = "\xEF\xBB\xBF"; /* a spreadsheet puts it first */
    line += ckpt_name_starts(line, mark) ? strlen(mark) : 0;
    for (char *rest = ckpt_arena_copy(&log->arena, line, strlen(line)); rest;) {
        log->columns = (const char **)ckpt_arena_grow(&log->arena, (void *)log->columns,
                                                      log->column_count, sizeof *log->columns);
        if (!log->columns)
            break;
        log->columns[log->column_count++] = take_field(&rest);
    }
    return log->columns ? CKPT_OK : CKPT_FAIL_MEMORY(log->err, log->path);
}

static bool parse_number(double *out, const char *text)
{
    char *end;
    *out = strtod(text, &end);
    return end != text && !*end;
}

static ckpt_status read_csv_line(log_reader *log, char *line)
{
    if (!log->columns)
        return read_csv_header(log, line);
    /* The fields end up one after the other, each with its NUL, for the second pass. */
    size_t count = 0;
    double step = -1, value;
    for (char *rest = line, *packed = line; rest; count++) {
        const char *field = take_field(&rest);
        if (count < log->column_count && strcmp(log->columns[count], "step") == 0 &&
            !parse_number(&step, field))
            step = -1;
        size_t size = strlen(field) + 1;
        packed = (char *)memmove(packed, field, size) + size;
    }
    if (count != log->column_count || !(step >= 0 && step < 0x1p53)) {
        log->skipped++;
        return CKPT_OK;
    }
    for (size_t i = 0; i < count; i++, line += strlen(line) + 1)
        if (parse_number(&value, line))
            ckpt_record_number(&log->to, log->columns[i], (int64_t)step, value);
    return CKPT_OK;
}

static ckpt_status take_line(log_reader *log, line_reader read_line, char *line, size_t size)
{
    size -= size > 0 && line[size - 1] == '\r';
    line[size] = '\0';
    if (strlen(line) == size)
        return size > 0 ? read_line(log, line) : CKPT_OK;
    log->skipped++; /* a crash can leave zeros */
    return CKPT_OK;
}

static ckpt_status read_lines(log_reader *log, const ckpt_source *file, line_reader read_line)
{
    char *window = ckpt_arena_alloc(&log->arena, ckpt_min(LONGEST_LINE, file->size) + 1, 1);
    if (!window)
        return CKPT_FAIL_MEMORY(log->err, log->path);
    bool in_long_line = false;
    for (uint64_t at = 0; at < file->size;) {
        size_t size = ckpt_min(LONGEST_LINE, file->size - at);
        CKPT_TRY(ckpt_source_read(window, file, at, size, log->err));
        /* A last line without its end may be cut: JSON would show that, and CSV would not. */
        if (at + size == file->size && read_line == read_json_line && window[size - 1] != '\n')
            window[size++] = '\n';
        char *line = window;
        for (char *end; (end = memchr(line, '\n', size - (size_t)(line - window)));
             line = end + 1) {
            if (!in_long_line)
                CKPT_TRY(take_line(log, read_line, line, (size_t)(end - line)));
            in_long_line = false;
        }
        log->skipped += line == window && !in_long_line;
        in_long_line = line == window;
        at += in_long_line ? size : (size_t)(line - window);
    }
    return CKPT_OK;
}

ckpt_status ckpt_log_readings(uint64_t *skipped, const char *path, ckpt_reading_visitor visit,
                              void *context, ckpt_error *err)
{
    log_reader log = {.to = {visit, context, path}, .path = path, .err = err};
    ckpt_source *file = NULL;
    ckpt_status status = ckpt_source_open(&file, &log.arena, path, err);
    if (status == CKPT_OK)
        status =
            read_lines(&log, file, ckpt_name_ends(path, ".csv") ? read_csv_line : read_json_line);
    *skipped = log.skipped;
    ckpt_source_close(file);
    ckpt_doc_close(log.scratch);
    ckpt_arena_free(&log.arena);
    return status;
}
