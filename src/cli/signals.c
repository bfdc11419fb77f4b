/* Signals. Each request to stop goes one step further than the last: any grace period
 * begins; work in hand is interrupted; the process ends. Other ranks pass their requests to
 * rank 0, which goes by the highest count of any, so a signal to all ranks counts once. */
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "cli/cli.h"
#include "runtime/cluster/cluster.h"

enum step { BEGIN_GRACE, INTERRUPT, END_PROCESS };

static atomic_int first_step = INTERRUPT;
static atomic_int requests_heeded;
static sem_t grace_begun;

static void end_process(int signal_number)
{
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static void heed(int count, int signal_number)
{
    int before = requests_heeded;
    while (before < count && !atomic_compare_exchange_weak(&requests_heeded, &before, count))
        continue;
    if (before >= count)
        return;
    int step = first_step + count - 1;
    if (step >= END_PROCESS)
        end_process(signal_number);
    if (step >= INTERRUPT)
        moe_set_interrupted(true);
    sem_post(&grace_begun);
}

static void heed_other_rank(int count)
{
    heed(count, SIGTERM);
}

/* A signal that follows another at once is the same request: timeout(1) signals both the process
 * and its group. Work that was interrupted gets a second to end in good order. */
static void take_stop_signal(int signal_number)
{
    static atomic_int count;
    static _Atomic double last;
    double now = moe_seconds(), before = last;
    int step = first_step + count;
    if ((before > 0 && now - before < (step >= END_PROCESS ? 1 : 0.05)) ||
        !atomic_compare_exchange_strong(&last, &before, now))
        return;
    if (cli_rank() == 0)
        heed(++count, signal_number);
    else if (count < END_PROCESS)
        cli_cluster()->stop_requests = ++count;
    else
        end_process(signal_number);
}

/* Weights are read where they are mapped, so a failed read is a signal. */
static void report_lost_page(int signal_number)
{
    static const char message[] =
        "moe-sched: the model's file can no longer be read; it has been cut "
        "short or overwritten, or its disk has failed\n";
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    (void)signal_number;
    while (atomic_flag_test_and_set(&reported))
        pause(); /* another thread is about to exit */
    alarm(1);    /* in case no one reads the message */
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

/* A closed pipe and a file size limit become write errors. */
void cli_catch_signals(void)
{
    sem_init(&grace_begun, 0, 0);
    struct sigaction action = {.sa_handler = take_stop_signal};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* as nohup leaves it */
        sigaction(SIGHUP, &action, NULL);
    signal(SIGBUS, report_lost_page);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (moe_has_ranks(cli_cluster()))
        moe_cluster_relay_stops(cli_cluster(), heed_other_rank);
}

void cli_allow_grace(void)
{
    first_step = BEGIN_GRACE;
}

void cli_request_stop(void)
{
    heed(1, SIGTERM);
}

bool cli_await_stop(int seconds)
{
    struct timespec deadline = moe_deadline(seconds);
    if (requests_heeded == 0)
        sem_clockwait(&grace_begun, CLOCK_MONOTONIC, &deadline);
    return requests_heeded > 0;
}
