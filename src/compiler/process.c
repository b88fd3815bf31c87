#include "compiler/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int redirect(posix_spawn_file_actions_t *actions, const char *input, const char *log) {
    int cause = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, input, O_RDONLY, 0);
    if (!cause)
        cause = posix_spawn_file_actions_addopen(actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT,
                                                 S_IRUSR | S_IWUSR);
    return cause ? cause : posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, STDERR_FILENO);
}

int process_start(const char *program, const char *const *words, const char *input, const char *log,
                  pid_t *process) {
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause)
        return cause;
    // The application may block or ignore the signal that process_stop sends.
    sigset_t none, terminate;
    sigemptyset(&none);
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &terminate);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    cause = redirect(&actions, input, log);
    if (!cause)
        cause = posix_spawn(process, program, &actions, &attributes, (char *const *)words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (cause)
        *process = 0;
    return cause;
}

typedef enum State { RUNNING, ENDED, REAPED } State;

// It is not reaped here, so its number cannot pass to another process.
static State state_of(pid_t process) {
    siginfo_t about = {0};
    if (waitid(P_PID, (id_t)process, &about, WEXITED | WNOHANG | WNOWAIT) != 0)
        return REAPED;
    return about.si_pid ? ENDED : RUNNING;
}

bool process_wait(pid_t process, int milliseconds) {
    // Before Linux 5.3 a process has no descriptor, and poll only sleeps.
    enum { NAP_MILLISECONDS = 2 };
    struct pollfd watched = {(int)syscall(SYS_pidfd_open, process, 0), POLLIN, 0};
    int step = watched.fd < 0 ? NAP_MILLISECONDS : milliseconds;
    while (milliseconds > 0 && state_of(process) == RUNNING && poll(&watched, 1, step) == 0)
        milliseconds -= step;
    if (watched.fd >= 0)
        close(watched.fd);
    return state_of(process) != RUNNING;
}

int process_reap(pid_t *process) {
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(*process, &status, 0));
    *process = 0;
    return status;
}

static void signal_group(pid_t process, int number) {
    if (state_of(process) != REAPED)
        kill(-process, number);
}

void process_stop(pid_t *process) {
    enum { GRACE_MILLISECONDS = 1000 };
    if (!*process)
        return;
    signal_group(*process, SIGTERM);
    process_wait(*process, GRACE_MILLISECONDS);
    signal_group(*process, SIGKILL);
    process_reap(process);
}
