/* Reports, as text and as JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checking.h"
#include "json.h"
#include "selection.h"
#include "terminal.h"

enum { LISTED_NAMES = 8 };

bool report_fails(const ckpt_report *report, bool strict)
{
    return report->count > 0 &&
           report->findings[0].severity >= (strict ? CKPT_WARNING : CKPT_ERROR);
}

static const char *masked(const char *text)
{
    char safe[2 * PATH_TEXT_SIZE];
    ckpt_text_mask(safe, sizeof safe, text);
    return duplicate(safe);
}

const char *finding_path(const ckpt_path *path)
{
    char text[PATH_TEXT_SIZE];
    ckpt_path_format(text, sizeof text, path);
    return masked(text);
}

/* Safe to paste into a shell, whatever the file is called. */
static const char *quoted(const char *word)
{
    size_t size = strlen(word);
    if (size > 0 && *word != '-' &&
        strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@") ==
            size)
        return word;
    char *text = allocate(4 * size + sizeof "$'./'", 1), *end = text;
    char *shown = allocate(size + 2, 1);
    bool printable =
        ckpt_text_escape(shown, size + 2, word, size) == size && strcmp(shown, word) == 0;
    end = stpcpy(stpcpy(end, printable ? "'" : "$'"), *word == '-' ? "./" : "");
    for (size_t i = 0; i < size; i++)
        if (printable && word[i] == '\'')
            end = stpcpy(end, "'\\''");
        else if (printable || (word[i] >= ' ' && word[i] <= '~' && !strchr("'\\", word[i])))
            *end++ = word[i];
        else
            end += sprintf(end, "\\x%02x", (uint8_t)word[i]);
    *end = '\'';
    return text;
}

/* For the file of one rank among several, as rng_state_0.pth is, a shell pattern for them all. */
static const char *pattern_of_ranks(const char *path)
{
    const char *number = strrchr(path, '_');
    char *rest;
    if (!number || !strspn(++number, "0123456789"))
        return NULL;
    char next[32], *stem = duplicate(path);
    snprintf(next, sizeof next, "%lu", strtoul(number, &rest, 10) + 1);
    stem[number - path] = '\0';
    if (*rest != '.' || strchr(rest, '/') || access(concatenated(stem, next, rest), F_OK) != 0)
        return NULL;
    return concatenated(quoted(stem), "[0-9]*", quoted(rest));
}

/* The command that mends the finding, or NULL. */
static const char *fix_command(const ckpt_finding *finding, const char *path)
{
    if (!finding->fix_words)
        return NULL;
    const char *text = "ckpt";
    for (const char *const *word = finding->fix_words; *word; word++)
        text = concatenated(text, " ", **word == '-' ? *word : quoted(*word));
    bool has_output = finding->fix_needs_output && finding->fix != CKPT_FIX_NONE;
    if (finding->fix_member) {
        path = concatenated(path, path[strlen(path) - 1] == '/' ? "" : "/", finding->fix_member);
        has_output = finding->fix == CKPT_FIX_LOSSY;
        const char *ranks = has_output ? NULL : pattern_of_ranks(path);
        if (ranks)
            return concatenated(concatenated("for f in ", ranks, "; do "), text, " \"$f\"; done");
    }
    return concatenated(concatenated(text, " ", quoted(path)), "", has_output ? " -o OUT" : "");
}

static bool is_folder(const char *path)
{
    return access(concatenated(path, "/", "."), F_OK) == 0;
}

static void print_finding(const ckpt_finding *finding, const char *path)
{
    const char *fix = fix_command(finding, path);
    static const style styles[] = {
        [CKPT_NOTE] = STYLE_DIM, [CKPT_WARNING] = STYLE_WARNING, [CKPT_ERROR] = STYLE_ERROR};
    printf("  %s%-8s%s%s%s%s", paint(styles[finding->severity]),
           ckpt_severity_name(finding->severity), paint(STYLE_PLAIN), paint(STYLE_BOLD),
           finding->rule->id, paint(STYLE_PLAIN));
    if (finding->paths[0])
        printf(" at %s%s%s", paint(STYLE_KEY), finding_path(finding->paths[0]), paint(STYLE_PLAIN));
    if (finding->count > 1)
        printf(", and %s more like it", grouped(finding->count - 1).text);
    printf("\n          %s\n", finding->message);
    bool names_others = finding->count > 1 && finding->name_count > 1;
    for (size_t i = 1; names_others && i < finding->name_count && i <= LISTED_NAMES; i++)
        printf("%s%s%s", i == 1 ? "          also " : ", ", finding->names[i],
               i + 1 == finding->name_count ? "\n"
               : i == LISTED_NAMES          ? ", ...\n"
                                            : "");
    if (fix)
        printf("          %sfix%s:%s %s\n", paint(STYLE_DIM),
               finding->fix == CKPT_FIX_LOSSY ? " (lossy)" : "", paint(STYLE_PLAIN), fix);
    if (fix && finding->paths[0] && !finding->fix_member && is_folder(path))
        printf("          %sOUT will be one file, which no framework takes for this folder.%s\n",
               paint(STYLE_DIM), paint(STYLE_PLAIN));
    /* The error that kept a file from opening ends with advice of its own. */
    bool advised = !finding->paths[0] && strstr(finding->message, "; ");
    if (finding->severity > CKPT_NOTE && finding->fix != CKPT_FIX_EXACT && !advised)
        printf("          %s%s%s\n", paint(STYLE_DIM), finding->rule->advice, paint(STYLE_PLAIN));
}

