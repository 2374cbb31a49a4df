/* Curves of a fixed size, however long the run: neighbouring readings merge into buckets, which
 * keep their extremes so that no spike is lost. */
#include <math.h>
#include <string.h>

#include "../json.h"
#include "../progress.h"
#include "report.h"

enum { MOST_CURVES = 48, MOST_BUCKETS = 2048, MOST_OWN_READINGS = 16, NAME_SIZE = 256 };

typedef struct {
    int64_t first, last; /* steps */
    uint64_t finite, non_finite;
    double mean, min, max;
} bucket;

typedef struct {
    ckpt_reading_kind kind;
    char name[NAME_SIZE];
    const char *source;
    int64_t last_step, first_non_finite;
    double last_value;
    uint64_t bucket_size; /* in readings */
    size_t count;
    bucket buckets[MOST_BUCKETS];
} curve;

static curve *curves[MOST_CURVES]; /* their memory serves each run in turn */
static size_t curve_count;
static bool has_more_curves;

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
    bucket one = isfinite(value) ? (bucket){step, step, 1, 0, value, value, value}
                                 : (bucket){step, step, 0, 1, 0, INFINITY, -INFINITY};
    c->last_step = step;
    c->last_value = value;
    if (!isfinite(value) && c->first_non_finite < 0)
        c->first_non_finite = step;
    bucket *last = c->count > 0 ? &c->buckets[c->count - 1] : NULL;
    if (last && last->finite + last->non_finite < c->bucket_size) {
        merge(last, &one);
        return;
    }
    if (c->count == MOST_BUCKETS) {
        c->count /= 2;
        c->bucket_size *= 2;
        for (size_t i = 0; i < c->count; i++) {
            c->buckets[i] = c->buckets[2 * i];
            merge(&c->buckets[i], &c->buckets[2 * i + 1]);
        }
    }
    c->buckets[c->count++] = one;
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
    *c = (curve){reading->kind, .source = duplicate(reading->source), .first_non_finite = -1,
                 .bucket_size = 1};
    snprintf(c->name, sizeof c->name, "%s", reading->name);
    add_reading(c, reading->step, reading->value);
}

/* A log that goes back was restarted from a save. Both attempts happened, so both are drawn. */
static void take_from_log(void *context, const ckpt_reading *reading)
{
    (void)context;
    curve *c = find_curve(reading);
    if (c && reading->step >= c->last_step)
        add_reading(c, reading->step, reading->value);
    else
        start_curve(reading);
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

static void json_curve(const curve *c)
{
    json_open(NULL, '{');
    json_string("kind", kind_name(c->kind));
    json_masked("name", c->name);
    json_string("source", c->source);
    json_count("first_non_finite", c->first_non_finite);
    json_integer("last_step", c->last_step);
    json_rounded("last_value", c->last_value);
    json_integer("readings_per_point", (int64_t)c->bucket_size);
    json_open("points", '[');
    for (size_t i = 0; i < c->count; i++)
        json_bucket(&c->buckets[i]);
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
