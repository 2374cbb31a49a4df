/* A program needs one header and the shared library, and none of the library's own dependencies. */
#include <ckpt.h>
#include <string.h>

int main(int argc, char **argv)
{
    return argc != 2 || strcmp(ckpt_version(), argv[1]) != 0;
}
