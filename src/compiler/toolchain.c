#include "compiler/toolchain.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/settings.h"
#include "compiler/process.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// Kernels arrive vectorized, so most of -O2 would only cost time.
const char *const kernel_flags[] = {
    "-w", "-Wno-psabi", "-O1",
    // Without this, GCC 12 leaves out the vzeroupper that keeps later SSE code fast.
    "-fexpensive-optimizations",
    // What the meaning of generated code rests on.
    "-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing", NULL};

// ---- the command ----

typedef LIST(const char *) Words;

static bool is_program(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) && access(path, X_OK) == 0;
}

// As a shell would find it, or NULL.
static const char *find_program(Arena *arena, const char *name) {
    if (strchr(name, '/'))
        return is_program(name) ? name : NULL;
    const char *folders = getenv("PATH");
    for (folders = folders ? folders : "/usr/bin:/bin";; folders++) {
        int length = (int)strcspn(folders, ":");
        const char *path = arena_format(arena, "%.*s/%s", length ? length : 1, length ? folders : ".", name);
        if (is_program(path))
            return path;
        folders += length;
        if (!*folders)
            return NULL;
    }
}

static void add_words(Arena *arena, Words *words, const char *const *more) {
    for (; *more; more++)
        PUSH(arena, *words, *more);
}

static bool is_foreign(const Target *target) {
    return strcmp(target_machine(target), host_machine()) != 0;
}

// CC, or for another machine CC_aarch64 and its like.
static const char *compiler_variable(Arena *arena, const Target *target) {
    return is_foreign(target) ? arena_format(arena, "CC_%s", target_machine(target)) : "CC";
}

// The compiler and all flags, without the files.
static Words compiler_command(Arena *arena, const Target *target) {
    Words words = {0};
    const char *named = setting(compiler_variable(arena, target));
    char *rest = arena_format(arena, "%s", named ? named : "");
    if (find_program(arena, rest))
        PUSH(arena, words, rest);
    else
        for (char *word; (word = strsep(&rest, " \t\n"));)
            if (*word)
                PUSH(arena, words, word);
    if (!words.count)
        PUSH(arena, words,
             is_foreign(target) ? arena_format(arena, "%s-linux-gnu-gcc", target_machine(target)) : "cc");
    add_words(arena, &words, (const char *[]){"-shared", "-fPIC", "-pipe", NULL});
    add_words(arena, &words, kernel_flags);
    add_words(arena, &words, target->flags);
    return words;
}

void toolchain_fingerprint(const Target *target, Text *text) {
    Words command = compiler_command(text->arena, target);
    FOR_EACH (word, command) {
        text_print(text, "%s\n", *word);
        // Any word may be the real compiler, as in "ccache gcc".
        const char *program = **word == '-' ? NULL : find_program(text->arena, *word);
        char resolved[PATH_MAX];
        struct stat about;
        if (program && realpath(program, resolved) && stat(resolved, &about) == 0)
            text_print(text, "= %s %lld %lld.%09ld\n", resolved, (long long)about.st_size,
                       (long long)about.st_mtim.tv_sec, about.st_mtim.tv_nsec);
    }
}

// ---- running it ----

typedef struct Job {
    const char *source, *object, *log;
    Words command;
    // Zero unless it has been started and not yet waited for.
    pid_t process;
} Job;

typedef struct Build {
    Arena *arena;
    const Target *target;
    const char *directory;
    const Text *sources;
    Text *objects;
    Job *jobs;
    int count;
    Interruption interruption;
    int64_t most_seconds;
} Build;

static _Noreturn void fail_job(const Build *build, const Job *job, const char *problem) {
    Text message = text_create(build->arena), log;
    text_print(&message, "the C compiler %s. Set %s to GCC 12, Clang 14 or later. The command was:\n ",
               problem, compiler_variable(build->arena, build->target));
    for (const char **word = job->command.items; *word; word++)
        text_print(&message, " %s", *word);
    if (file_read(build->arena, AT_FDCWD, job->log, &log) && log.length)
        text_print(&message, "\nIts output was:\n%s", log.data);
    arena_fail(build->arena, BRAZE_TOOLCHAIN_FAILED, "%s", message.data);
}

