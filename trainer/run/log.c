/* log.jsonl: a JSON object on each line, each beginning with its step, in order. */
#include "base/files.h"
#include "run/folder.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_NAME "log.jsonl"
#define LINE_START "{\"step\":"

static file_path log_path(const folder *run)
{
    return folder_file(run, LOG_NAME);
}

bool log_has_lines(const folder *run)
{
    struct stat info;
    return stat(log_path(run).text, &info) == 0 && info.st_size > 0;
}

bool log_is_foreign(const folder *run)
{
    FILE *log = fopen(log_path(run).text, "re");
    if (!log)
        return false;
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length = getline(&line, &capacity, log);
    bool foreign = length > 0 && line[length - 1] == '\n' &&
                   fnmatch(LINE_START "+([0-9]),\"@(loss*step_ms|init|config_change)\":*", line,
                           FNM_EXTMATCH) != 0;
    free(line);
    fclose(log);
    return foreign;
}

/* The length of the whole lines up to and including those of `step`. */
static off_t length_through(FILE *log, int64_t step)
{
    char *line = NULL;
    size_t capacity = 0;
    off_t total = 0;
    for (ssize_t length; (length = getline(&line, &capacity, log)) > 0; total += length) {
        bool ours = strncmp(line, LINE_START, strlen(LINE_START)) == 0;
        if (line[length - 1] != '\n' ||
            (ours && strtoll(line + strlen(LINE_START), NULL, 10) > step))
            break;
    }
    free(line);
    return total;
}

bool log_passes(const folder *run, int64_t step)
{
    FILE *log = fopen(log_path(run).text, "re");
    if (!log)
        return false;
    off_t through = length_through(log, step);
    bool passes = fseek(log, 0, SEEK_SET) == 0 && length_through(log, INT64_MAX) > through;
    fclose(log);
    return passes;
}

ckpt_status log_open(folder *run, int64_t step, ckpt_error *err)
{
    return folder_continue_file(&run->log, run, LOG_NAME, length_through, step, err);
}

ckpt_status log_write(folder *run, int64_t step, const char *fields, ckpt_error *err)
{
    fprintf(run->log, LINE_START "%" PRId64 ",%s}\n", step, fields);
    return folder_check_written(run, LOG_NAME, fflush(run->log) == 0 && !ferror(run->log), err);
}

ckpt_status log_event(folder *run, int64_t step, const char *key, const cJSON *value,
                      ckpt_error *err)
{
    char *json = cJSON_PrintUnformatted(value), *fields = NULL;
    bool made = json && asprintf(&fields, "\"%s\":%s", key, json) >= 0;
    free(json);
    if (!made)
        return fail_memory(err);
    ckpt_status status = log_write(run, step, fields, err);
    free(fields);
    return status;
}

ckpt_status log_sync(const folder *run, ckpt_error *err)
{
    return folder_check_written(run, LOG_NAME, fdatasync(fileno(run->log)) == 0, err);
}
