/* Recognises launchers by their environment, and shares a machine's cores among its ranks. */
#include "team/launcher.h"

#include "base/base.h"
#include "base/files.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* -1 if it is not set to a count. */
static int count_in(const char *variable)
{
    const char *text = getenv(variable);
    if (!text)
        return -1;
    char *end;
    long count = strtol(text, &end, 10);
    return end == text || *end || count < 0 || count > INT_MAX ? -1 : (int)count;
}

/* `srun --pty` gives one shell a terminal, and what is typed there has no fellows. The tasks of an
 * srun that is typed there inherit that variable, but not the terminal. */
static bool is_typed_under_srun(void)
{
    if (!getenv("SLURM_PTY_PORT") || count_in("SLURM_TASK_PID") == getpid())
        return false;
    const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal >= 0)
        close(terminal);
    return terminal >= 0;
}

/* Its count is 0 unless both variables are set, and agree. */
static placement placement_in(const char *rank, const char *count)
{
    const placement found = {count_in(rank), count_in(count)};
    return found.rank >= 0 && found.rank < found.count ? found : (placement){0, 0};
}

placement launcher_find(void)
{
    const placement alone = {0, 1};
    if (count_in(ALONE_VARIABLE) == 1)
        return alone;
    /* mpirun comes first, as it may itself run under srun. */
    placement found = placement_in("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
    if (found.count)
        return found;
    found = placement_in("PMI_RANK", "PMI_SIZE");
    /* Only srun sets the step's size: a job script has SLURM_NTASKS and SLURM_PROCID too, though it
     * is one process. A PMI_SIZE of 1 may be left from the step of the shell that ran srun. */
    if (found.count < 2)
        found = placement_in("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
    return found.count < 2 || is_typed_under_srun() ? alone : found;
}

/* Each rank leads a process group, though it may be a script that started this one. 0 if unknown.
 */
static pid_t find_launcher(void)
{
    char line[256];
    pid_t parent = 0;
    FILE *status = fopen(phrase_of("/proc/%d/status", (int)getpgrp()).text, "re");
    while (status && !parent && fgets(line, sizeof line, status))
        if (strncmp(line, "PPid:", strlen("PPid:")) == 0)
            parent = (pid_t)strtol(line + strlen("PPid:"), NULL, 10);
    if (status)
        fclose(status);
    return parent;
}

bool launcher_unbind(void)
{
    static const char *const choices[] = {
        "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",
        "OMPI_MCA_hwloc_base_cpu_set",        "OMPI_MCA_rmaps_base_mapping_policy",
        "OMPI_MCA_rmaps_base_cpus_per_proc",  "OMPI_MCA_orte_rankfile",
        "OMPI_MCA_rmaps_rank_file_path",
    };
    if (launcher_find().count != 2 || count_in("OMPI_MCA_orte_bound_at_launch") != 1)
        return false;
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (getenv(choices[i]))
            return false;
    cpu_set_t own, offered, granted;
    const pid_t launcher = find_launcher();
    /* A cpuset, such as a container's, may grant fewer than are asked for. */
    return launcher > 0 && sched_getaffinity(launcher, sizeof offered, &offered) == 0 &&
           sched_getaffinity(0, sizeof own, &own) == 0 && CPU_COUNT(&own) < CPU_COUNT(&offered) &&
           sched_setaffinity(0, sizeof offered, &offered) == 0 &&
           sched_getaffinity(0, sizeof granted, &granted) == 0 &&
           CPU_COUNT(&own) < CPU_COUNT(&granted);
}

int launcher_share_cores(const peers *ranks)
{
    cpu_set_t own, *all = calloc((size_t)ranks->local_count, sizeof own);
    if (!all)
        return 0;
    if (sched_getaffinity(0, sizeof own, &own) != 0)
        CPU_ZERO(&own);
    ranks->gather_local(all, &own, sizeof own);
    double cores = 1e-6; /* so that thirds add up to a whole */
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        int users = 0;
        for (int rank = 0; rank < ranks->local_count; rank++)
            users += CPU_ISSET(cpu, &all[rank]) != 0;
        cores += CPU_ISSET(cpu, &own) ? 1.0 / users : 0;
    }
    free(all);
    return cores < 1 ? 1 : (int)cores;
}
