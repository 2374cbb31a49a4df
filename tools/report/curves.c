/* Curves of a fixed size, however long the run: neighbouring readings merge into buckets, which
 * keep their extremes so that no spike is lost. */
#include <math.h>
#include <string.h>

#include "../json.h"
#include "../progress.h"
#include "../selection.h"
#include "report.h"

enum {
    MOST_CURVES = 48,
    MOST_ABANDONED = 8,
    MOST_BUCKETS = 2048,
    MOST_OWN_READINGS = 16,
    NAME_SIZE = 256
};

typedef struct {
    int64_t first, last; /* steps */
    uint64_t finite, non_finite;
    double mean, min, max;
} bucket;

typedef struct {
    int64_t first_non_finite;
    size_t count;
    bucket buckets[MOST_BUCKETS];
} trace;

typedef struct {
    ckpt_reading_kind kind;
    char name[NAME_SIZE];
    const char *source;
    int64_t last_step;
    uint64_t bucket_size; /* in readings */
    size_t restarts;
    trace kept, *abandoned[MOST_ABANDONED]; /* a ring of what the last restarts went back over */
} curve;

static curve *curves[MOST_CURVES]; /* their memory serves each run in turn */
static size_t curve_count;
static bool has_more_curves;

void json_masked(const char *key, const char *text)
{
    char safe[2 * PATH_TEXT_SIZE];
    json_text(key, safe, ckpt_text_mask(safe, sizeof safe, text));
}

void json_rounded(const char *key, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", value);
    if (isfinite(value))
        json_raw(key, text);
    else
        json_number(key, value);
}

static void merge(bucket *into, const bucket *later)
{
    into->last = later->last;
    into->non_finite += later->non_finite;
    if (later->finite == 0)
        return;
    double share = (double)later->finite / (double)(into->finite + later->finite);
    into->mean = into->mean * (1 - share) + later->mean * share;
    into->min = fmin(into->min, later->min);
    into->max = fmax(into->max, later->max);
    into->finite += later->finite;
}

static void add_reading(curve *c, int64_t step, double value)
{
    trace *t = &c->kept;
    bucket one = isfinite(value) ? (bucket){step, step, 1, 0, value, value, value}
                                 : (bucket){step, step, 0, 1, 0, INFINITY, -INFINITY};
    c->last_step = step;
    if (!isfinite(value) && t->first_non_finite < 0)
        t->first_non_finite = step;
    bucket *last = t->count > 0 ? &t->buckets[t->count - 1] : NULL;
    if (last && last->finite + last->non_finite < c->bucket_size) {
        merge(last, &one);
        return;
    }
    if (t->count == MOST_BUCKETS) {
        t->count /= 2;
        c->bucket_size *= 2;
        for (size_t i = 0; i < t->count; i++) {
            t->buckets[i] = t->buckets[2 * i];
            merge(&t->buckets[i], &t->buckets[2 * i + 1]);
        }
    }
    t->buckets[t->count++] = one;
}

/* A log that goes back was restarted from a save. The saves descend from the later attempt, so the
 * curve follows that, however often it happens. */
static void abandon_from(curve *c, int64_t step)
{
    trace **slot = &c->abandoned[c->restarts++ % MOST_ABANDONED];
    if (!*slot)
        *slot = allocate(1, sizeof(trace));
    trace *kept = &c->kept, *lost = *slot;
    for (lost->count = 0; kept->count > 0 && kept->buckets[kept->count - 1].last >= step;
         kept->count--)
        lost->count++;
    memcpy(lost->buckets, kept->buckets + kept->count, lost->count * sizeof *lost->buckets);
    lost->first_non_finite = -1;
    if (kept->first_non_finite >= step) {
        lost->first_non_finite = kept->first_non_finite;
        kept->first_non_finite = -1;
    }
}

static curve *find_curve(const ckpt_reading *reading)
{
    for (size_t i = curve_count; i-- > 0;)
        if (strncmp(curves[i]->name, reading->name, NAME_SIZE - 1) == 0 &&
            strcmp(curves[i]->source, reading->source) == 0)
            return curves[i];
    return NULL;
}