static void start_job(Build *build, int number) {
    Arena *arena = build->arena;
    Job *job = &build->jobs[number];
    job->source = arena_format(arena, "%s/%d.c", build->directory, number);
    job->object = arena_format(arena, "%s/%d.so", build->directory, number);
    job->log = arena_format(arena, "%s/%d.log", build->directory, number);
    if (!file_write(AT_FDCWD, job->source, build->sources[number].data, build->sources[number].length))
        arena_fail(arena, io_code(errno), "cannot write %s: %s", job->source, strerror(errno));

    // The source goes to standard input, so that no file's name ends up in the object.
    job->command = compiler_command(arena, build->target);
    add_words(arena, &job->command, (const char *[]){"-o", job->object, "-x", "c", "-", "-lm", NULL});
    PUSH(arena, job->command, NULL);
    const char *program = find_program(arena, job->command.items[0]);
    if (!program)
        fail_job(build, job, arena_format(arena, "\"%s\" was not found", job->command.items[0]));
    int cause = process_start(program, job->command.items, job->source, job->log, &job->process);
    if (cause)
        fail_job(build, job, arena_format(arena, "could not be started (%s)", strerror(cause)));
}

// The clock runs on while the process is suspended, so no wait counts for more than was asked.
static void wait_for(const Build *build, Job *job) {
    enum { PATIENCE_MILLISECONDS = 50 };
    for (double waited = 0;;) {
        double start = clock_seconds();
        bool has_ended = process_wait(job->process, PATIENCE_MILLISECONDS);
        waited += fmin(clock_seconds() - start, PATIENCE_MILLISECONDS / 1000.0);
        const Interruption *interruption = &build->interruption;
        if (interruption->is_wanted && interruption->is_wanted(interruption->context))
            arena_fail(build->arena, BRAZE_HOST_FAILED, "compiling was cancelled");
        if (has_ended)
            return;
        if (waited >= (double)build->most_seconds)
            fail_job(build, job,
                     arena_format(build->arena, "did not end within BRAZE_CC_TIMEOUT, which is %" PRId64 " s",
                                  build->most_seconds));
    }
}

static void finish_job(Build *build, int number) {
    Arena *arena = build->arena;
    Job *job = &build->jobs[number];
    wait_for(build, job);
    int status = process_reap(&job->process);
    if (WIFSIGNALED(status))
        fail_job(build, job, arena_format(arena, "was ended by signal %d", WTERMSIG(status)));
    if (WEXITSTATUS(status))
        fail_job(build, job, arena_format(arena, "failed with exit status %d", WEXITSTATUS(status)));
    if (!file_read(arena, AT_FDCWD, job->object, &build->objects[number]) || !build->objects[number].length)
        fail_job(build, job, "wrote no shared object");
}

int processor_count(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

static void run_jobs(void *context) {
    Build *build = context;
    int processors = processor_count();
    for (int started = 0, finished = 0; finished < build->count; finished++) {
        while (started < build->count && started - finished < processors)
            start_job(build, started++);
        finish_job(build, finished);
    }
}

Text *toolchain_compile(Arena *arena, const Target *target, const Text *sources, int count,
                        Interruption interruption) {
    enum { MOST_SECONDS = 600 };
    const char *parent = setting("TMPDIR") ? setting("TMPDIR") : "/tmp";
    char *directory = arena_format(arena, "%s/braze-XXXXXX", parent);
    Build build = {arena,
                   target,
                   directory,
                   sources,
                   NEW_ARRAY(arena, Text, count),
                   NEW_ARRAY(arena, Job, count),
                   count,
                   interruption,
                   setting_number(arena, "BRAZE_CC_TIMEOUT", "seconds", MOST_SECONDS)};
    if (!mkdtemp(directory))
        arena_fail(arena, io_code(errno), "cannot make a temporary directory in %s: %s", parent,
                   strerror(errno));

    braze_status status;
    braze_code code = arena_try(arena, &status, run_jobs, &build);
    for (int i = 0; i < count; i++)
        process_stop(&build.jobs[i].process);
    directory_remove(directory);
    if (code != BRAZE_OK)
        arena_rethrow(arena, &status);
    return build.objects;
}
