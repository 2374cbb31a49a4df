/* Writes scalars for TensorBoard. Its file is a series of records, each a length, an Event message
 * and their checksums. Like the log, it loses what a killed run wrote after its last save. */
#include "run/hook.h"

#include <isa-l/crc.h>
#include <string.h>
#include <time.h>

#define FILE_NAME "events.out.tfevents.0.trainer"

/* Protocol buffers' tags, each a field's number and its encoding. */
enum {
    EVENT_WALL_TIME = 0x09,
    EVENT_STEP = 0x10,
    EVENT_FILE_VERSION = 0x1a,
    EVENT_SUMMARY = 0x2a,
    SUMMARY_VALUE = 0x0a,
    VALUE_TAG = 0x0a,
    VALUE_NUMBER = 0x15,
};
enum { STEP_OFFSET = 2 + sizeof(double), LONGEST_TAG = 110 /* keeps each length to one byte */ };

typedef struct {
    int64_t every;
    FILE *file;
} board;

typedef struct {
    uint8_t bytes[256];
    uint64_t size;
} event;

static const setting table[] = {{"every", SETTING_INT, {10, 0}, 1, LARGEST_COUNT}, {0}};

static void put(event *to, const void *bytes, size_t size)
{
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

static void put_field(event *to, uint8_t tag, uint64_t number)
{
    to->bytes[to->size++] = tag;
    for (; number >= 0x80; number >>= 7)
        to->bytes[to->size++] = (uint8_t)(number | 0x80);
    to->bytes[to->size++] = (uint8_t)number;
}

static event event_at(int64_t step)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    event made = {{EVENT_WALL_TIME}, 1};
    put(&made, &seconds, sizeof seconds);
    put_field(&made, EVENT_STEP, (uint64_t)step);
    return made;
}

static uint64_t step_of(const event *read)
{
    uint64_t step = 0;
    for (int i = 0; i < 9; i++) {
        step |= (uint64_t)(read->bytes[STEP_OFFSET + i] & 0x7f) << 7 * i;
        if (read->bytes[STEP_OFFSET + i] < 0x80)
            break;
    }
    return step;
}

/* CRC-32C, masked as TFRecord files have it. */
static uint32_t checksum(void *bytes, size_t size)
{
    uint32_t crc = ~crc32_iscsi(bytes, (int)size, UINT32_MAX);
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

static void write_checked(FILE *file, void *bytes, size_t size)
{
    uint32_t sum = checksum(bytes, size);
    fwrite(bytes, 1, size, file);
    fwrite(&sum, sizeof sum, 1, file);
}

static bool read_checked(void *bytes, size_t size, FILE *file)
{
    uint32_t sum;
    return fread(bytes, 1, size, file) == size && fread(&sum, sizeof sum, 1, file) == 1 &&
           sum == checksum(bytes, size);
}

static void write_event(FILE *file, event *made)
{
    write_checked(file, &made->size, sizeof made->size);
    write_checked(file, made->bytes, made->size);
}

static void write_scalar(FILE *file, int64_t step, const char *group, const char *name,
                         double value)
{
    phrase tag = phrase_of("%s/%s", group, name);
    size_t length = strnlen(tag.text, LONGEST_TAG), value_size = 2 + length + 1 + sizeof(float);
    float number = (float)value;
    event made = event_at(step);
    put_field(&made, EVENT_SUMMARY, 2 + value_size);
    put_field(&made, SUMMARY_VALUE, value_size);
    put_field(&made, VALUE_TAG, length);
    put(&made, tag.text, length);
    made.bytes[made.size++] = VALUE_NUMBER;
    put(&made, &number, sizeof number);
    write_event(file, &made);
}

/* The length of the whole records up to and including those of `step`. */
static off_t length_through(FILE *file, int64_t step)
{
    off_t total = 0;
    event read = {0};
    while (read_checked(&read.size, sizeof read.size, file) && read.size <= sizeof read.bytes &&
           read_checked(read.bytes, read.size, file) && step_of(&read) <= (uint64_t)step)
        total = ftello(file);
    return total;
}

static ckpt_status flush(const board *self, const trainer *run, ckpt_error *err)
{
    return folder_check_written(&run->folder, FILE_NAME,
                                fflush(self->file) == 0 && !ferror(self->file), err);
}

static ckpt_status create(void *state, trainer *run, const section *config, ckpt_error *err)
{
    (void)run;
    settings values;
    TRY(section_read(&values, config, table, NULL, err));
    ((board *)state)->every = (int64_t)values.at[0].value;
    return CKPT_OK;
}

static void destroy(void *state)
{
    board *self = state;
    if (self->file)
        fclose(self->file);
}

static ckpt_status start(void *state, trainer *run, ckpt_error *err)
{
    static const char version[] = "brain.Event:2";
    board *self = state;
    TRY(folder_continue_file(&self->file, &run->folder, FILE_NAME, length_through, run->step, err));
    if (ftello(self->file) == 0) {
        event first = event_at(0);
        put_field(&first, EVENT_FILE_VERSION, strlen(version));
        put(&first, version, strlen(version));
        write_event(self->file, &first);
    }
    return flush(self, run, err);
}

static ckpt_status after_step(void *state, trainer *run, ckpt_error *err)
{
    const board *self = state;
    const scores *results = &run->validation;
    if (run->step % self->every == 0) {
        write_scalar(self->file, run->step, "train", "loss", run->loss);
        write_scalar(self->file, run->step, "train", "lr", run->lr);
        write_scalar(self->file, run->step, "train", "step_ms", run->step_ms);
        for (size_t i = 0; i < run->readings.count; i++)
            write_scalar(self->file, run->step, "train", run->readings.at[i].name,
                         run->readings.at[i].value);
    }
    for (size_t i = 0; results->step == run->step && i < results->count; i++)
        write_scalar(self->file, run->step, "validation", results->names[i], results->values[i]);
    return flush(self, run, err);
}

const hook_type hook_tensorboard = {
    .name = "tensorboard",
    .need = SECTION_OPTIONAL,
    .writes = true,
    .size = sizeof(board),
    .create = create,
    .destroy = destroy,
    .start = start,
    .after_step = after_step,
};