static void start_curve(const ckpt_reading *reading)
{
    if (curve_count == MOST_CURVES) {
        has_more_curves = true;
        return;
    }
    if (!curves[curve_count])
        curves[curve_count] = allocate(1, sizeof(curve));
    curve *c = curves[curve_count++];
    c->kind = reading->kind;
    c->source = duplicate(reading->source);
    c->bucket_size = 1;
    c->restarts = c->kept.count = 0;
    c->kept.first_non_finite = -1;
    snprintf(c->name, sizeof c->name, "%s", reading->name);
    add_reading(c, reading->step, reading->value);
}

static void take_from_log(void *context, const ckpt_reading *reading)
{
    (void)context;
    curve *c = find_curve(reading);
    if (!c) {
        start_curve(reading);
        return;
    }
    if (reading->step < c->last_step)
        abandon_from(c, reading->step);
    add_reading(c, reading->step, reading->value);
}

static const char *kind_name(ckpt_reading_kind kind)
{
    static const char *const names[] = {"loss", "rate", "gradient"};
    return names[kind];
}

/* Each save repeats the history of those before it. */
static void take_from_save(void *context, const ckpt_reading *reading)
{
    size_t *own_count = context;
    if (reading->step >= 0) {
        const curve *c = find_curve(reading);
        if (!c || reading->step > c->last_step)
            take_from_log(NULL, reading);
    } else if ((*own_count)++ < MOST_OWN_READINGS) {
        json_open(NULL, '{');
        json_string("kind", kind_name(reading->kind));
        json_masked("name", reading->name);
        json_rounded("value", reading->value);
        json_close('}');
    }
}

ckpt_status json_readings(ckpt_doc *doc, ckpt_error *err)
{
    json_open("readings", '[');
    ckpt_status status = ckpt_doc_readings(doc, take_from_save, &(size_t){0}, err);
    json_close(']');
    return status;
}

static void json_bucket(const bucket *b)
{
    json_open(NULL, '[');
    json_integer(NULL, b->first);
    json_rounded(NULL, b->finite > 0 ? b->mean : NAN);
    if (b->finite + b->non_finite > 1) {
        json_integer(NULL, b->last);
        json_rounded(NULL, b->min);
        json_rounded(NULL, b->max);
        json_integer(NULL, (int64_t)b->non_finite);
    }
    json_close(']');
}

static void json_trace(const trace *t)
{
    json_count("first_non_finite", t->first_non_finite);
    json_open("points", '[');
    for (size_t i = 0; i < t->count; i++)
        json_bucket(&t->buckets[i]);
    json_close(']');
}

static void json_curve(const curve *c)
{
    json_open(NULL, '{');
    json_string("kind", kind_name(c->kind));
    json_masked("name", c->name);
    json_string("source", c->source);
    json_integer("last_step", c->last_step);
    json_integer("readings_per_point", (int64_t)c->bucket_size);
    json_trace(&c->kept);
    json_integer("restarts", (int64_t)c->restarts);
    json_open("abandoned", '[');
    for (size_t i = c->restarts > MOST_ABANDONED ? c->restarts - MOST_ABANDONED : 0;
         i < c->restarts; i++) {
        json_open(NULL, '{');
        json_trace(c->abandoned[i % MOST_ABANDONED]);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

size_t json_curves(const word_list *logs)
{
    size_t unreadable = 0;
    json_open("logs", '[');
    for (size_t i = 0; i < logs->count; i++) {
        uint64_t skipped;
        ckpt_error err;
        bool read =
            ckpt_log_readings(&skipped, logs->items[i], take_from_log, NULL, &err) == CKPT_OK;
        json_open(NULL, '{');
        json_string("path", logs->items[i]);
        json_integer("skipped_lines", (int64_t)skipped);
        json_string("problem", read ? NULL : err.message);
        json_close('}');
        if (!read) {
            progress_clear();
            report(&err);
            unreadable++;
        }
    }
    json_close(']');
    json_bool("has_more_curves", has_more_curves);
    json_open("curves", '[');
    for (size_t i = 0; i < curve_count; i++)
        json_curve(curves[i]);
    json_close(']');
    curve_count = 0;
    has_more_curves = false;
    return unreadable;
}
