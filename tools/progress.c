/* Progress, redrawn in place. Jobs that end at once show none. */
#include "progress.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "terminal.h"

enum { QUIET_MS = 300, REDRAW_MS = 100 };

static int64_t next_draw_ms;
static int drawn_width;

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void progress_start(void)
{
    next_draw_ms = isatty(STDERR_FILENO) ? now_ms() + QUIET_MS : INT64_MAX;
}

void progress_show(uint64_t done, uint64_t total)
{
    if (now_ms() < next_draw_ms || total == 0)
        return;
    next_draw_ms = now_ms() + REDRAW_MS;
    done = done < total ? done : total;
    char line[80];
    snprintf(line, sizeof line, "%3d%%  %.20s of %.20s",
             (int)(100.0 * (double)done / (double)total), byte_size(done).text,
             byte_size(total).text);
    drawn_width = fprintf(stderr, "\r%-*s", drawn_width, line) - 1;
}

static void draw(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    progress_show(done, total);
}

void progress_watch(ckpt_doc *doc)
{
    progress_start();
    if (isatty(STDERR_FILENO))
        ckpt_doc_watch(doc, draw, NULL);
}

void progress_clear(void)
{
    if (drawn_width > 0)
        fprintf(stderr, "\r%*s\r", drawn_width, "");
    drawn_width = 0;
}
