/* A device and its block of memory: first the training state, then scratch that all programs share.
 *
 * Add state and programs, then call machine_start, and only then copy or run. */
#ifndef TRAINER_MACHINE_MACHINE_H
#define TRAINER_MACHINE_MACHINE_H

#include "graph/program.h"
#include "team/team.h"

typedef struct {
    team *team;  /* NULL for a process alone; set it before opening */
    bool linked; /* to the other ranks' devices, which would now wait for one that failed */
    const backend *backend;
    device *device;
    int ordinal, local_rank; /* by which the backend chose it */
    precision precision;     /* of every program, whether it trains or validates */
    tensor random_key;
    size_t state_size;
    size_t saved_size; /* of the first part of the state, which is all that a checkpoint holds */
    /* Where the host sets the state: the block itself if it can reach that, and else a copy. */
    char *mirror;
    bool mirrored, upload_due; /* it is a copy; the device has yet to see a change to it */
    size_t later_reads;        /* so far */
    program **programs;
    size_t program_count;
} machine;

/* Fails unless the device exists and has the precision. `out` starts zeroed. */
ckpt_status machine_open(machine *out, const char *device_name, const char *precision_name,
                         ckpt_error *err);
/* Opens the same device again, in the same precision, for this process alone. */
ckpt_status machine_open_alike(machine *out, const machine *like, ckpt_error *err);
void machine_close(machine *on);

/* Floats that last from step to step. They start as zeros. */
tensor machine_add_state(machine *on, shape of);
/* All that was added since `state_size` was `start`, as one array; absent if that is nothing. */
tensor machine_state_since(const machine *on, size_t start);
/* An empty program in the machine's precision, which the machine owns. The graph is complete. */
ckpt_status machine_add_program(program **out, machine *on, const graph *model, ckpt_error *err);
/* Fuses, plans and compiles every program, and allocates the block and the mirror. */
ckpt_status machine_start(machine *on, ckpt_error *err);

/* Decides the dropout and noise of the runs that follow. Give each batch its own `counter`. */
ckpt_status machine_seed(machine *on, uint64_t seed, uint64_t counter, ckpt_error *err);
ckpt_status machine_run(machine *on, const program *code, ckpt_error *err);
/* `code` is the tensor's program, and may be NULL for state. */
ckpt_status machine_write(machine *on, const program *code, const tensor *to, const void *host,
                          ckpt_error *err);
ckpt_status machine_read(void *host, machine *on, const program *code, const tensor *from,
                         ckpt_error *err);

/* Whether runs go on after machine_run has returned. */
bool machine_runs_apart(const machine *on);
/* Reads a few bytes without waiting. They are in `host` once the machine is awaited with a later
 * value of `later_reads`. */
ckpt_status machine_read_later(void *host, machine *on, const program *code, const tensor *from,
                               ckpt_error *err);
ckpt_status machine_await(machine *on, size_t later_reads, ckpt_error *err);

/* Makes the mirror the device's state, by the time that is next used. */
void machine_upload(machine *on);
/* Turns a backend's failure to do `action` into an error. */
ckpt_status machine_check(const machine *on, backend_failure failure, const char *action,
                          ckpt_error *err);

static inline float *machine_mirror(const machine *on, const tensor *state)
{
    return (float *)(on->mirror + state->offset);
}

#endif
