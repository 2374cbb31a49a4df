/* Picks what `ckpt --generate` prints. */
#include <string.h>

#include "manual.h"

int generate(command_list all, char **words)
{
    const char *kind = words[0] && !words[1] ? words[0] : "";
    if (strcmp(kind, "man") == 0)
        print_man_page(all);
    else if (strcmp(kind, "bash") == 0)
        print_bash_completion(all);
    else if (strcmp(kind, "zsh") == 0)
        print_zsh_completion(all);
    else
        return complain("--generate takes one word: man for the man page, or bash or zsh for that "
                        "shell's completions");
    return EXIT_FINE;
}
