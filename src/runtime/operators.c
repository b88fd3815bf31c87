#include "runtime/operators.h"

#include "base/map.h"
#include "base/phrase.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// The lock guards the other two, which last as long as the process.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Arena registry;
static Map by_name;

static void add_table(void *table) {
    for (const braze_operator *entry = table; entry->name; entry++)
        if (!entry->function)
            arena_fail(&registry, BRAZE_INVALID_ARGUMENT, "the operator %s has no function", entry->name);
    for (const braze_operator *entry = table; entry->name; entry++) {
        void **place = map_intern(&registry, &by_name, entry->name, strlen(entry->name) + 1);
        if (!*place)
            *place = NEW(&registry, braze_operator);
        *(braze_operator *)*place = *entry;
    }
}

braze_code braze_register_operators(const braze_operator *table, braze_status *status) {
    if (!table)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "the table of operators is NULL");
    pthread_mutex_lock(&lock);
    braze_code code = arena_try(&registry, status, add_table, (void *)table);
    pthread_mutex_unlock(&lock);
    return code;
}

braze_code braze_load_operators(const char *path, braze_status *status) {
    // The dynamic linker would search its own folders for a bare name.
    char *whole = path ? realpath(path, NULL) : NULL;
    if (!whole)
        return status_set(status, BRAZE_IO_FAILED, "cannot find the library of operators %s",
                          path ? path : "");
    void *library = dlopen(whole, RTLD_NOW | RTLD_LOCAL);
    free(whole);
    if (!library)
        return status_set(status, BRAZE_IO_FAILED, "cannot load operators: %s", dlerror());
    const braze_operator *table = dlsym(library, "braze_operators");
    if (table)
        return braze_register_operators(table, status);
    dlclose(library);
    return status_set(status, BRAZE_INVALID_ARGUMENT, "%s does not define the table braze_operators", path);
}

void operators_find(braze_program *loaded) {
    const Program *program = &loaded->program;
    loaded->operators = NEW_ARRAY(&loaded->arena, braze_operator, program->steps.count);
    Phrase missing = {0};
    Map listed = {0};
    for (int i = 0; i < program->steps.count; i++) {
        const ProgramStep *step = &program->steps.items[i];
        if (step->kind != STEP_OPERATOR)
            continue;
        const char *name = program->bytes.items + program->arguments.items[step->number].name.first;
        pthread_mutex_lock(&lock);
        const braze_operator *found = map_find(&by_name, name, strlen(name) + 1);
        if (found)
            loaded->operators[i] = *found;
        pthread_mutex_unlock(&lock);
        if (found || map_get(&listed, name))
            continue;
        map_put(&loaded->arena, &listed, name, loaded);
        phrase_print(&missing, "%s%s", missing.text[0] ? ", " : "", name);
    }
    if (missing.text[0])
        arena_fail(
            &loaded->arena, BRAZE_UNSUPPORTED,
            "it calls operators that are not registered: %s. Supply them with braze_register_operators, "
            "braze.load_operators or --operators",
            missing.text);
}

static void fill_value(const Execution *execution, const ProgramStep *step, int index,
                       braze_operator_value *values) {
    const Program *program = execution->program;
    const ProgramArgument *stored = &program->arguments.items[step->number + index];
    braze_operator_value *value = &values[index];
    *value = (braze_operator_value){.kind = (braze_operator_kind)stored->kind,
                                    .name = program->bytes.items + stored->name.first,
                                    .string = program->bytes.items + stored->string.first,
                                    .items = values + stored->items.first,
                                    .count = stored->items.count};
    char *data = stored->buffer < 0
                     ? NULL
                     : execution->addresses[program->words.items[step->writes.first + stored->buffer]];
    if (value->kind == BRAZE_OPERATOR_TENSOR) {
        value->tensor = execution_describe(execution, &stored->layout);
        value->tensor.data = data;
    } else {
        memcpy(value->kind == BRAZE_OPERATOR_REAL ? (void *)&value->real : (void *)&value->integer,
               data ? data : (const char *)&stored->number, sizeof stored->number);
    }
}

braze_code operator_call(const Execution *execution, int index) {
    enum { ERROR_BYTES = 1024 };
    const ProgramStep *step = &execution->program->steps.items[index];
    const braze_operator *entry = &execution->loaded->operators[index];
    braze_operator_value *values = calloc((size_t)step->object, sizeof *values);
    if (!values)
        return execution_out_of_memory(execution, step->object * (int64_t)sizeof *values);
    for (int i = 0; i < step->object; i++)
        fill_value(execution, step, i, values);
    char error[ERROR_BYTES];
    error[0] = 0;
    const braze_operator_call call = {entry->context,  values[0].items, values[0].count,
                                      values[1].items, values[1].count, execution->run->threads,
                                      error,           sizeof error};
    braze_code code = entry->function(&call)
                          ? BRAZE_OK
                          : status_set(execution->status, BRAZE_ASSERTION_FAILED, "%s: %.*s", values[0].name,
                                       ERROR_BYTES, error[0] ? error : "the operator failed");
    free(values);
    return code;
}
