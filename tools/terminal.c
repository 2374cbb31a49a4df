/* Text for people. */
#include "terminal.h"

#include <nettle/base16.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

bool is_terminal(void)
{
    return isatty(STDOUT_FILENO);
}

const char *paint(style which)
{
    static const char *const codes[] = {"\033[0m",  "\033[1m",  "\033[2m", "\033[36m",
                                        "\033[33m", "\033[31m", "\033[32m"};
    static int enabled = -1;
    if (enabled < 0) {
        const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
        enabled =
            is_terminal() && !(refusal && *refusal) && !(terminal && strcmp(terminal, "dumb") == 0);
    }
    return enabled ? codes[which] : "";
}

snippet grouped(uint64_t count)
{
    snippet s = {{0}};
    if (count >= 1000)
        s = grouped(count / 1000);
    size_t size = strlen(s.text);
    snprintf(s.text + size, sizeof s.text - size, size ? ",%03u" : "%u", (unsigned)(count % 1000));
    return s;
}

snippet counted(uint64_t count, const char *noun)
{
    snippet s = grouped(count);
    size_t size = strlen(s.text);
    snprintf(s.text + size, sizeof s.text - size, " %s%s", noun, count == 1 ? "" : "s");
    return s;
}

snippet byte_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 999.5; unit++)
        size /= 1000;
    snippet s;
    snprintf(s.text, sizeof s.text, "%.3g %s", size, units[unit]);
    return s;
}

snippet hexadecimal(const void *bytes, size_t size)
{
    snippet s;
    base16_encode_update(s.text, size, bytes);
    s.text[2 * size] = '\0';
    return s;
}

snippet escaped(const char *text)
{
    snippet s;
    ckpt_text_escape(s.text, sizeof s.text, text, strlen(text));
    return s;
}

snippet formatted(const ckpt_value *value)
{
    snippet s;
    ckpt_value_format(s.text, 80, value);
    return s;
}

const char *form_name(ckpt_tensor_form form)
{
    static const char *const names[] = {"dense",   "sparse", "quantized", "nested",
                                        "storage", "numpy",  "meta",      "wrapper"};
    return names[form];
}

snippet tensor_line(const ckpt_value *tensor)
{
    ckpt_tensor_info info;
    ckpt_tensor_describe(&info, tensor);
    bool usual_form = info.form == CKPT_TENSOR_DENSE || info.form == CKPT_TENSOR_META,
         on_host = strcmp(info.device, "cpu") == 0;
    snippet s;
    snprintf(s.text, sizeof s.text, "%.80s%s%s%s%.40s", formatted(tensor).text,
             usual_form ? "" : " ", usual_form ? "" : form_name(info.form), on_host ? "" : " ",
             on_host ? "" : escaped(info.device).text);
    return s;
}

size_t display_width(const char *text)
{
    size_t width = 0;
    for (utf8proc_int32_t code; *text; width += (size_t)utf8proc_charwidth(code)) {
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text, -1, &code);
        text += size > 0 ? size : 1;
    }
    return width;
}

void print_padded(const char *text, size_t width)
{
    size_t used = display_width(text);
    printf("%s%*s", text, (int)(used < width ? width - used : 0), "");
}