const char *verdict_words(ckpt_verdict verdict)
{
    static const char *const verdicts[] = {
        [CKPT_RESUMES_EXACTLY] = "resumes exactly",
        [CKPT_RESUMES_APPROXIMATELY] = "resumes approximately",
        [CKPT_WEIGHTS_ONLY] = "weights only: it has no optimizer state to resume from",
        [CKPT_NO_WEIGHTS] = "loads, but holds no weights",
        [CKPT_WILL_NOT_RESUME] = "will not resume",
        [CKPT_WILL_NOT_LOAD] = "will not load",
        [CKPT_UNSAFE] = "unsafe to load",
    };
    return verdicts[verdict];
}

void print_report(const char *path, const ckpt_report *report, ckpt_severity least)
{
    printf("%s%s%s\n", paint(STYLE_BOLD), escaped(path).text, paint(STYLE_PLAIN));
    for (size_t i = 0; i < report->count && report->findings[i].severity >= least; i++)
        print_finding(&report->findings[i], path);
    print_verdict(report);
}

void print_verdict(const ckpt_report *report)
{
    bool fails = report->verdict >= CKPT_WILL_NOT_RESUME;
    printf("  %sverdict %s%s", paint(fails ? STYLE_ERROR : STYLE_GOOD),
           verdict_words(report->verdict), paint(STYLE_PLAIN));
    for (size_t i = 0; i < report->reason_count; i++)
        printf("%s%s", i ? "; " : ": ", report->reasons[i]);
    if (!fails && !report->verified)
        printf(
            report->has_checksums
                ? " (it has checksums for only some of its data, so flipped bits could go unseen)"
                : " (it has no checksums, so flipped bits would go unseen)");
    putchar('\n');
}

static void json_steps(const ckpt_path *path)
{
    if (!path)
        return;
    json_steps(path->parent);
    int64_t number = (int64_t)path->index;
    if (!path->part && (!path->key || (ckpt_value_kind(path->key) == CKPT_INT &&
                                       ckpt_value_int(&number, path->key))))
        json_integer(NULL, number);
    else
        json_string(NULL, finding_path(&(ckpt_path){
                              .key = path->key, .part = path->part, .index = path->index}));
}

static void json_path(const char *key, const ckpt_path *path)
{
    json_open(key, '[');
    json_steps(path);
    json_close(']');
}

void json_report(const char *path, const ckpt_report *report, size_t most_paths)
{
    json_string("path", path);
    json_string("verdict", ckpt_verdict_name(report->verdict));
    json_strings("reasons", report->reasons, report->reason_count);
    json_bool("verified", report->verified);
    json_open("findings", '[');
    for (const ckpt_finding *finding = report->findings; finding < report->findings + report->count;
         finding++) {
        json_open(NULL, '{');
        json_string("rule", finding->rule->id);
        json_string("severity", ckpt_severity_name(finding->severity));
        json_path("path", finding->paths[0]);
        json_string("message", finding->message);
        json_integer("count", (int64_t)finding->count);
        json_open("more_paths", '[');
        for (size_t i = 1; i < finding->count && i <= most_paths; i++)
            json_path(NULL, finding->paths[i]);
        json_close(']');
        if (finding->name_count > 0)
            json_strings("globals", finding->names, finding->name_count);
        json_string("fix", fix_command(finding, path));
        json_bool("fix_is_lossy", finding->fix_words && finding->fix == CKPT_FIX_LOSSY);
        json_string("advice", finding->rule->advice);
        json_close('}');
    }
    json_close(']');
}
