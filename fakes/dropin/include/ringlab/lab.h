/* A fake AMD machine inside a test's own process. Link with -lringlab-lab. The program needs no launcher.
 *
 * While a lab is open, the fake HIP, ROCr, amd_smi, ROCTx and network answer from it, on all threads. A process has one
 * lab at a time, and the next starts afresh: no pointer or handle of an earlier one is valid in it. A forked child has
 * its own copy of the lab.
 *
 * A function that fails returns -1, NULL or UINT64_MAX, and ringlab_last_error says why. A list is text in which each
 * item is a line that ends with a newline. It lasts until the same thread asks for another list or round. */
#ifndef RINGLAB_LAB_H_
#define RINGLAB_LAB_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ringlab_lab ringlab_lab;

/* Opening and closing */

/* Opens a lab on a preset or a machine file. "default" is the machine that `ringlab run` or `ringlab test` was given,
 * or else mi300x-8. The seed makes the choices that the network's contract leaves open. */
ringlab_lab *ringlab_lab_open(const char *machine, uint64_t seed);
/* Opens a lab on the text of a machine file. */
ringlab_lab *ringlab_lab_open_yaml(const char *yaml, uint64_t seed);
/* Closes the lab, and returns the number of findings: leaks, misuses, hangs, calls that are not modelled, and faults
 * that never fired. ringlab_last_error lists them. */
int ringlab_lab_close(ringlab_lab *lab);
/* Why this thread's latest call of this header failed, or its findings. It is empty after any other call. */
const char *ringlab_last_error(void);

/* Changing what happens. Each function returns 0 or -1. GPUs are numbered as in the machine. */

/* Plans a fault, CALL[#N[+]]=EFFECT, such as "hipMalloc#2=error" or "net.isend=corrupt". Uses count from this call on. */
int ringlab_lab_fault(ringlab_lab *lab, const char *fault);
/* Changes a key of a GPU's `sensors`, such as "temperature_c", in amd_smi and in the machine's files. */
int ringlab_lab_set_sensor(ringlab_lab *lab, int gpu, const char *sensor, uint64_t value);
/* Fails a GPU for good. Its streams give hipErrorIllegalAddress, and its sensors AMDSMI_STATUS_BUSY. */
int ringlab_lab_fail_gpu(ringlab_lab *lab, int gpu);
/* Sets an environment variable until the lab closes, or unsets it if the value is NULL. As with setenv, no other thread
 * may use the environment during this call, or during the close. HIP reads its variables at its first call in a lab. */
int ringlab_lab_setenv(ringlab_lab *lab, const char *name, const char *value);
/* Moves the lab's clock on. That is the clock of the network, of ROCr's timestamp and of amd_smi's counters. */
int ringlab_lab_advance(ringlab_lab *lab, uint64_t nanoseconds);
/* Sets how long, in real time, the network may be polled in vain, or a `hang` fault may hold a call. It starts as 10 s. */
int ringlab_lab_set_timeout(ringlab_lab *lab, uint64_t milliseconds);

/* Seeing what happened */

/* How often a call, such as "hipMalloc" or "net.isend", has been made in this lab. An unknown name is an error. */
uint64_t ringlab_lab_calls(ringlab_lab *lab, const char *call);
/* How often any fault has fired in this lab. */
uint64_t ringlab_lab_fired(ringlab_lab *lab);
/* The lab's clock in nanoseconds. It starts at 0. */
uint64_t ringlab_lab_now(ringlab_lab *lab);
/* Lists the calls in order, with their numbers, handles and addresses: "hipMalloc#1 bytes=4096". */
const char *ringlab_lab_trace(ringlab_lab *lab);
/* Lists what the program holds now, oldest first: "device allocation from hipMalloc#1". */
const char *ringlab_lab_held(ringlab_lab *lab);
/* Lists what ROCTx saw, in order: "begin MESSAGE", "end MESSAGE" and "mark MESSAGE". */
const char *ringlab_lab_ranges(ringlab_lab *lab);

/* The machine's files */

/* A folder with the machine's sys, proc, dev and boot. It is written now, and removed when the lab closes. */
const char *ringlab_lab_sysroot(ringlab_lab *lab);
/* Until the lab closes, makes the C library find those files at their usual paths, and uname give the machine's release.
 * Returns 0 or -1. It sets variables, as ringlab_lab_setenv does. */
int ringlab_lab_present_files(ringlab_lab *lab);

/* The network. <ringlab/net.h> declares the tables, and NCCL's own headers will do too. A table stays valid for ever,
 * and serves whichever lab is open. */

/* An ncclNet_vN_t over the fake network, where N is `abi`, from 6 to 12. */
const void *ringlab_lab_net(ringlab_lab *lab, int abi);
/* An ncclCollNet_vN_t. Its connect returns at once, so one thread can play every member. */
const void *ringlab_lab_coll_net(ringlab_lab *lab, int abi);

/* Sweeps, which repeat some code with each of its calls failed in turn:
 *
 *   while (ringlab_lab_sweep_next(lab)) use_the_gpu();
 *   if (ringlab_lab_sweep_end(lab) != 0) fputs(ringlab_last_error(), stderr);
 */

/* Starts the next round and returns its fault, or returns NULL if none is left. The first round has no fault, and
 * returns "". Each round must release what it acquires. */
const char *ringlab_lab_sweep_next(ringlab_lab *lab);
/* Ends the sweep, and returns the number of findings in its rounds. ringlab_last_error lists them, each with its fault. */
int ringlab_lab_sweep_end(ringlab_lab *lab);

#ifdef __cplusplus
}
#endif

#endif
