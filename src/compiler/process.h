// A child process in a group of its own, so that all that it starts can be ended with it. Zero stands for
// none.
#ifndef BRAZE_COMPILER_PROCESS_H
#define BRAZE_COMPILER_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

// `words` ends in NULL. It reads the file `input`, and writes its output and errors to the file `log`.
// Returns an errno value.
int process_start(const char *program, const char *const *words, const char *input, const char *log,
                  pid_t *process);
// Whether it has ended. A signal cuts the wait short.
bool process_wait(pid_t process, int milliseconds);
// Returns waitpid's status. If the application ignores SIGCHLD or reaps children itself, that is lost and is
// zero.
int process_reap(pid_t *process);
// Gives the group a second to clean up, then kills it and reaps.
void process_stop(pid_t *process);

#endif
