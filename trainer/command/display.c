/* Progress and messages on standard error. */
#include "base/clock.h"
#include "command/command.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static const double seconds_on_terminal = 0.1, seconds_elsewhere = 10;

void display_clear(display *screen)
{
    if (screen->line_open)
        fputs(ERASE_LINE, stderr);
    screen->line_open = false;
}

void display_message(display *screen, const char *text)
{
    display_clear(screen);
    fprintf(stderr, "ckpt %s: %s\n", screen->command, text);
}

static void noted(void *context, const char *text)
{
    display_message(context, text);
}

static void validated(void *context, const scores *results)
{
    display_message(context, scores_phrase(results).text);
}

/* A line that wrapped could not be redrawn. */
static void redraw(display *screen, const char *text)
{
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    fprintf(stderr, ERASE_LINE "%.*s", known ? window.ws_col - 1 : INT_MAX, text);
    screen->line_open = true;
}

static phrase duration(double seconds)
{
    double hours = floor(seconds / 3600), minutes = floor(fmod(seconds, 3600) / 60);
    return hours > 0 ? phrase_of("%.0f:%02.0f:%02.0f", hours, minutes, floor(fmod(seconds, 60)))
                     : phrase_of("%.0f:%02.0f", minutes, floor(fmod(seconds, 60)));
}

/* Shows means over the steps since the last line. */
static void stepped(void *context, const trainer *run)
{
    display *screen = context;
    double now = clock_seconds();
    screen->steps++;
    screen->loss += run->loss;
    screen->samples += (double)run->samples;
    screen->step_ms += run->step_ms;
    double interval = screen->terminal ? seconds_on_terminal : seconds_elsewhere;
    if (screen->shown_at != 0 && now - screen->shown_at < interval)
        return;
    double step_ms = screen->step_ms / (double)screen->steps;
    double left = step_ms / 1e3 * (double)(run->steps - run->step);
    phrase line = phrase_of("step %" PRId64 "/%" PRId64 "  loss %.4f  lr %.2e  %.2f ms/step  "
                            "%.0f samples/s  %s left",
                            run->step, run->steps, screen->loss / (double)screen->steps, run->lr,
                            step_ms, screen->samples / screen->step_ms * 1e3, duration(left).text);
    *screen = (display){.command = screen->command, .terminal = screen->terminal, .shown_at = now};
    if (screen->terminal)
        redraw(screen, line.text);
    else
        display_message(screen, line.text);
}

observer display_open(display *out, const char *name)
{
    const char *term = getenv("TERM");
    *out = (display){.command = name,
                     .terminal = isatty(STDERR_FILENO) && !(term && strcmp(term, "dumb") == 0)};
    return (observer){out, noted, stepped, validated};
}
